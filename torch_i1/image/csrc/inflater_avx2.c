/* The inflater for x86-64 processors with AVX2 and BMI2. inflater_portable.c says what each step does. */
#include "kernels.h"

#ifdef HAVE_AVX2
#include "floats_avx2.h"
#include "huffman.h"

/* For a count that it knows, the compiler would copy the bits and mask them. Some processors take a cycle for
   that copy, and each lookup waits for it. So the count is hidden. */
INLINE uint64_t low_bits(uint64_t bits, uint32_t count) {
    __asm__("" : "+r"(count));
    return _bzhi_u64(bits, count);
}

INLINE void shuffle_bytes(const uint8_t *from, const uint8_t *places, uint8_t *to) {
    _mm_storeu_si128((__m128i *)to, _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)from),
                                                     _mm_loadu_si128((const __m128i *)places)));
}

INLINE int code_bits_of(const Code *code, int in_order) {
    const Vector too_short =
        _mm256_cmpgt_epi16(_mm256_set1_epi16((short)in_order), load((const uint8_t *)code->last_bits));
    return __builtin_ctz(~(uint32_t)_mm256_movemask_epi8(too_short)) / 2;
}

INLINE void transpose_tile(Entry *const rows[TILE_SIDE], Entry to[TILE_SIDE][TILE_SIDE]) {
    UNROLLED for (int half = 0; half < TILE_SIDE; half += 4) {
        Vector v[4], pairs[4];
        UNROLLED for (int i = 0; i < 4; i++) v[i] =
            _mm256_loadu2_m128i((const __m128i *)(rows[i + 4] + half), (const __m128i *)(rows[i] + half));
        UNROLLED for (int i = 0; i < 4; i += 2) {
            pairs[i] = _mm256_unpacklo_epi32(v[i], v[i + 1]);
            pairs[i + 1] = _mm256_unpackhi_epi32(v[i], v[i + 1]);
        }
        UNROLLED for (int i = 0; i < 2; i++) {
            store((uint8_t *)to[half + 2 * i], _mm256_unpacklo_epi64(pairs[i], pairs[i + 2]));
            store((uint8_t *)to[half + 2 * i + 1], _mm256_unpackhi_epi64(pairs[i], pairs[i + 2]));
        }
    }
}

INLINE void write_line_of(Backlog *backlog) {
    if (backlog->next == backlog->end) return;
    stream_line(backlog->to, normalize(backlog->next), normalize(backlog->next + LINE_FLOATS / 2));
    backlog->next += LINE_FLOATS;
    backlog->to += LINE_FLOATS;
}

#define INFLATE inflate_avx2
#include "photo_inflater.h"
#endif
