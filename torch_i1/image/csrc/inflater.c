#include "inflater.h"

#include "adler32.h"
#include "kernels.h"

/* The start of ISA-L's `struct inflate_state`, which is part of its ABI. The rest stays opaque. */
typedef struct {
    uint8_t *next_out;
    uint32_t avail_out, total_out;
    const uint8_t *next_in;
    uint64_t read_in;
    uint32_t avail_in;
} InflateState;

/* The whole struct takes 87 KB, and the photo inflater's tables less. Pages that nothing touches cost
 * nothing. */
enum { STATE_BYTES = 1 << 20, ZLIB_HEADER_BYTES = 2, ADLER_BYTES = 4 };

static uint32_t crc32(const Inflater *self, const uint8_t *data, size_t size) {
    return ((const DirectInflater *)self)->crc32_gzip_refl(0, data, size);
}

static bool inflate_with_isal(const DirectInflater *isal, InflateState *state, Bytes blocks, uint8_t *to,
                              size_t size) {
    isal->isal_inflate_init(state);
    state->next_in = blocks.start;
    state->avail_in = (uint32_t)(size_of(blocks) + ADLER_BYTES);
    state->next_out = to;
    state->avail_out = (uint32_t)size;
    return isal->isal_inflate_stateless(state) == 0 && state->avail_out == 0 &&
           state->avail_in == ADLER_BYTES;
}

static bool inflate(const Inflater *self, Buffer *memory, Bytes stream, Bytes hints, uint8_t *to,
                    size_t size) {
    const DirectInflater *isal = (const DirectInflater *)self;
    if (!buffer_reserve(memory, STATE_BYTES) || size_of(stream) < ZLIB_HEADER_BYTES + ADLER_BYTES)
        return false;
    const Bytes blocks = {stream.start + ZLIB_HEADER_BYTES, stream.end - ADLER_BYTES};
    const uint32_t checksum = read_big_endian(blocks.end);
#ifdef HAVE_AVX2
    /* ISA-L accepts incomplete codes, which zlib refuses, so it gets no stream that ours has declined. */
    if (isal->tries_photo_inflater && photo_inflater_runs())
        return inflate_photo(memory, blocks, &hints, to, size) &&
               adler32_avx2((Bytes){to, to + size}) == checksum;
#else
    (void)hints;
#endif
    return inflate_with_isal(isal, memory->data, blocks, to, size) &&
           isal->isal_adler32(1, to, size) == checksum;
}

DirectInflater direct_inflater(const uintptr_t addresses[4], bool tries_photo_inflater) {
    return (DirectInflater){
        .base = {crc32, inflate},
        .tries_photo_inflater = tries_photo_inflater,
        .crc32_gzip_refl = (uint32_t (*)(uint32_t, const uint8_t *, uint64_t))addresses[0],
        .isal_adler32 = (uint32_t (*)(uint32_t, const uint8_t *, uint64_t))addresses[1],
        .isal_inflate_init = (void (*)(void *))addresses[2],
        .isal_inflate_stateless = (int (*)(void *))addresses[3],
    };
}
