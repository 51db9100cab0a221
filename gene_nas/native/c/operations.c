/* Convolutions, pooling and normalisation of channels-last float32 images, on one thread.
 *
 * Images are dense arrays [sample][row][column][channel], and every number of channels is a multiple of LANES, which
 * the compiler is given. Sums are taken in an order that depends on the shapes alone, so results repeat bit for bit.
 * A function returns 0, or 1 if it could not allocate its scratch space.
 *
 * Where a function takes `groups`, it treats that many equal runs of samples apart: one group is a batch, and as many
 * groups as samples give each sample its own result.
 */
#include "vectors.h"

#include "layout.h"
#include "products.h"
#include "winograd.h"
#include "convolution.h"
#include "depthwise.h"
#include "normalisation.h"
#include "sums.h"
#include "unit.h"
