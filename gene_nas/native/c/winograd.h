/* The 3x3 convolution at stride 1, by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).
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
        UNROLLED(j, from) {                                                                                            \
            UNROLLED(i, from) line[i] = READ;                                                                          \
            transform(line, result);                                                                                   \
            UNROLLED(i, to) half[i][j] = result[i];                                                                    \
        }                                                                                                              \
        UNROLLED(i, to) {                                                                                              \
            transform(half[i], result);                                                                                \
            UNROLLED(j, to) { vec value = result[j]; WRITE; }                                                          \
        }                                                                                                              \
    } while (0)

/* A block of tiles is transformed into panels, one for each vector of channels. A panel has a plane [tile][lane] for
 * each of the 36 products, and a spare one. The extra cache line keeps planes out of each other's cache sets. */
#define BLOCK 32
#define PLANE (BLOCK * LANES + CACHE_LINE)
#define PANEL (37 * PLANE)
#define IN_PANEL(panels, c, t) AT((panels) + (c) / LANES * PANEL + (t) * LANES + (6 * i + j) * PLANE)

INLINE Matrix plane(float *panels, long p) { return (Matrix){panels + p * PLANE, LANES, PANEL}; }

/* Matrix p of the 36 [input][output] of transformed weights. A product reads each run of its columns in one sweep. */
INLINE long apart(long inputs, long outputs) { return inputs * outputs + CACHE_LINE; }
INLINE Matrix weight_plane(float *matrices, long p, long inputs, long outputs) {
    return (Matrix){matrices + p * apart(inputs, outputs), LANES, inputs * LANES};
}
#define IN_WEIGHTS(matrices, c, o) AT(from_entry(weight_plane(matrices, 6 * i + j, inputs, outputs), c, o).data)

typedef struct {
    float *data;
    long height, width, channels;
} Images;

/* Point to each pixel of a tile's square, which starts `margin` before the tile, or to `outside` if there is none. */
INLINE void locate(Images x, long tile, int side, int margin, float *outside, float *pixels[6][6]) {
    unsigned across = ceil_div(x.width, 4), down = ceil_div(x.height, 4), strip = (unsigned)tile / across;
    long top = strip % down * 4L - margin, left = (unsigned)tile % across * 4L - margin;
    float *corner = x.data + ((strip / down * x.height + top) * x.width + left) * x.channels;
    UNROLLED(i, side) UNROLLED(j, side) pixels[i][j] = corner + (i * x.width + j) * x.channels;
    UNROLLED(i, side) if ((unsigned long)(top + i) >= x.height) UNROLLED(j, side) pixels[i][j] = outside;
    UNROLLED(j, side) if ((unsigned long)(left + j) >= x.width) UNROLLED(i, side) pixels[i][j] = outside;
}

/* Each of these takes `count` tiles from `first` on, between images and panels. */

static void transform_with_margins(Images x, long first, long count, float *zeros, float *to, Ahead *ahead) {
    float *pixels[6][6];
    EACH(t, count) {
        prefetch(ahead, 3);
        locate(x, first + t, 6, 1, zeros, pixels);
        EACH_VECTOR(c, x.channels) TRANSFORM(from_inputs, 6, 6, AT(pixels[i][j] + c), IN_PANEL(to, c, t) = value);
    }
}

static void transform_without_margins(Images x, long first, long count, float *zeros, float *to, Ahead *ahead) {
    float *pixels[6][6];
    EACH(t, count) {
        prefetch(ahead, 2);
        locate(x, first + t, 4, 0, zeros, pixels);
        EACH_VECTOR(c, x.channels) TRANSFORM(from_outputs, 4, 6, AT(pixels[i][j] + c), IN_PANEL(to, c, t) = value);
    }
}

static void transform_back(Images y, long first, long count, float *unused, const float *bias, const float *from,
                           Ahead *ahead) {
    float *pixels[6][6];
    EACH(t, count) {
        prefetch(ahead, 3);
        locate(y, first + t, 4, 0, unused, pixels);
        EACH_VECTOR(c, y.channels) {
            vec shift = AT(bias + c);
            TRANSFORM(to_outputs, 6, 4, IN_PANEL(from, c, t), AT(pixels[i][j] + c) = value + shift);
        }
    }
}

static void transform_weights(Weights w, long inputs, long outputs, float *to) {
    EACH_VECTOR(o, outputs) EACH(c, inputs) {
        _Alignas(64) vec taps[3][3];
        EACH(i, 3) EACH(j, 3) taps[i][j] = tap(w, o, c, i, j);
        TRANSFORM(from_weights, 3, 6, taps[i][j], IN_WEIGHTS(to, c, o) = value);
    }
}

/* From 36 matrices [input][output] to mirrored weights [input][row][column][output]. */
static void transform_weights_back(float *from, long inputs, long outputs, float *w) {
    EACH(c, inputs) EACH_VECTOR(o, outputs) {
        float *last = w + (9 * c + 8) * outputs + o;
        TRANSFORM(to_weights, 6, 3, IN_WEIGHTS(from, c, o), AT(last - (3 * i + j) * outputs) = value);
    }
}

/* Product p of the transformed tiles with the transformed weights. */
static void multiply_tiles(const Convolution *c, long p, float *from, float *to, long count) {
    Matrix weights = weight_plane(c->weights, p, c->inputs, c->outputs);
    multiply(plane(from, p), 0, weights, plane(to, p), count, c->outputs, c->inputs, 0);
}

/* Product p of the transformed tiles of x and z, for `rows` inputs from `top` on. */
static void correlate_tiles(const Convolution *c, long p, float *xs, float *zs, long top, long rows, long count) {
    Matrix sums = weight_plane(c->sums, p, rows, c->outputs);
    multiply(from_entry(plane(xs, p), 0, top), 1, plane(zs, p), sums, rows, c->outputs, count, c->has_sums);
}

static long winograd_scratch(long inputs, long outputs) {
    return (most(inputs, outputs) + outputs) / LANES * PANEL + 2 * most(inputs, outputs);
}

static void by_winograd(Convolution *c, float *x, const float *bias, float *y, float *z, float *dw, long samples) {
    long inputs = c->inputs, outputs = c->outputs, widest = most(inputs, outputs);
    Images xs = {x, c->height, c->width, inputs}, ys = {y, c->height, c->width, outputs}, zs = ys;
    zs.data = z;
    long tiles = samples * ceil_div(c->height, 4) * ceil_div(c->width, 4);
    float *v = c->scratch + PLANE, *u = c->scratch + widest / LANES * PANEL;
    float *zeros = memset(u + outputs / LANES * PANEL, 0, widest * sizeof(float)), *unused = zeros + widest;
    float *m = z ? u : v - PLANE; /* a product overwrites a plane that was just read, and so is in the cache */
    for (long first = 0; first < tiles; first += BLOCK) {
        long count = least(BLOCK, tiles - first), padded = ROWS * ceil_div(count, ROWS);
        int is_whole = dw && !c->has_sums && tiles <= BLOCK; /* then dw is finished in parts that fit the cache */
        c->ahead.pixels += count * samples * c->height * c->width / tiles;
        transform_with_margins(xs, first, count, zeros, v, &c->ahead);
        if (z) transform_without_margins(zs, first, count, zeros, u, &c->ahead);
        for (long top = 0; is_whole && top < inputs; top += ROWS) {
            EACH(p, 36) correlate_tiles(c, p, v, u, top, ROWS, count);
            prefetch(&c->ahead, ceil_div(count * 12 * ROWS, inputs));
            transform_weights_back(c->sums, ROWS, outputs, dw + top * 9 * outputs);
        }
        EACH(p, 36) {
            prefetch(&c->ahead, ceil_div(count * (y && z ? 4 : 10), 36));
            if (z && !is_whole) correlate_tiles(c, p, v, u, 0, inputs, count);
            if (!y) continue;
            if (z) prefetch(&c->ahead, ceil_div(count * 4, 36));
            for (long t = count; t < padded; t++)
                EACH_VECTOR(i, inputs) AT(from_entry(plane(v, p), t, i).data) = (vec){0};
            multiply_tiles(c, p, v, m, padded);
        }
        if (y) transform_back(ys, first, count, unused, bias ? bias : zeros, m, &c->ahead);
        c->has_sums = z && !is_whole;
    }
    if (dw && c->has_sums) transform_weights_back(c->sums, inputs, outputs, dw);
}
