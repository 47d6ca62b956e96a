/* Inflation and its checksums. The `isal` wheel provides them, where photo_inflater.h does not. */
#ifndef I1_INFLATER_H
#define I1_INFLATER_H

#include "photo_inflater.h"

typedef struct Inflater Inflater;

struct Inflater {
    uint32_t (*crc32)(const Inflater *self, const uint8_t *data, size_t size);
    /* True only if `stream`, whose zlib header the caller has checked, inflates to exactly `size` bytes, and
       ends in their checksum. Both sizes are below 2 GiB, and both buffers have photo_inflater.h's margins.
       It may ignore the `hints`. */
    bool (*inflate)(const Inflater *self, Buffer *state, Bytes stream, Bytes hints, uint8_t *to, size_t size);
};

/* Calls the wheel's copy of ISA-L 2 directly, so that it needs no GIL. */
typedef struct {
    Inflater base;
    bool tries_photo_inflater;
    uint32_t (*crc32_gzip_refl)(uint32_t initial, const uint8_t *data, uint64_t size);
    uint32_t (*isal_adler32)(uint32_t initial, const uint8_t *data, uint64_t size);
    void (*isal_inflate_init)(void *state);
    int (*isal_inflate_stateless)(void *state);
} DirectInflater;

/* The addresses of the four functions above, in that order. */
DirectInflater direct_inflater(const uintptr_t addresses[4], bool tries_photo_inflater);

#endif
