/* The pixel layout that all stages share: one plane a channel, handled in strips of rows. */
#ifndef I1_PLANES_H
#define I1_PLANES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CACHE_LINE = 64,
    STRIP_ROWS = 32,
    /* Bytes before and after each row that kernels may read and overwrite, so that none needs a tail loop. */
    ROW_MARGIN = 64,
    /* Longer sides are left to Pillow. This bounds the padding, and keeps every size far from overflow. */
    MAX_SIDE = 65535,
};

/* Red, green and blue. Row -1 exists too: it is where a strip keeps the last row of the one before. */
typedef struct {
    uint8_t *plane[3];
    ptrdiff_t stride;
} Planes;

static inline uint8_t *plane_row(const Planes *planes, int channel, ptrdiff_t row) {
    return planes->plane[channel] + row * planes->stride;
}

static inline int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }
static inline int round_up(int value, int step) { return divide_up(value, step) * step; }
static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }

#endif
