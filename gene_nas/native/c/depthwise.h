/* Depthwise convolution with a square kernel w[row][column][channel]. No work is spent on the padding. */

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
