/* Vectors of LANES channels, and the loops over them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int bits __attribute__((vector_size(4 * LANES)));
typedef double wide __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

#define AT(pointer) (*(vec *)(pointer))
#define WIDE(value) __builtin_convertvector(value, wide)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#define EACH(i, count) for (long i = 0; i < (count); i++)
#define EACH_VECTOR(c, channels) for (long c = 0; c < (channels); c += LANES)
#define CACHE_LINE 16 /* floats */

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long most(long a, long b) { return a > b ? a : b; }
INLINE long ceil_div(long a, long b) { return (a + b - 1) / b; }
static void *allocate(long floats) { return aligned_alloc(64, ceil_div(floats, CACHE_LINE) * 64); }

/* The value, plus the vector at `other` if that is `wanted`. */
INLINE vec plus(vec value, int wanted, const float *other) {
    if (wanted) value += AT(other);
    return value;
}

/* The value, but zero where x is not positive. A NaN in x lets it pass, as torch's ReLU does. */
INLINE vec where_positive(vec x, vec value) { return (vec)((bits)value & ~(x <= 0)); }

/* In a plain pass over memory: ask for what lies a little further on. */
INLINE void look_ahead(const float *at) { __builtin_prefetch(at + 1024); }

/* Images that will soon be needed. One core draws so little from memory that it must ask while it computes. */
typedef struct {
    const float *next[5];
    long channels[5], count, pixels; /* the pixels are those that may be asked for now */
} Ahead;

INLINE void expect(Ahead *ahead, const float *images, long channels, long first_pixel) {
    if (!images) return;
    ahead->next[ahead->count] = images + first_pixel * channels;
    ahead->channels[ahead->count++] = channels;
}

INLINE void prefetch(Ahead *ahead, long pixels) {
    pixels = least(pixels, ahead->pixels);
    ahead->pixels -= pixels;
    EACH(i, ahead->count) {
        const float *next = ahead->next[i], *end = next + pixels * ahead->channels[i];
        for (; next < end; next += CACHE_LINE) __builtin_prefetch(next, 0, 2);
        ahead->next[i] = end;
    }
}
