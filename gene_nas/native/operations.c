/* Convolutions and normalisation of channels-last float32 images, on one thread.
 *
 * Images are dense arrays [sample][row][column][channel], and every number of channels is a multiple of LANES, which
 * the compiler is given. Sums are taken in an order that depends on the shapes alone, so results repeat bit for bit.
 * A function returns 0, or 1 if it could not allocate its scratch space.
 *
 * Where a function takes `groups`, it treats that many equal runs of samples apart: one group is a batch, and as many
 * groups as samples give each sample its own result.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef double wide __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

#define AT(pointer) (*(vec *)(pointer))
#define WIDE(value) __builtin_convertvector(value, wide)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); i++)
#define EACH(i, count) for (long i = 0; i < (count); i++)
#define EACH_VECTOR(c, channels) for (long c = 0; c < (channels); c += LANES)

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long most(long a, long b) { return a > b ? a : b; }
INLINE long ceil_div(long a, long b) { return (a + b - 1) / b; }
static void *allocate(long floats) { return aligned_alloc(64, ceil_div(floats, 16) * 64); }

/* ---- Matrix products ---- */

INLINE void multiply_block(int rows, int vectors, const float *a, long a_row, long a_step, const float *b, float *c,
                           long n, long k, int add) {
    vec sum[8][2];
    UNROLLED(i, rows) UNROLLED(j, vectors) sum[i][j] = (vec){0};
    for (; k; k--, a += a_step, b += n)
        UNROLLED(i, rows) UNROLLED(j, vectors) sum[i][j] += a[i * a_row] * AT(b + j * LANES);
    if (add) UNROLLED(i, rows) UNROLLED(j, vectors) sum[i][j] += AT(c + i * n + j * LANES);
    UNROLLED(i, rows) UNROLLED(j, vectors) AT(c + i * n + j * LANES) = sum[i][j];
}

/* c[m][n] = a[m][k] b[k][n], or += with `add`. Only a has free strides, and m is a multiple of 8. */
static void multiply(const float *a, long a_row, long a_step, const float *b, float *c, long m, long n, long k,
                     int add) {
    long j = 0;
    for (; j + 2 * LANES <= n; j += 2 * LANES)
        for (long i = 0; i < m; i += 4)
            multiply_block(4, 2, a + i * a_row, a_row, a_step, b + j, c + i * n + j, n, k, add);
    if (j < n)
        for (long i = 0; i < m; i += 8)
            multiply_block(8, 1, a + i * a_row, a_row, a_step, b + j, c + i * n + j, n, k, add);
}

/* ---- 3x3 convolution at stride 1, by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016) ----
 *
 * A 4x4 tile of outputs is A' [(G w G') * (B' x B)] A, for the 6x6 inputs x around it: 36 products in place of 144.
 * Summed over the channels, each of the 36 is a matrix product. The transforms evaluate polynomials at 0, +-P, +-Q and
 * infinity. These points round several times less than the usual 1 and 2.
 */

#define P 0.625f
#define Q 1.5f
#define PP (P * P)
#define QQ (Q * Q)
#define OVER_0 (1 / (PP * QQ))
#define OVER_P (1 / (2 * PP * (PP - QQ)))
#define OVER_Q (1 / (2 * QQ * (QQ - PP)))
#define BLOCK 32 /* tiles that are transformed and multiplied together */

INLINE void from_inputs(const vec *x, vec *y) { /* B' */
    vec even_p = x[4] - QQ * x[2], odd_p = x[3] - QQ * x[1], even_q = x[4] - PP * x[2], odd_q = x[3] - PP * x[1];
    y[0] = x[4] + PP * QQ * x[0] - (PP + QQ) * x[2];
    y[1] = even_p + P * odd_p, y[2] = even_p - P * odd_p;
    y[3] = even_q + Q * odd_q, y[4] = even_q - Q * odd_q;
    y[5] = x[5] + PP * QQ * x[1] - (PP + QQ) * x[3];
}

INLINE void from_weights(const vec *x, vec *y) { /* G */
    vec even_p = OVER_P * (x[0] + PP * x[2]), even_q = OVER_Q * (x[0] + QQ * x[2]);
    y[0] = OVER_0 * x[0];
    y[1] = even_p + OVER_P * P * x[1], y[2] = even_p - OVER_P * P * x[1];
    y[3] = even_q + OVER_Q * Q * x[1], y[4] = even_q - OVER_Q * Q * x[1];
    y[5] = x[2];
}

INLINE void to_weights(const vec *x, vec *y) { /* G' */
    vec even_p = x[1] + x[2], even_q = x[3] + x[4];
    y[0] = OVER_0 * x[0] + OVER_P * even_p + OVER_Q * even_q;
    y[1] = OVER_P * P * (x[1] - x[2]) + OVER_Q * Q * (x[3] - x[4]);
    y[2] = x[5] + OVER_P * PP * even_p + OVER_Q * QQ * even_q;
}

INLINE void from_outputs(const vec *x, vec *y) { /* A */
    vec even_p = x[0] + PP * x[2], odd_p = x[1] + PP * x[3], even_q = x[0] + QQ * x[2], odd_q = x[1] + QQ * x[3];
    y[0] = x[0];
    y[1] = even_p + P * odd_p, y[2] = even_p - P * odd_p;
    y[3] = even_q + Q * odd_q, y[4] = even_q - Q * odd_q;
    y[5] = x[3];
}

INLINE void to_outputs(const vec *x, vec *y) { /* A' */
    vec even_p = x[1] + x[2], odd_p = x[1] - x[2], even_q = x[3] + x[4], odd_q = x[3] - x[4];
    y[0] = x[0] + even_p + even_q;
    y[1] = P * odd_p + Q * odd_q;
    y[2] = PP * even_p + QQ * even_q;
    y[3] = x[5] + P * PP * odd_p + Q * QQ * odd_q;
}

/* Apply a transform to the columns and then the rows of a square. READ gives entry (i, j), and WRITE takes `value`. */
#define TRANSFORM(transform, from, to, READ, WRITE)                                                                    \
    do {                                                                                                               \
        _Alignas(64) vec half[to][from];                                                                               \
        vec line[from], result[to];                                                                                    \
        for (int j = 0; j < from; j++) {                                                                               \
            UNROLLED(i, from) line[i] = READ;                                                                          \
            transform(line, result);                                                                                   \
            UNROLLED(i, to) half[i][j] = result[i];                                                                    \
        }                                                                                                              \
        for (int i = 0; i < to; i++) {                                                                                 \
            transform(half[i], result);                                                                                \
            UNROLLED(j, to) { vec value = result[j]; WRITE; }                                                          \
        }                                                                                                              \
    } while (0)

/* The 36 matrices of a transform lie this far apart. The extra cache line keeps them out of each other's cache sets. */
INLINE long plane(long rows, long columns) { return rows * columns + 16; }
#define ENTRY(matrices, offset) AT((matrices) + (6 * i + j) * apart + (offset))

typedef struct {
    float *data;
    long height, width, channels;
} Images;

/* Point to each pixel of a tile's square, which starts `margin` before the tile, or to `outside` if there is none. */
INLINE void locate(Images x, long tile, int side, int margin, float *outside, float *pixels[6][6]) {
    unsigned across = ceil_div(x.width, 4), down = ceil_div(x.height, 4), strip = (unsigned)tile / across;
    long top = strip % down * 4L - margin, left = (unsigned)tile % across * 4L - margin;
    float *image = x.data + strip / down * x.height * x.width * x.channels;
    for (int i = 0; i < side; i++) UNROLLED(j, side) {
        unsigned long row = top + i, column = left + j;
        pixels[i][j] = row < x.height && column < x.width ? image + (row * x.width + column) * x.channels : outside;
    }
}

INLINE void prefetch_floats(const float *start, long count) {
    for (long i = 0; i < count; i += 16) __builtin_prefetch(start + i, 0, 2);
}

/* Ask for one 36th of the memory around the block of tiles from `first` on. It arrives during a matrix product. */
INLINE void prefetch(Images x, long per_tile, long first, long part) {
    long length = ceil_div(BLOCK * per_tile * x.channels, 36), start = first * per_tile * x.channels + part * length;
    if (x.data) prefetch_floats(x.data + start, length);
}

/* Each of these takes `count` tiles from `first` on, between images and 36 matrices [tile][channel]. */

static void transform_with_margins(Images x, long first, long count, float *zeros, float *to) {
    float *pixels[6][6];
    long apart = plane(BLOCK, x.channels);
    EACH(t, count) {
        locate(x, first + t, 6, 1, zeros, pixels);
        EACH_VECTOR(c, x.channels)
            TRANSFORM(from_inputs, 6, 6, AT(pixels[i][j] + c), ENTRY(to, t * x.channels + c) = value);
    }
}

static void transform_without_margins(Images x, long first, long count, float *zeros, float *to) {
    float *pixels[6][6];
    long apart = plane(BLOCK, x.channels);
    EACH(t, count) {
        locate(x, first + t, 4, 0, zeros, pixels);
        EACH_VECTOR(c, x.channels)
            TRANSFORM(from_outputs, 4, 6, AT(pixels[i][j] + c), ENTRY(to, t * x.channels + c) = value);
    }
}

static void transform_back(Images y, long first, long count, float *unused, const float *bias, const float *from) {
    float *pixels[6][6];
    long apart = plane(BLOCK, y.channels);
    EACH(t, count) {
        locate(y, first + t, 4, 0, unused, pixels);
        EACH_VECTOR(c, y.channels) {
            vec shift = AT(bias + c);
            TRANSFORM(to_outputs, 6, 4, ENTRY(from, t * y.channels + c), AT(pixels[i][j] + c) = value + shift);
        }
    }
}

/* From weights [output][input][row][column], at the given strides, to 36 matrices [input][output]. */
static void transform_weights(const float *w, const long *strides, long inputs, long outputs, float *to) {
    long apart = plane(inputs, outputs);
    EACH_VECTOR(o, outputs) EACH(c, inputs) {
        _Alignas(64) vec taps[3][3];
        EACH(i, 3) EACH(j, 3) {
            const float *tap = w + o * strides[0] + c * strides[1] + i * strides[2] + j * strides[3];
            if (strides[0] == 1) taps[i][j] = AT(tap);
            else UNROLLED(lane, LANES) taps[i][j][lane] = tap[lane * strides[0]];
        }
        TRANSFORM(from_weights, 3, 6, taps[i][j], ENTRY(to, c * outputs + o) = value);
    }
}

/* From 36 matrices [input][output] to mirrored weights [input][row][column][output]. */
static void transform_weights_back(const float *from, long inputs, long outputs, float *w) {
    long apart = plane(inputs, outputs);
    EACH(c, inputs) EACH_VECTOR(o, outputs) {
        float *last = w + (9 * c + 8) * outputs + o;
        TRANSFORM(to_weights, 6, 3, ENTRY(from, c * outputs + o), AT(last - (3 * i + j) * outputs) = value);
    }
}

/* With a padding of 1, compute either or both of two things from x. They share its transform.
 *
 * y, if it is given, is x convolved with w, plus the bias if there is one.
 * dw[group], if it is given, is the gradient of sum(y * z) for w, laid out as `transform_weights_back` says.
 *
 * A backward pass gives its output's gradient as x, its input as z, and as w the weights mirrored, with their inputs
 * and outputs exchanged. Then y is the gradient of the input, and dw that of the weights, channels-last.
 */
int convolve_3x3(float *x, const float *w, const float *bias, float *y, float *z, float *dw, long samples, long groups,
                 long height, long width, long inputs, long outputs, long by_output, long by_input, long by_row,
                 long by_column) {
    Images xs = {x, height, width, inputs}, ys = {y, height, width, outputs}, zs = {z, height, width, outputs};
    long per_image = ceil_div(height, 4) * ceil_div(width, 4), per_tile = height * width / per_image;
    long tiles = samples / groups * per_image, widest = most(inputs, outputs);
    long rows = tiles > BLOCK ? inputs : 8; /* with one block of tiles, dw is finished in parts that fit the cache */
    long u_apart = y ? plane(inputs, outputs) : 0, du_apart = dw ? plane(rows, outputs) : 0;
    long v_apart = plane(BLOCK, inputs), m_apart = plane(BLOCK, outputs);
    float *u = allocate(36 * (u_apart + du_apart + v_apart + m_apart) + 2 * widest);
    if (!u) return 1;
    float *du = u + 36 * u_apart, *v = du + 36 * du_apart, *m = v + 36 * v_apart;
    float *zeros = memset(m + 36 * m_apart, 0, widest * sizeof(float)), *unused = zeros + widest;
    if (y) transform_weights(w, (long[]){by_output, by_input, by_row, by_column}, inputs, outputs, u);
    EACH(group, groups) for (long done = 0; done < tiles; done += BLOCK) {
        long first = group * tiles + done, count = least(BLOCK, tiles - done), spare = 8 * ceil_div(count, 8) - count;
        transform_with_margins(xs, first, count, zeros, v);
        if (y) {
            EACH(p, 36) {
                prefetch(xs, per_tile, first + count, p);
                prefetch(ys, per_tile, first, p), prefetch(zs, per_tile, first, p);
                float *left = v + p * v_apart;
                if (spare) memset(left + count * inputs, 0, spare * inputs * sizeof(float));
                multiply(left, inputs, 1, u + p * u_apart, m + p * m_apart, count + spare, outputs, inputs, 0);
            }
            transform_back(ys, first, count, unused, bias ? bias : zeros, m);
        }
        if (!dw) continue;
        transform_without_margins(zs, first, count, zeros, m);
        for (long top = 0; top < inputs; top += rows) {
            float *taps = dw + (group * inputs + top) * 9 * outputs;
            EACH(p, 36) {
                if (done + count == tiles) prefetch_floats(taps + p * rows * outputs / 4, rows * outputs / 4);
                if (!y && !top) prefetch(xs, per_tile, first + count, p), prefetch(zs, per_tile, first + count, p);
                float *sums = du + p * du_apart;
                multiply(v + p * v_apart + top, 1, inputs, m + p * m_apart, sums, rows, outputs, count, done > 0);
            }
            if (done + count == tiles) transform_weights_back(du, rows, outputs, taps);
        }
    }
    free(u);
    return 0;
}

/* ---- Depthwise convolution with a square kernel w[row][column][channel]. No work is spent on the padding. ---- */

typedef struct {
    const float *data;
    long by_row, by_column;
} Window;

INLINE void sum_block(int vectors, Window a, Window b, long rows, long columns, long c, const float *start, float *to) {
    vec sum[8];
    UNROLLED(v, vectors) sum[v] = (vec){0};
    EACH(i, rows) {
        const float *left = a.data + i * a.by_row + c, *right = b.data + i * b.by_row + c;
        for (long j = 0; j < columns; j++, left += a.by_column, right += b.by_column)
            UNROLLED(v, vectors) sum[v] += AT(left + v * LANES) * AT(right + v * LANES);
    }
    if (start) UNROLLED(v, vectors) sum[v] += AT(start + c + v * LANES);
    UNROLLED(v, vectors) AT(to + c + v * LANES) = sum[v];
}

/* For each channel, the sum of the products of two windows, added to `start` if there is one. */
INLINE void sum_products(Window a, Window b, long rows, long columns, long channels, const float *start, float *to) {
    long c = 0;
    for (; c + 8 * LANES <= channels; c += 8 * LANES) sum_block(8, a, b, rows, columns, c, start, to);
    for (; c + 2 * LANES <= channels; c += 2 * LANES) sum_block(2, a, b, rows, columns, c, start, to);
    if (c < channels) sum_block(1, a, b, rows, columns, c, start, to);
}

int convolve_depthwise(const float *x, const float *w, const float *bias, float *y, long samples, long height,
                       long width, long channels, long size, long stride, long pad) {
    long down = (height + 2 * pad - size) / stride + 1, across = (width + 2 * pad - size) / stride + 1;
    EACH(n, samples) EACH(row, down) EACH(column, across) {
        long top = row * stride - pad, left = column * stride - pad, i = most(0, -top), j = most(0, -left);
        Window inputs = {x + ((n * height + top + i) * width + left + j) * channels, width * channels, channels};
        Window taps = {w + (i * size + j) * channels, size * channels, channels};
        float *to = y + ((n * down + row) * across + column) * channels;
        sum_products(inputs, taps, least(size, height - top) - i, least(size, width - left) - j, channels, bias, to);
    }
    return 0;
}

typedef struct {
    long first, count;
} Span;

/* Along one axis, the outputs o for which o * stride is from `low` to `high`. */
static Span outputs_within(long low, long high, long stride, long outputs) {
    long first = ceil_div(most(0, low), stride);
    return (Span){first, high < 0 ? 0 : least(outputs, high / stride + 1) - first};
}

/* The gradients dx and dw[group], each if it is given, from the gradient g of the output. */
int convolve_depthwise_backward(const float *x, const float *w, const float *g, float *dx, float *dw, long groups,
                                long samples, long height, long width, long channels, long size, long stride,
                                long pad) {
    long down = (height + 2 * pad - size) / stride + 1, across = (width + 2 * pad - size) / stride + 1;
    long each = samples / groups;
    /* The outputs that read each row and each column of the input, and those that use each of the kernel. */
    Span *rows = malloc((height + width + 2 * size) * sizeof(Span));
    if (!rows) return 1;
    Span *columns = rows + height, *tap_rows = columns + width, *tap_columns = tap_rows + size;
    EACH(i, height) rows[i] = outputs_within(i + pad - size + 1, i + pad, stride, down);
    EACH(j, width) columns[j] = outputs_within(j + pad - size + 1, j + pad, stride, across);
    EACH(i, size) tap_rows[i] = outputs_within(pad - i, height - 1 + pad - i, stride, down);
    EACH(j, size) tap_columns[j] = outputs_within(pad - j, width - 1 + pad - j, stride, across);
    EACH(n, samples) {
        if (dx) EACH(row, height) EACH(column, width) {
            Span r = rows[row], q = columns[column];
            long i = row + pad - r.first * stride, j = column + pad - q.first * stride;
            Window outputs = {g + ((n * down + r.first) * across + q.first) * channels, across * channels, channels};
            Window taps = {w + (i * size + j) * channels, -stride * size * channels, -stride * channels};
            float *to = dx + ((n * height + row) * width + column) * channels;
            sum_products(outputs, taps, r.count, q.count, channels, NULL, to);
        }
        if (dw) EACH(i, size) EACH(j, size) {
            Span r = tap_rows[i], q = tap_columns[j];
            long top = r.first * stride - pad + i, left = q.first * stride - pad + j, step = stride * channels;
            Window outputs = {g + ((n * down + r.first) * across + q.first) * channels, across * channels, channels};
            Window inputs = {x + ((n * height + top) * width + left) * channels, step * width, step};
            float *to = dw + ((n / each * size + i) * size + j) * channels;
            sum_products(outputs, inputs, r.count, q.count, channels, n % each ? to : NULL, to);
        }
    }
    free(rows);
    return 0;
}

/* ---- Normalisation of each channel over a group's pixels: BatchNorm with one group, and instance norm with many ----
 *
 * Sums are taken in float32 over RUN pixels, and the runs are added in float64.
 */

#define RUN 32

/* y = (x - mean) / deviation * scale + shift. The mean and 1 / deviation go to statistics[group][2][channel], and the
 * running statistics, if there are any, move as torch's do. */
int normalise(const float *x, const float *scale, const float *shift, float *y, float *statistics, float *running_mean,
              float *running_variance, long groups, long pixels, long channels, double eps, double momentum) {
    double *sums = allocate(5 * channels), *squares = sums + channels;
    if (!sums) return 1;
    float *gain = (float *)(squares + channels);
    EACH(group, groups) {
        float *mean = statistics + 2 * group * channels, *inverse = mean + channels;
        memset(sums, 0, 2 * channels * sizeof(double));
        for (long first = 0; first < pixels; first += RUN) EACH_VECTOR(c, channels) {
            /* Distances from the run's first pixel keep their precision, however far the mean is from zero. */
            const float *run = x + first * channels + c;
            long count = least(RUN, pixels - first);
            vec origin = AT(run), sum = {0}, square = {0};
            EACH(p, count) {
                vec distance = AT(run + p * channels) - origin;
                sum += distance, square += distance * distance;
            }
            wide offset = WIDE(origin) - WIDE(AT(x + c)), total = WIDE(sum) + (double)count * offset;
            *(wide *)(sums + c) += total;
            *(wide *)(squares + c) += WIDE(square) + offset * (WIDE(sum) + total);
        }
        EACH(c, channels) {
            double offset = sums[c] / pixels, variance = squares[c] / pixels - offset * offset;
            if (variance < 0) variance = 0;
            mean[c] = x[c] + offset, inverse[c] = 1 / sqrt(variance + eps), gain[c] = inverse[c] * scale[c];
            if (!running_mean) continue;
            running_mean[c] = (1 - momentum) * running_mean[c] + momentum * mean[c];
            running_variance[c] = (1 - momentum) * running_variance[c] + momentum * variance * pixels / (pixels - 1);
        }
        for (long p = 0; p < pixels; p++, x += channels, y += channels)
            EACH_VECTOR(c, channels) AT(y + c) = (AT(x + c) - AT(mean + c)) * AT(gain + c) + AT(shift + c);
    }
    free(sums);
    return 0;
}

/* The gradients of x, and of each group's scale and shift, from the gradient g of y. */
int normalise_backward(const float *x, const float *g, const float *scale, const float *statistics, float *dx,
                       float *dscale, float *dshift, long groups, long pixels, long channels) {
    double *sums = allocate(7 * channels), *products = sums + channels;
    if (!sums) return 1;
    float *gain = (float *)(products + channels), *slope = gain + channels, *level = slope + channels;
    EACH(group, groups) {
        const float *mean = statistics + 2 * group * channels, *inverse = mean + channels;
        memset(sums, 0, 2 * channels * sizeof(double));
        for (long first = 0; first < pixels; first += RUN) EACH_VECTOR(c, channels) {
            vec centre = AT(mean + c), sum = {0}, product = {0};
            for (long p = first; p < least(first + RUN, pixels); p++) {
                vec gradient = AT(g + p * channels + c);
                sum += gradient, product += gradient * (AT(x + p * channels + c) - centre);
            }
            *(wide *)(sums + c) += WIDE(sum);
            *(wide *)(products + c) += WIDE(product);
        }
        EACH(c, channels) {
            *dshift++ = sums[c], *dscale++ = products[c] * inverse[c];
            gain[c] = inverse[c] * scale[c], level[c] = sums[c] / pixels;
            slope[c] = products[c] * inverse[c] * inverse[c] / pixels;
        }
        for (long p = 0; p < pixels; p++, x += channels, g += channels, dx += channels) EACH_VECTOR(c, channels)
            AT(dx + c) = (AT(g + c) - AT(level + c) - (AT(x + c) - AT(mean + c)) * AT(slope + c)) * AT(gain + c);
    }
    free(sums);
    return 0;
}
