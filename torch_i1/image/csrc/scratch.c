#include "scratch.h"

#include <stdlib.h>

/* The fuzzer sets this to 0, so that every buffer has its exact size. */
#ifndef KEPT_BUFFER_BYTES
#define KEPT_BUFFER_BYTES (16 << 20)
#endif

static void *allocate(size_t size) {
    void *data;
    return posix_memalign(&data, CACHE_LINE, size) == 0 ? data : NULL;
}
static void clear(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){NULL, 0};
}

void *buffer_reserve(Buffer *buffer, uint64_t size) {
    if (size > buffer->capacity) {
        clear(buffer);
        /* Growing by a little for each larger file would leave malloc with holes that nothing fits. */
        if (size <= KEPT_BUFFER_BYTES / 2) size = 2ull << (63 - __builtin_clzll(size));
        if (size <= PTRDIFF_MAX && (buffer->data = allocate((size_t)size))) buffer->capacity = (size_t)size;
    }
    return buffer->data;
}

bool buffer_reserve_planes(Buffer *buffer, int height, int width, Planes *planes) {
    /* An odd number of cache lines, so that the rows of a strip do not compete for the same cache sets. */
    int stride = round_up(width + 2 * ROW_MARGIN, CACHE_LINE) | CACHE_LINE;
    uint64_t plane_bytes = (uint64_t)(height + 1) * stride;
    uint8_t *data = buffer_reserve(buffer, 3 * plane_bytes);
    if (!data) return false;
    planes->stride = stride;
    for (int channel = 0; channel < 3; channel++)
        planes->plane[channel] = data + channel * plane_bytes + stride + ROW_MARGIN;
    return true;
}

void buffer_trim(Buffer *buffer) {
    if (buffer->capacity > KEPT_BUFFER_BYTES) clear(buffer);
}
