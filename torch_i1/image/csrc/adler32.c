/* The checksum is two sums: of 1 and the bytes, and of that running sum after each byte. So a byte counts in
 * the second as often as there are bytes from it to the end. For a vector that is its weights 32 to 1, and 32
 * more for each later vector.
 */
#include "adler32.h"

#include "kernels.h"

/* In a run of 1,024 vectors, the largest of a lane's sums is 8 * 255 * 1,024 * 1,023 / 2, which fits 32 bits.
 */
enum { MODULUS = 65521, VECTOR_BYTES = 32, RUN_BYTES = 1024 * VECTOR_BYTES };

/* Of a run's bytes: as they are, and each as often as there are bytes from it to the run's end. */
typedef struct {
    uint64_t plain, weighted;
} Sums;

static uint32_t checksum(Bytes data, Sums (*sum_run)(Bytes run)) {
    uint64_t first = 1, second = 0;
    while (size_of(data) >= VECTOR_BYTES) {
        const size_t size =
            size_of(data) < RUN_BYTES ? size_of(data) - size_of(data) % VECTOR_BYTES : RUN_BYTES;
        const Sums sums = sum_run((Bytes){data.start, data.start + size});
        second = (second + first * size + sums.weighted) % MODULUS;
        first = (first + sums.plain) % MODULUS;
        data.start += size;
    }
    while (size_of(data)) second += first += *data.start++;
    return (uint32_t)(second % MODULUS << 16 | first % MODULUS);
}

static Sums sum_portably(Bytes run) {
    uint32_t plain[VECTOR_BYTES] = {0}, earlier[VECTOR_BYTES] = {0};
    for (; size_of(run); run.start += VECTOR_BYTES) {
        for (int i = 0; i < VECTOR_BYTES; i++) {
            earlier[i] += plain[i];
            plain[i] += run.start[i];
        }
    }
    Sums sums = {0};
    for (int i = 0; i < VECTOR_BYTES; i++) {
        sums.plain += plain[i];
        sums.weighted += (uint64_t)earlier[i] * VECTOR_BYTES + (uint64_t)plain[i] * (VECTOR_BYTES - i);
    }
    return sums;
}

uint32_t adler32_portable(Bytes data) { return checksum(data, sum_portably); }

#ifdef HAVE_AVX2
#include "vector_avx2.h"

INLINE uint64_t total(Vector sums) {
    uint32_t each[LANES / 4];
    uint64_t sum = 0;
    store((uint8_t *)each, sums);
    for (int i = 0; i < LANES / 4; i++) sum += each[i];
    return sum;
}

KERNEL Sums sum_with_avx2(Bytes run) {
    const Vector weights = _mm256_setr_epi8(32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17,
                                            16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1);
    Vector plain = splat(0), earlier = splat(0), weighted = splat(0);
    for (; size_of(run); run.start += VECTOR_BYTES) {
        const Vector bytes = load(run.start), pairs = _mm256_maddubs_epi16(bytes, weights);
        earlier = _mm256_add_epi32(earlier, plain);
        plain = _mm256_add_epi32(plain, _mm256_sad_epu8(bytes, splat(0)));
        weighted = _mm256_add_epi32(weighted, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    }
    return (Sums){total(plain), total(earlier) * VECTOR_BYTES + total(weighted)};
}

uint32_t adler32_avx2(Bytes data) { return checksum(data, sum_with_avx2); }
#endif
