/* The byte operations that wavefront.h is written in, for AVX2. A vector is two groups of 16 lanes. */
#include <immintrin.h>

#include "planes.h"

/* Set by function, so that the rest of the extension runs on any x86-64. */
#define KERNEL static __attribute__((target("avx2,fma,f16c,bmi2,lzcnt")))
#define INLINE KERNEL inline __attribute__((always_inline))

enum { LANES = 32 };
typedef __m256i Vector;

INLINE Vector load(const uint8_t *from) { return _mm256_loadu_si256((const Vector *)from); }
INLINE void store(uint8_t *to, Vector v) { _mm256_storeu_si256((Vector *)to, v); }

/* Sixteen bytes for each group of lanes, `gap` bytes apart. */
INLINE Vector load_groups(const uint8_t *from, ptrdiff_t gap) {
    Vector first = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)from));
    return _mm256_inserti128_si256(first, _mm_loadu_si128((const __m128i *)(from + gap)), 1);
}

INLINE void store_groups(uint8_t *to, ptrdiff_t gap, Vector v) {
    _mm_storeu_si128((__m128i *)to, _mm256_castsi256_si128(v));
    _mm_storeu_si128((__m128i *)(to + gap), _mm256_extracti128_si256(v, 1));
}

/* Moves each byte to the next lane, and puts *first in lane 0. Reads the 15 bytes before it too. */
INLINE Vector shift_in(Vector v, const uint8_t *first) {
    Vector before = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)(first - 15)));
    return _mm256_alignr_epi8(v, _mm256_inserti128_si256(before, _mm256_castsi256_si128(v), 1), 15);
}

INLINE Vector splat(uint8_t value) { return _mm256_set1_epi8((char)value); }
INLINE Vector add(Vector a, Vector b) { return _mm256_add_epi8(a, b); }
INLINE Vector subtract(Vector a, Vector b) { return _mm256_sub_epi8(a, b); }
INLINE Vector add_clipped(Vector a, Vector b) { return _mm256_adds_epu8(a, b); }
INLINE Vector subtract_clipped(Vector a, Vector b) { return _mm256_subs_epu8(a, b); }
INLINE Vector minimum(Vector a, Vector b) { return _mm256_min_epu8(a, b); }
INLINE Vector maximum(Vector a, Vector b) { return _mm256_max_epu8(a, b); }
INLINE Vector masked(Vector v, Vector mask) { return _mm256_and_si256(v, mask); }
INLINE Vector choose(Vector mask, Vector yes, Vector no) { return _mm256_blendv_epi8(no, yes, mask); }
INLINE Vector at_most(Vector a, Vector b) { return _mm256_cmpeq_epi8(minimum(a, b), a); }
INLINE Vector zip_low(Vector a, Vector b) { return _mm256_unpacklo_epi8(a, b); }
INLINE Vector zip_high(Vector a, Vector b) { return _mm256_unpackhi_epi8(a, b); }

INLINE Vector mean_rounded_down(Vector a, Vector b) {
    return subtract(_mm256_avg_epu8(a, b), masked(_mm256_xor_si256(a, b), splat(1)));
}
