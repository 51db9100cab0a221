/* Normalisation of each channel over a group's pixels: BatchNorm with one group, and instance norm with many.
 *
 * A group's `statistics` are the channels' means, and then the inverses of their deviations.
 * Sums are taken in float32 over RUN pixels, and the runs are added in float64.
 */

#define RUN 32
#define AT_WIDE(pointer) (*(wide *)(pointer))

/* Add to `sums` the distances of some pixels from the group's `first` one, and after them their squares. */
static void add_distances(const float *x, const float *first, long pixels, long channels, double *sums) {
    for (long start = 0; start < pixels; start += RUN) EACH_VECTOR(c, channels) {
        /* Distances from the run's own first pixel keep their precision, however far the mean is from zero. */
        const float *run = x + start * channels + c;
        long count = least(RUN, pixels - start);
        vec origin = AT(run), sum = {0}, square = {0};
        EACH(p, count) {
            vec distance = AT(run + p * channels) - origin;
            sum += distance, square += distance * distance;
        }
        wide offset = WIDE(origin) - WIDE(AT(first + c)), total = WIDE(sum) + (double)count * offset;
        AT_WIDE(sums + c) += total;
        AT_WIDE(sums + channels + c) += WIDE(square) + offset * (WIDE(sum) + total);
    }
}

/* The statistics from those sums. The running ones, if there are any, move as torch's do. */
static void find_statistics(const double *sums, const float *first, long pixels, long channels, float *statistics,
                            float *running_mean, float *running_variance, double eps, double momentum) {
    EACH(c, channels) {
        double offset = sums[c] / pixels, variance = sums[channels + c] / pixels - offset * offset;
        if (variance < 0) variance = 0;
        statistics[c] = first[c] + offset, statistics[channels + c] = 1 / sqrt(variance + eps);
        if (!running_mean) continue;
        running_mean[c] = (1 - momentum) * running_mean[c] + momentum * statistics[c];
        running_variance[c] = (1 - momentum) * running_variance[c] + momentum * variance * pixels / (pixels - 1);
    }
}

/* y = (x - mean) / deviation * scale + shift, or += with `add`. */
INLINE void standardise(const float *x, const float *statistics, const float *scale, const float *shift, float *y,
                        long pixels, long channels, int add) {
    for (long start = 0; start < pixels; start += RUN) EACH_VECTOR(c, channels) {
        vec mean = AT(statistics + c), gain = AT(statistics + channels + c) * AT(scale + c), level = AT(shift + c);
        for (long i = start * channels + c, end = least(start + RUN, pixels) * channels; i < end; i += channels) {
            look_ahead(x + i), look_ahead(y + i);
            AT(y + i) = (AT(x + i) - mean) * gain + plus(level, add, y + i);
        }
    }
}

int normalise(const float *x, const float *scale, const float *shift, float *y, float *statistics, float *running_mean,
              float *running_variance, long groups, long pixels, long channels, double eps, double momentum) {
    double *sums = allocate(4 * channels);
    if (!sums) return 1;
    for (; groups; groups--, x += pixels * channels, y += pixels * channels, statistics += 2 * channels) {
        memset(sums, 0, 2 * channels * sizeof(double));
        add_distances(x, x, pixels, channels, sums);
        find_statistics(sums, x, pixels, channels, statistics, running_mean, running_variance, eps, momentum);
        standardise(x, statistics, scale, shift, y, pixels, channels, 0);
    }
    free(sums);
    return 0;
}

/* The gradients of a group's scale and shift, from the gradient g of y. `sums` is scratch space. */
static void affine_gradients(const float *x, const float *g, const float *statistics, long pixels, long channels,
                             double *sums, float *dscale, float *dshift) {
    memset(sums, 0, 2 * channels * sizeof(double));
    for (long start = 0; start < pixels; start += RUN) EACH_VECTOR(c, channels) {
        vec mean = AT(statistics + c), sum = {0}, product = {0};
        for (long i = start * channels + c, end = least(start + RUN, pixels) * channels; i < end; i += channels) {
            look_ahead(x + i), look_ahead(g + i);
            sum += AT(g + i), product += AT(g + i) * (AT(x + i) - mean);
        }
        AT_WIDE(sums + c) += WIDE(sum);
        AT_WIDE(sums + channels + c) += WIDE(product);
    }
    EACH(c, channels) dshift[c] = sums[c], dscale[c] = sums[channels + c] * statistics[channels + c];
}

/* The gradient of x at `count` of the group's pixels, from those two. */
static void input_gradient(const float *x, const float *g, const float *statistics, const float *scale,
                           const float *dscale, const float *dshift, long count, long pixels, long channels,
                           float *dx) {
    float share = 1.0 / pixels;
    for (long start = 0; start < count; start += RUN) EACH_VECTOR(c, channels) {
        vec mean = AT(statistics + c), inverse = AT(statistics + channels + c), gain = inverse * AT(scale + c);
        vec level = AT(dshift + c) * share, slope = AT(dscale + c) * inverse * share;
        for (long i = start * channels + c, end = least(start + RUN, count) * channels; i < end; i += channels)
            AT(dx + i) = (AT(g + i) - level - (AT(x + i) - mean) * slope) * gain;
    }
}

int normalise_backward(const float *x, const float *g, const float *scale, const float *statistics, float *dx,
                       float *dscale, float *dshift, long groups, long pixels, long channels) {
    double *sums = allocate(4 * channels);
    if (!sums) return 1;
    for (long i = 0; groups; groups--, i += pixels * channels, statistics += 2 * channels) {
        affine_gradients(x + i, g + i, statistics, pixels, channels, sums, dscale, dshift);
        input_gradient(x + i, g + i, statistics, scale, dscale, dshift, pixels, pixels, channels, dx + i);
        dscale += channels, dshift += channels;
    }
    free(sums);
    return 0;
}
