/* Matrix products, from blocks whose sums stay in registers. Each use is compiled for its own strides. */

#define ROWS 8 /* of the tallest block */

/* A matrix whose columns come in runs of LANES. Entry (i, j) is at i * row + j / LANES * run + j % LANES. */
typedef struct {
    float *data;
    long row, run;
} Matrix;

INLINE Matrix from_entry(Matrix m, long i, long j) {
    return (Matrix){m.data + i * m.row + (unsigned long)j / LANES * m.run + (unsigned long)j % LANES, m.row, m.run};
}

INLINE void multiply_block(int rows, int vectors, Matrix a, int transposed, Matrix b, Matrix c, long k, int add) {
    vec sum[ROWS][2];
    UNROLLED(i, rows) UNROLLED(j, vectors) sum[i][j] = (vec){0};
    if (transposed)
        for (; k; k--, a.data += a.row, b.data += b.row)
            UNROLLED(i, rows) UNROLLED(j, vectors) sum[i][j] += a.data[i] * AT(b.data + j * b.run);
    else
        for (; k; k -= LANES, a.data += a.run)
            for (long l = 0; l < LANES; l++, b.data += b.row)
                UNROLLED(i, rows) UNROLLED(j, vectors) sum[i][j] += a.data[i * a.row + l] * AT(b.data + j * b.run);
    if (add) UNROLLED(i, rows) UNROLLED(j, vectors) sum[i][j] += AT(c.data + i * c.row + j * c.run);
    UNROLLED(i, rows) UNROLLED(j, vectors) AT(c.data + i * c.row + j * c.run) = sum[i][j];
}

/* c[m][n] = a[m][k] b[k][n], or += with `add`. If `transposed`, a is stored as [k][m]. m is a multiple of ROWS. */
INLINE void multiply(Matrix a, int transposed, Matrix b, Matrix c, long m, long n, long k, int add) {
#define BLOCKS(rows, vectors)                                                                                          \
    for (long i = 0; i < m; i += rows)                                                                                 \
        multiply_block(rows, vectors, transposed ? from_entry(a, 0, i) : from_entry(a, i, 0), transposed,              \
                       from_entry(b, 0, j), from_entry(c, i, j), k, add)
    long j = 0;
    for (; j + 2 * LANES <= n; j += 2 * LANES) BLOCKS(LANES / 2, 2);
    if (j < n) BLOCKS(ROWS, 1);
#undef BLOCKS
}

/* A convolution under way, which is given its images in parts. `convolve` says what x, y and z are. */
typedef struct {
    long size, height, width, inputs, outputs;
    float *weights, *sums; /* as matrices [input][output]: w, and its gradient so far */
    float *scratch;
    int has_sums;
    Ahead ahead;
} Convolution;

/* Where the entries of weights [output][input][row][column] lie. */
typedef struct {
    const float *data;
    long by_output, by_input, by_row, by_column;
} Weights;

/* The weights of one tap, from one input to a vector of outputs. */
INLINE vec tap(Weights w, long output, long input, long row, long column) {
    const float *first = w.data + output * w.by_output + input * w.by_input + row * w.by_row + column * w.by_column;
    if (w.by_output == 1) return AT(first);
    vec gathered;
    UNROLLED(lane, LANES) gathered[lane] = first[lane * w.by_output];
    return gathered;
}
