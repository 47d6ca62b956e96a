/* The checksum is two sums: of 1 and the bytes, and of that running sum after each byte. So a byte counts in
 * the second as often as there are bytes from it to the end. For a vector that is its weights 32 to 1, and 32
 * more for each later vector.
 */
#include "adler32.h"

#include "kernels.h"

#ifdef HAVE_AVX2
#include "vector_avx2.h"

/* In a run of 1,024 vectors, the largest of a lane's sums is 8 * 255 * 1,024 * 1,023 / 2, which fits 32 bits.
 */
enum { MODULUS = 65521, RUN_BYTES = 1024 * LANES };

INLINE uint64_t total(Vector sums) {
    uint32_t each[LANES / 4];
    uint64_t sum = 0;
    store((uint8_t *)each, sums);
    for (int i = 0; i < LANES / 4; i++) sum += each[i];
    return sum;
}

KERNEL uint32_t checksum(Bytes data) {
    const Vector weights = _mm256_setr_epi8(32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17,
                                            16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1);
    uint64_t first = 1, second = 0;
    for (size_t size; (size = size_of(data) < RUN_BYTES ? size_of(data) / LANES * LANES : RUN_BYTES);) {
        Vector plain = splat(0), earlier = splat(0), weighted = splat(0);
        for (const uint8_t *end = data.start + size; data.start < end; data.start += LANES) {
            const Vector bytes = load(data.start), pairs = _mm256_maddubs_epi16(bytes, weights);
            earlier = _mm256_add_epi32(earlier, plain);
            plain = _mm256_add_epi32(plain, _mm256_sad_epu8(bytes, splat(0)));
            weighted = _mm256_add_epi32(weighted, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
        }
        second = (second + first * size + total(earlier) * LANES + total(weighted)) % MODULUS;
        first = (first + total(plain)) % MODULUS;
    }
    while (size_of(data)) second += first += *data.start++;
    return (uint32_t)(second % MODULUS << 16 | first % MODULUS);
}

uint32_t adler32_avx2(Bytes data) { return checksum(data); }
#endif
