/* The sum of several terms, each of which is images as they are, normalised or pooled. It is written once. */

enum { PLAIN, NORMALISED, POOLED, POOLED_BACK };

typedef struct {
    long kind;
    const float *x, *statistics, *scale, *shift;
} Term;

/* One over the number of an index's neighbours, itself included. */
INLINE float share_at(long i, long length) {
    static const float shares[] = {1, 0.5f, 1 / 3.0f};
    return shares[(i > 0) + (i + 1 < length)];
}

/* A row of the 3x3 mean that does not count the padding, or with `back` of its gradient. `x` is at that row. */
INLINE void pool_row(const float *x, long row, long height, long width, long channels, int back, float *y, int add) {
    long up = row > 0 ? width * channels : 0, down = row + 1 < height ? width * channels : 0;
    float middle = share_at(row, height);
    float above = !up ? 0 : back ? share_at(row - 1, height) : middle;
    float below = !down ? 0 : back ? share_at(row + 1, height) : middle;
#define COLUMN(i, j) ((above * AT(x + (i) - up) + middle * AT(x + (i)) + below * AT(x + (i) + down))                   \
                      * (back ? share_at(j, width) : 1))
    EACH_VECTOR(c, channels) {
        vec left = {0}, centre = COLUMN(c, 0);
        for (long j = 0, i = c; j < width; j++, i += channels) {
            look_ahead(x + i + down), look_ahead(y + i);
            vec right = {0};
            if (j + 1 < width) right = COLUMN(i + channels, j + 1);
            vec mean = (left + centre + right) * (back ? 1 : share_at(j, width));
            AT(y + i) = plus(mean, add, y + i);
            left = centre, centre = right;
        }
    }
#undef COLUMN
}

int sum_terms(const Term *terms, float *y, long count, long samples, long height, long width, long channels) {
    long length = width * channels;
    EACH(n, samples) EACH(row, height) EACH(t, count) {
        long start = (n * height + row) * length;
        const float *x = terms[t].x + start;
        float *to = y + start;
        if (terms[t].kind == PLAIN) EACH_VECTOR(i, length) {
            look_ahead(x + i), look_ahead(to + i);
            AT(to + i) = plus(AT(x + i), t > 0, to + i);
        }
        if (terms[t].kind == NORMALISED)
            standardise(x, terms[t].statistics, terms[t].scale, terms[t].shift, to, width, channels, t > 0);
        if (terms[t].kind == POOLED) pool_row(x, row, height, width, channels, 0, to, t > 0);
        if (terms[t].kind == POOLED_BACK) pool_row(x, row, height, width, channels, 1, to, t > 0);
    }
    return 0;
}
