/* Convolutions at stride 1 that keep the images' size: 1x1 as a matrix product, and 3x3 by Winograd's method. */

#define STRIP 32 /* pixels of a 1x1 convolution, which are read twice while they are in the cache */

static void multiply_pixels(const Convolution *c, float *x, float *y, long pixels) {
    Matrix xs = {x, c->inputs, LANES}, weights = {c->weights, c->outputs, LANES}, ys = {y, c->outputs, LANES};
    long whole = pixels - pixels % ROWS;
    multiply(xs, 0, weights, ys, whole, c->outputs, c->inputs, 0);
    for (long i = whole; i < pixels; i++) EACH_VECTOR(j, c->outputs)
        multiply_block(1, 1, from_entry(xs, i, 0), 0, from_entry(weights, 0, j), from_entry(ys, i, j), c->inputs, 0);
}

static void by_products(Convolution *c, float *x, const float *bias, float *y, float *z, float *dw, long samples) {
    long inputs = c->inputs, outputs = c->outputs, pixels = samples * c->height * c->width;
    for (long first = 0; first < pixels; first += STRIP) {
        long count = least(STRIP, pixels - first);
        c->ahead.pixels += count;
        prefetch(&c->ahead, y && z ? STRIP / 2 : STRIP);
        if (y) multiply_pixels(c, x + first * inputs, y + first * outputs, count);
        if (bias) EACH(i, count) EACH_VECTOR(o, outputs) AT(y + (first + i) * outputs + o) += AT(bias + o);
        if (!z) continue;
        prefetch(&c->ahead, STRIP / 2);
        Matrix xs = {x + first * inputs, inputs, LANES}, zs = {z + first * outputs, outputs, LANES};
        multiply(xs, 1, zs, (Matrix){c->sums, outputs, LANES}, inputs, outputs, count, c->has_sums);
        c->has_sums = 1;
    }
    if (dw) memcpy(dw, c->sums, inputs * outputs * sizeof(float));
}

/* The same weights in `room`, with adjacent outputs, if each output's lie together. Gathering them takes far longer. */
static Weights with_outputs_last(Weights w, long size, long inputs, long outputs, float *room) {
    long per_output = inputs * size * size, last = (inputs - 1) * w.by_input + (size - 1) * (w.by_row + w.by_column);
    if (w.by_output != per_output || last != per_output - 1 || (size > 1 && w.by_row < 0)) return w;
    transpose(w.data, room, 1, outputs, per_output);
    return (Weights){room, 1, w.by_input * outputs, w.by_row * outputs, w.by_column * outputs};
}

/* Allocate what a convolution needs, which freeing its `weights` gives back. Without `w.data` it gives no y. */
static int begin_convolution(Convolution *c, Weights w) {
    long matrices = c->size == 3 ? 36 * apart(c->inputs, c->outputs) : c->inputs * c->outputs;
    c->weights = allocate(2 * matrices + (c->size == 3 ? winograd_scratch(c->inputs, c->outputs) : 0));
    if (!c->weights) return 1;
    c->sums = c->weights + matrices, c->scratch = c->sums + matrices;
    if (w.data) w = with_outputs_last(w, c->size, c->inputs, c->outputs, c->sums);
    if (w.data && c->size == 3) transform_weights(w, c->inputs, c->outputs, c->weights);
    if (w.data && c->size == 1)
        EACH(i, c->inputs) EACH_VECTOR(o, c->outputs) AT(c->weights + i * c->outputs + o) = tap(w, o, i, 0, 0);
    return 0;
}

/* Take the next samples. With `dw` they are the last of their group. */
static void convolve_samples(Convolution *c, float *x, const float *bias, float *y, float *z, float *dw, long samples) {
    (c->size == 3 ? by_winograd : by_products)(c, x, bias, y, z, dw, samples);
    if (dw) c->has_sums = 0;
}

/* Add a gradient to `total`, and return its squared length. */
static float add_gradient(const float *gradient, float *total, long rows, long columns) {
    wide squares = {0};
    EACH(i, rows) {
        vec sum = {0};
        for (long j = i * columns; j < (i + 1) * columns; j += LANES)
            sum += AT(gradient + j) * AT(gradient + j), AT(total + j) += AT(gradient + j);
        squares += WIDE(sum);
    }
    for (int lane = 1; lane < LANES; lane++) squares[0] += squares[lane];
    return squares[0];
}

/* Compute either or both of two things from x.
 *
 * y, if it is given, is x convolved with w, plus the bias if there is one.
 * dw[group], if z is given, is the gradient of sum(y * z) for w, mirrored and laid out [input][row][column][output].
 * With `squares` the groups' gradients are not kept: dw is their sum, and squares[group] each one's squared length.
 *
 * A backward pass gives its output's gradient as x, its input as z, and as w the weights mirrored, with their inputs
 * and outputs exchanged. Then y is the gradient of the input, and dw that of the weights, channels-last.
 */
int convolve(float *x, const float *w, const float *bias, float *y, float *z, float *dw, float *squares, long samples,
             long groups, long size, long height, long width, long inputs, long outputs, long by_output, long by_input,
             long by_row, long by_column) {
    Convolution c = {size, height, width, inputs, outputs};
    long entries = inputs * size * size * outputs;
    float *passing = allocate(squares ? entries : 1);
    if (!passing || begin_convolution(&c, (Weights){y ? w : NULL, by_output, by_input, by_row, by_column}))
        return free(passing), 1;
    if (squares) memset(dw, 0, entries * sizeof(float));
    long lead = size == 3 ? 16 * BLOCK : 2 * STRIP, pixels = samples / groups * height * width;
    expect(&c.ahead, x, inputs, lead), expect(&c.ahead, y, outputs, lead), expect(&c.ahead, z, outputs, lead);
    EACH(group, groups) {
        long output = group * pixels * outputs;
        float *gradient = !z ? NULL : squares ? passing : dw + group * entries;
        convolve_samples(&c, x + group * pixels * inputs, bias, y ? y + output : NULL, z ? z + output : NULL, gradient,
                         samples / groups);
        if (squares) squares[group] = add_gradient(gradient, dw, inputs / ROWS, entries / inputs * ROWS);
    }
    free(c.weights), free(passing);
    return 0;
}
