/* The inner loops. Each instruction set has one table of them, and all tables give the same bytes. */
#ifndef I1_KERNELS_H
#define I1_KERNELS_H

#include "adler32.h"
#include "inflater.h"
#include "planes.h"

#define UNROLLED _Pragma("GCC unroll 16")

#if defined(__x86_64__) && defined(__GNUC__)
#define HAVE_AVX2 1
#elif defined(__aarch64__) && defined(__ARM_NEON) && !defined(__AARCH64EB__)
#define HAVE_NEON 1
#endif

enum { FILTER_NONE, FILTER_SUB, FILTER_UP, FILTER_AVERAGE, FILTER_PAETH };

typedef enum { UINT8, FLOAT32, FLOAT16, BFLOAT16 } SampleType;

static inline size_t sample_bytes(SampleType type) { return type == UINT8 ? 1 : type == FLOAT32 ? 4 : 2; }

enum { WEIGHT_BITS = 22 };

/* Two neighbouring resize weights, each high * 65536 + low: pieces that vector multipliers can take. */
typedef struct {
    int16_t low[2];
    int8_t high[2][2]; /* The same pair twice, which makes it a 32-bit load. */
} WeightPair;

typedef struct {
    const char *name;
    Inflater *inflate;
    Adler32 *adler32;
    /* Undoes the PNG filters of up to STRIP_ROWS rows, each a valid filter byte and `width` pixels of 1, 3 or
       4 channels. Writes one plane for grey, else three; their row -1 holds the row above. It may read, and
       write, a whole strip even when `rows` is less, and reads up to 4 * ROW_MARGIN bytes beyond it. */
    void (*unfilter)(const uint8_t *filtered, int rows, int width, int channels, const Planes *strip);
    /* Spreads a row of four-byte pixels over the three planes. */
    void (*split)(const uint8_t *pixels, int width, const Planes *strip, int row);
    /* `rows` and `columns` are multiples of 32. */
    void (*transpose)(const uint8_t *from, ptrdiff_t from_stride, uint8_t *to, ptrdiff_t to_stride, int rows,
                      int columns);
    /* The weighted sum of 2 * `pairs` lines, rounded and clipped. `count` is a multiple of 32. */
    void (*blend)(const uint8_t *lines, ptrdiff_t stride, const WeightPair *weights, int pairs, uint8_t *to,
                  int count);
    /* Reverses a row, and may use the margins of both. */
    void (*mirror)(const uint8_t *from, uint8_t *to, int count);
    /* Touches exactly `count` samples. Other threads may not see them before `publish`. */
    void (*convert)(const uint8_t *from, void *to, size_t count, SampleType type);
    void (*publish)(void);
    /* `split` and `convert` to float32 in one, which hides the first in the second's wait for memory. Each of
       the three rows, `gap` floats apart, is whole cache lines. It is NULL in tables that do not stream. */
    void (*stream_pixels)(const uint8_t *pixels, int width, float *to, size_t gap);
} Kernels;

extern const Kernels portable_kernels;
/* Call once, before any kernel. */
void init_conversion_tables(void);
/* The fastest table that this processor runs. */
const Kernels *best_kernels(void);

#endif
