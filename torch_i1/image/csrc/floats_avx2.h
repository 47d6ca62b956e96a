/* From levels to the floats `level / 127.5f - 1`, bit for bit, for AVX2. */
#include "backlog.h"
#include "vector_avx2.h"

/* For a shuffle that puts the byte at `place` into both low bytes of a 32-bit lane. */
#define TWICE(place) (int)(0x80800000u + 0x101 * (place))

/* `places` pick eight of the `bytes` with TWICE, which gives 257 times each level. The factor that goes with
   that is much nearer to a float than 1 / 127.5 is. Two of the 256 products then fall on a tie, and the tiny
   term rounds them up, as the true quotient is. */
INLINE __m256 normalize_picked(Vector bytes, Vector places) {
    const __m256 levels = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, places));
    const __m256 quotients = _mm256_fmadd_ps(levels, _mm256_set1_ps(0x1.0001p-15f), _mm256_set1_ps(0x1p-50f));
    return _mm256_sub_ps(quotients, _mm256_set1_ps(1));
}

/* Eight levels in a row. */
INLINE __m256 normalize(const uint8_t *from) {
    return normalize_picked(
        _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)from)),
        _mm256_setr_epi32(TWICE(0), TWICE(1), TWICE(2), TWICE(3), TWICE(4), TWICE(5), TWICE(6), TWICE(7)));
}

/* A batch is larger than the cache, so whole cache lines are streamed: that saves reading each one first. */
INLINE void stream_line(void *to, __m256 first, __m256 second) {
    _mm256_stream_ps(to, first);
    _mm256_stream_ps((float *)to + LINE_FLOATS / 2, second);
}
