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
        for (long i = 0; i < m; i += 4) multiply_block(4, 2, a + i * a_row, a_row, a_step, b + j, c + i * n + j, n, k, add);
    if (j < n)
        for (long i = 0; i < m; i += 8) multiply_block(8, 1, a + i * a_row, a_row, a_step, b + j, c + i * n + j, n, k, add);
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
        vec half[to][from], line[from], result[to];                                                                    \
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

static void transform_inputs(Images x, long first, long count, float *zeros, float *restrict to) {
    float *pixels[6][6];
    long apart = plane(BLOCK, x.channels);
    EACH(t, count) {
        locate(x, first + t, 6, 1, zeros, pixels);
        EACH_VECTOR(c, x.channels)
            TRANSFORM(from_inputs, 6, 6, AT(pixels[i][j] + c), AT(to + (6 * i + j) * apart + t * x.channels + c) = value);
    }
}

/* y = x convolved with w, plus the bias if there is one. The padding is 1. Weight [o][c][i][j] lies at the given
 * strides, so that with other strides this is also the gradient of the input. */
int convolve_3x3(float *x, const float *w, const float *bias, float *y, long samples, long height, long width,
                 long inputs, long outputs, long w_output, long w_input, long w_row, long w_column) {
    long u_apart = plane(inputs, outputs), v_apart = plane(BLOCK, inputs), m_apart = plane(BLOCK, outputs);
    float *u = allocate(36 * (u_apart + v_apart + m_apart) + inputs + outputs), *pixels[6][6];
    if (!u) return 1;
    float *v = u + 36 * u_apart, *m = v + 36 * v_apart, *zeros = m + 36 * m_apart, *unused = zeros + inputs;
    memset(zeros, 0, inputs * sizeof(float));
    EACH_VECTOR(o, outputs) EACH(c, inputs) {
        vec taps[3][3];
        EACH(i, 3) EACH(j, 3) {
            const float *tap = w + o * w_output + c * w_input + i * w_row + j * w_column;
            if (w_output == 1) taps[i][j] = AT(tap);
            else UNROLLED(lane, LANES) taps[i][j][lane] = tap[lane * w_output];
        }
        TRANSFORM(from_weights, 3, 6, taps[i][j], AT(u + (6 * i + j) * u_apart + c * outputs + o) = value);
    }
    long tiles = samples * ceil_div(height, 4) * ceil_div(width, 4);
    for (long first = 0; first < tiles; first += BLOCK) {
        long count = least(BLOCK, tiles - first), rows = 8 * ceil_div(count, 8);
        transform_inputs((Images){x, height, width, inputs}, first, count, zeros, v);
        EACH(p, 36) {
            if (rows > count) memset(v + p * v_apart + count * inputs, 0, (rows - count) * inputs * sizeof(float));
            multiply(v + p * v_apart, inputs, 1, u + p * u_apart, m + p * m_apart, rows, outputs, inputs, 0);
        }
        EACH(t, count) {
            locate((Images){y, height, width, outputs}, first + t, 4, 0, unused, pixels);
            EACH_VECTOR(o, outputs) {
                vec shift = bias ? AT(bias + o) : (vec){0};
                TRANSFORM(to_outputs, 6, 4, AT(m + (6 * i + j) * m_apart + t * outputs + o), AT(pixels[i][j] + o) = value + shift);
            }
        }
    }
    free(u);
    return 0;
}

/* The gradient of that convolution's weights, dw[group][o][i][j][c], from the gradient g of its output. It is
 * G' [sum over tiles of (A g A') * (B' x B)] G. */
int weight_gradient_3x3(float *x, float *g, float *dw, long samples, long groups, long height, long width, long inputs,
                        long outputs) {
    long tiles = samples / groups * ceil_div(height, 4) * ceil_div(width, 4);
    long rows = tiles > BLOCK ? outputs : 8; /* with one block of tiles, a few outputs are finished while in the cache */
    long u_apart = plane(rows, inputs), v_apart = plane(BLOCK, inputs), m_apart = plane(BLOCK, outputs);
    float *u = allocate(36 * (u_apart + v_apart + m_apart) + most(inputs, outputs)), *pixels[6][6];
    if (!u) return 1;
    float *v = u + 36 * u_apart, *m = v + 36 * v_apart, *zeros = m + 36 * m_apart;
    memset(zeros, 0, most(inputs, outputs) * sizeof(float));
    EACH(group, groups) for (long done = 0; done < tiles; done += BLOCK) {
        long first = group * tiles + done, count = least(BLOCK, tiles - done);
        transform_inputs((Images){x, height, width, inputs}, first, count, zeros, v);
        EACH(t, count) {
            locate((Images){g, height, width, outputs}, first + t, 4, 0, zeros, pixels);
            EACH_VECTOR(o, outputs)
                TRANSFORM(from_outputs, 4, 6, AT(pixels[i][j] + o), AT(m + (6 * i + j) * m_apart + t * outputs + o) = value);
        }
        for (long top = 0; top < outputs; top += rows) {
            EACH(p, 36) multiply(m + p * m_apart + top, 1, outputs, v + p * v_apart, u + p * u_apart, rows, inputs, count, done > 0);
            if (done + count < tiles) continue;
            EACH(o, rows) EACH_VECTOR(c, inputs) {
                float *taps = dw + (group * outputs + top + o) * 9 * inputs + c;
                TRANSFORM(to_weights, 6, 3, AT(u + (6 * i + j) * u_apart + o * inputs + c), AT(taps + (3 * i + j) * inputs) = value);
            }
        }
    }
    free(u);
    return 0;
}

/* ---- Depthwise convolution with a square kernel w[i][j][channel]. No work is spent on the padding. ---- */

typedef struct {
    const float *data;
    long row, column; /* steps, in pixels */
} Window;

INLINE void sum_block(int vectors, Window a, Window b, long rows, long columns, long channels, long c,
                      const float *start, float *to) {
    vec sum[4];
    UNROLLED(v, vectors) sum[v] = (vec){0};
    EACH(i, rows) {
        const float *left = a.data + i * a.row * channels + c, *right = b.data + i * b.row * channels + c;
        for (long j = 0; j < columns; j++, left += a.column * channels, right += b.column * channels)
            UNROLLED(v, vectors) sum[v] += AT(left + v * LANES) * AT(right + v * LANES);
    }
    if (start) UNROLLED(v, vectors) sum[v] += AT(start + c + v * LANES);
    UNROLLED(v, vectors) AT(to + c + v * LANES) = sum[v];
}

/* For each channel, the sum of the products of two windows, added to `start` if there is one. */
INLINE void sum_products(Window a, Window b, long rows, long columns, long channels, const float *start, float *to) {
    long c = 0;
    for (; c + 4 * LANES <= channels; c += 4 * LANES) sum_block(4, a, b, rows, columns, channels, c, start, to);
    if (c + 2 * LANES <= channels) sum_block(2, a, b, rows, columns, channels, c, start, to), c += 2 * LANES;
    if (c < channels) sum_block(1, a, b, rows, columns, channels, c, start, to);
}

int convolve_depthwise(const float *x, const float *w, const float *bias, float *y, long samples, long height,
                       long width, long channels, long size, long stride, long pad) {
    long down = (height + 2 * pad - size) / stride + 1, across = (width + 2 * pad - size) / stride + 1;
    EACH(n, samples) EACH(row, down) EACH(column, across) {
        long top = row * stride - pad, left = column * stride - pad, i = most(0, -top), j = most(0, -left);
        Window inputs = {x + ((n * height + top + i) * width + left + j) * channels, width, 1};
        Window taps = {w + (i * size + j) * channels, size, 1};
        sum_products(inputs, taps, least(size, height - top) - i, least(size, width - left) - j, channels, bias, y);
        y += channels;
    }
    return 0;
}

/* The outputs from `first` to before `stop` are those that read an input in the range from `low` to `high`. */
typedef struct {
    long first, stop;
} Span;

INLINE Span readers(long low, long high, long stride, long outputs) {
    return (Span){ceil_div(most(0, low), stride), high < 0 ? 0 : least(outputs, high / stride + 1)};
}

int input_gradient_depthwise(const float *g, const float *w, float *dx, long samples, long height, long width,
                             long channels, long size, long stride, long pad) {
    long down = (height + 2 * pad - size) / stride + 1, across = (width + 2 * pad - size) / stride + 1;
    EACH(row, height) EACH(column, width) {
        Span r = readers(row + pad - size + 1, row + pad, stride, down);
        Span q = readers(column + pad - size + 1, column + pad, stride, across);
        long i = row + pad - r.first * stride, j = column + pad - q.first * stride;
        Window taps = {w + (i * size + j) * channels, -stride * size, -stride};
        EACH(n, samples) {
            Window outputs = {g + ((n * down + r.first) * across + q.first) * channels, across, 1};
            float *to = dx + ((n * height + row) * width + column) * channels;
            sum_products(outputs, taps, r.stop - r.first, q.stop - q.first, channels, NULL, to);
        }
    }
    return 0;
}

/* dw[group][i][j][channel] */
int weight_gradient_depthwise(const float *x, const float *g, float *dw, long samples, long groups, long height,
                              long width, long channels, long size, long stride, long pad) {
    long down = (height + 2 * pad - size) / stride + 1, across = (width + 2 * pad - size) / stride + 1;
    long each = samples / groups;
    EACH(n, samples) EACH(i, size) EACH(j, size) {
        Span r = readers(pad - i, height - 1 + pad - i, stride, down);
        Span q = readers(pad - j, width - 1 + pad - j, stride, across);
        long top = r.first * stride - pad + i, left = q.first * stride - pad + j;
        Window inputs = {x + ((n * height + top) * width + left) * channels, stride * width, stride};
        Window outputs = {g + ((n * down + r.first) * across + q.first) * channels, across, 1};
        float *to = dw + ((n / each * size + i) * size + j) * channels;
        sum_products(inputs, outputs, r.stop - r.first, q.stop - q.first, channels, n % each ? to : NULL, to);
    }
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
