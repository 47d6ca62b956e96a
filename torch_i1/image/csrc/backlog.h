/* Finished pixels that wait to be written to the batch as float32.
 *
 * Those writes wait for memory, and inflating waits for its lookups. Neither keeps the processor busy, so one
 * image is written, a cache line at a time, while the next is inflated.
 */
#ifndef I1_BACKLOG_H
#define I1_BACKLOG_H

#include "planes.h"

enum { LINE_FLOATS = CACHE_LINE / sizeof(float) };

/* `to` is on a cache line's edge, and the pixels fill whole lines. */
typedef struct {
    const uint8_t *next, *end;
    float *to;
} Backlog;

#endif
