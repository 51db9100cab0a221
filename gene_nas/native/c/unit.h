/* A unit of a cell: ReLU, a convolution without bias, and BatchNorm over the batch.
 *
 * The three take turns on a few images, which stay in the cache. Only the convolution's output z is stored.
 */

#define LEAD 128 /* pixels, at least, by which the prefetching is ahead */

static long samples_at_once(long size, long height, long width) {
    return size == 3 ? most(1, BLOCK / (ceil_div(height, 4) * ceil_div(width, 4))) : STRIP;
}

static void rectify(const float *x, float *y, long floats) {
    EACH_VECTOR(i, floats) AT(y + i) = where_positive(AT(x + i), AT(x + i));
}

/* z and its statistics. `sum_terms` then normalises it. */
int unit_forward(const float *x, const float *w, float *z, float *statistics, float *running_mean,
                 float *running_variance, long samples, long size, long height, long width, long channels,
                 long by_output, long by_input, long by_row, long by_column, double eps, double momentum) {
    if (size == 1) samples *= height * width, height = width = 1; /* to it, each pixel is an image */
    Convolution c = {size, height, width, channels, channels};
    long area = height * width, together = samples_at_once(size, height, width), lead = most(together * area, LEAD);
    float *rectified = allocate((together * area + 4) * channels);
    if (!rectified || begin_convolution(&c, (Weights){w, by_output, by_input, by_row, by_column}))
        return free(rectified), 1;
    double *sums = memset(rectified + together * area * channels, 0, 2 * channels * sizeof(double));
    expect(&c.ahead, x, channels, lead), expect(&c.ahead, z, channels, lead);
    for (long n = 0; n < samples; n += together) {
        long count = least(together, samples - n), start = n * area * channels;
        rectify(x + start, rectified, count * area * channels);
        convolve_samples(&c, rectified, NULL, z + start, NULL, NULL, count);
        add_distances(z + start, z, count * area, channels, sums);
    }
    find_statistics(sums, z, samples * area, channels, statistics, running_mean, running_variance, eps, momentum);
    free(c.weights), free(rectified);
    return 0;
}

/* All gradients from g, that of the unit's output. dx is that of x plus `other`, which may be dx itself or nothing.
 * The weights come as `convolve` takes them in a backward pass. */
int unit_backward(const float *x, const float *w, const float *z, const float *statistics, const float *scale,
                  const float *g, const float *other, float *dx, float *dw, float *dscale, float *dshift, long samples,
                  long size, long height, long width, long channels, long by_output, long by_input, long by_row,
                  long by_column) {
    if (size == 1) samples *= height * width, height = width = 1; /* to it, each pixel is an image */
    Convolution c = {size, height, width, channels, channels};
    long area = height * width, together = samples_at_once(size, height, width), lead = most(together * area, LEAD);
    long room = together * area * channels;
    float *dz = allocate(3 * room + 4 * channels);
    if (!dz || begin_convolution(&c, (Weights){w, by_output, by_input, by_row, by_column})) return free(dz), 1;
    float *rectified = dz + room, *unmasked = rectified + room;
    affine_gradients(z, g, statistics, samples * area, channels, (double *)(unmasked + room), dscale, dshift);
    const float *streams[] = {x, z, g, dx, other == dx || other == g ? NULL : other};
    EACH(i, 5) expect(&c.ahead, streams[i], channels, lead);
    for (long n = 0; n < samples; n += together) {
        long count = least(together, samples - n), start = n * area * channels, floats = count * area * channels;
        input_gradient(z + start, g + start, statistics, scale, dscale, dshift, count * area, samples * area, channels,
                       dz);
        rectify(x + start, rectified, floats);
        convolve_samples(&c, dz, NULL, unmasked, rectified, n + count == samples ? dw : NULL, count);
        EACH_VECTOR(i, floats) {
            vec own = where_positive(AT(rectified + i), AT(unmasked + i));
            AT(dx + start + i) = plus(own, other != NULL, other + start + i);
        }
    }
    free(c.weights), free(dz);
    return 0;
}
