/* The inflater in plain C: the steps that photo_inflater.h leaves to each instruction set. */
#include "huffman.h"
#include "kernels.h"

#define KERNEL static
#define INLINE static inline __attribute__((always_inline))

/* `count` is below 64. */
INLINE uint64_t low_bits(uint64_t bits, uint32_t count) { return bits & ((1ull << count) - 1); }

/* Sixteen bytes, each from its place among the first sixteen of `from`. */
INLINE void shuffle_bytes(const uint8_t *from, const uint8_t *places, uint8_t *to) {
    for (int i = 0; i < 16; i++) to[i] = from[places[i]];
}

/* The length of the code that the 15 bits `in_order` start with, the first bit being the highest. */
INLINE int code_bits_of(const Code *code, int in_order) {
    int too_short = 0;
    for (int length = 0; length <= MAX_CODE_BITS; length++) too_short += in_order > code->last_bits[length];
    return too_short;
}

INLINE void transpose_tile(Entry *const rows[TILE_SIDE], Entry to[TILE_SIDE][TILE_SIDE]) {
    for (int row = 0; row < TILE_SIDE; row++)
        for (int column = 0; column < TILE_SIDE; column++) to[column][row] = rows[row][column];
}

/* Only the AVX2 kernels leave a backlog. */
INLINE void write_line_of(Backlog *backlog) { (void)backlog; }

#define INFLATE inflate_portable
#include "photo_inflater.h"
