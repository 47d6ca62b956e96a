/* The kernels in plain C: the definition that the vector ones must equal. */
#include <string.h>

#include "kernels.h"

#ifdef __GNUC__
#define NOINLINE __attribute__((noinline))
#else
#define NOINLINE
#endif

/* The nearest of the three to left + above - corner, in a form that compiles without branches. */
static inline int paeth(int left, int above, int corner) {
    int low = min_int(left, above), high = max_int(left, above);
    int threshold = 3 * corner - left - above;
    int low_or_corner = high <= threshold ? low : corner;
    return threshold <= low ? high : low_or_corner;
}

static inline int predict(int filter, int left, int above, int corner) {
    switch (filter) {
        case FILTER_SUB: return left;
        case FILTER_UP: return above;
        case FILTER_AVERAGE: return (left + above) / 2;
        case FILTER_PAETH: return paeth(left, above, corner);
        default: return 0;
    }
}

static inline void unfilter_row(int filter, const uint8_t *from, int width, int channels, int planes,
                                const Planes *strip, int row) {
    const ptrdiff_t stride = strip->stride;
    uint8_t *to[3] = {plane_row(strip, 0, row), plane_row(strip, 1, row), plane_row(strip, 2, row)};
    int left[3] = {0}, corner[3] = {0};
    for (int x = 0; x < width; x++, from += channels) {
        for (int c = 0; c < planes; c++) {
            int above = to[c][x - stride];
            left[c] = (from[c] + predict(filter, left[c], above, corner[c])) & 0xFF;
            corner[c] = above;
            to[c][x] = (uint8_t)left[c];
        }
    }
}

static void unfilter(const uint8_t *filtered, int rows, int width, int channels, const Planes *strip) {
    for (int row = 0; row < rows; row++, filtered += 1 + width * channels) {
        /* Constant arguments let the compiler build a loop of its own for the most common row. */
        if (channels == 1) unfilter_row(filtered[0], filtered + 1, width, 1, 1, strip, row);
        else if (filtered[0] == FILTER_PAETH)
            unfilter_row(FILTER_PAETH, filtered + 1, width, channels, 3, strip, row);
        else unfilter_row(filtered[0], filtered + 1, width, channels, 3, strip, row);
    }
}

static void split(const uint8_t *pixels, int width, const Planes *strip, int row) {
    for (int channel = 0; channel < 3; channel++) {
        uint8_t *to = plane_row(strip, channel, row);
        for (int x = 0; x < width; x++) to[x] = pixels[4 * x + channel];
    }
}

static void transpose(const uint8_t *from, ptrdiff_t from_stride, uint8_t *to, ptrdiff_t to_stride, int rows,
                      int columns) {
    for (int top = 0; top < rows; top += 32)
        for (int x = 0; x < columns; x++)
            for (int y = top; y < top + 32; y++) to[x * to_stride + y] = from[y * from_stride + x];
}

/* Inlined, this loop is merged with its neighbours, and no longer vectorised. */
NOINLINE static void add_weighted(const uint8_t *restrict line, int count, int16_t low_weight,
                                  int16_t high_weight, uint32_t *restrict low, uint16_t *restrict high) {
    for (int x = 0; x < count; x++) {
        low[x] += (uint32_t)(line[x] * low_weight);
        high[x] += (uint16_t)(line[x] * high_weight);
    }
}

static void blend(const uint8_t *lines, ptrdiff_t stride, const WeightPair *weights, int pairs, uint8_t *to,
                  int count) {
    enum { RUN = 256 };
    uint32_t low[RUN]; /* Unsigned, because only the whole sum is sure to fit. */
    uint16_t high[RUN];
    for (int start = 0; start < count; start += RUN) {
        const int run = min_int(RUN, count - start);
        memset(low, 0, run * sizeof *low);
        memset(high, 0, run * sizeof *high);
        for (int tap = 0; tap < 2 * pairs; tap++) {
            const WeightPair *pair = &weights[tap / 2];
            add_weighted(lines + tap * stride + start, run, pair->low[tap % 2], pair->high[0][tap % 2], low,
                         high);
        }
        for (int x = 0; x < run; x++) {
            int16_t sum = (int16_t)(high[x] + (low[x] >> 16) + (1 << (WEIGHT_BITS - 17)));
            to[start + x] = (uint8_t)min_int(max_int(sum, 0) >> (WEIGHT_BITS - 16), 255);
        }
    }
}

static void mirror(const uint8_t *from, uint8_t *to, int count) {
    for (int x = 0; x < count; x++) to[x] = from[count - 1 - x];
}

static float normalize(int level) {
    float quotient = (float)level / 127.5f;
    return quotient - 1.0f;
}

static uint16_t as_float16[256], as_bfloat16[256];

static uint32_t shift_rounding_to_even(uint32_t bits, int shift) {
    return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

void init_conversion_tables(void) {
    for (int level = 0; level < 256; level++) {
        float value = normalize(level);
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        as_bfloat16[level] = (uint16_t)shift_rounding_to_even(bits, 16);
        /* No value is subnormal as a float16, so the exponent only changes its bias. */
        uint32_t magnitude = (bits & 0x7FFFFFFF) - ((127 - 15) << 23);
        as_float16[level] = (uint16_t)((bits >> 16 & 0x8000) | shift_rounding_to_even(magnitude, 13));
    }
}

static void convert(const uint8_t *from, void *to, size_t count, SampleType type) {
    if (type == UINT8) {
        memcpy(to, from, count);
    } else if (type == FLOAT32) {
        for (size_t i = 0; i < count; i++) ((float *)to)[i] = normalize(from[i]);
    } else {
        const uint16_t *table = type == FLOAT16 ? as_float16 : as_bfloat16;
        for (size_t i = 0; i < count; i++) ((uint16_t *)to)[i] = table[from[i]];
    }
}

static void publish(void) {}

const Kernels portable_kernels = {"portable", inflate_portable, adler32_portable, unfilter, split, transpose,
                                  blend,      mirror,           convert,          publish,  NULL};

#if !defined(HAVE_AVX2) && !defined(HAVE_NEON)
const Kernels *best_kernels(void) { return &portable_kernels; }
#endif
