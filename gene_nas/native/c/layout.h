/* Copying images between torch's default layout and channels-last. */

#if LANES == 16
#define LOWER_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define UPPER_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#else
#define LOWER_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define UPPER_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#endif
#ifdef __clang__
#define INTERLEAVED(a, b, halves) __builtin_shufflevector(a, b, halves)
#else
#define INTERLEAVED(a, b, halves) __builtin_shuffle(a, b, (bits){halves})
#endif

/* Interleaving the upper rows with the lower ones, log2(LANES) times, transposes a square. */
INLINE void transpose_square(const float *x, long x_row, float *y, long y_row) {
    vec rows[LANES], next[LANES];
    UNROLLED(i, LANES) rows[i] = AT(x + i * x_row);
    UNROLLED(round, __builtin_ctz(LANES)) {
        UNROLLED(i, LANES / 2) {
            next[2 * i] = INTERLEAVED(rows[i], rows[i + LANES / 2], LOWER_HALVES);
            next[2 * i + 1] = INTERLEAVED(rows[i], rows[i + LANES / 2], UPPER_HALVES);
        }
        UNROLLED(i, LANES) rows[i] = next[i];
    }
    UNROLLED(i, LANES) AT(y + i * y_row) = rows[i];
}

/* y[sample][column][row] = x[sample][row][column]. Neither side is shorter than LANES: the last squares overlap. */
int transpose(const float *x, float *y, long samples, long rows, long columns) {
    for (; samples; samples--, x += rows * columns, y += rows * columns)
        EACH_VECTOR(top, rows) EACH_VECTOR(left, columns) {
            long i = least(top, rows - LANES), j = least(left, columns - LANES);
            transpose_square(x + i * columns + j, columns, y + j * rows + i, rows);
        }
    return 0;
}
