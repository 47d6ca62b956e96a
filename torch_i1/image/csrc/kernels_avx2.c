/* The kernels for x86-64 processors with AVX2, FMA and BMI2. */
#include "kernels.h"

#ifdef HAVE_AVX2
#include <string.h>

#include "floats_avx2.h"
#include "wavefront.h"

KERNEL void split(const uint8_t *pixels, int width, const Planes *strip, int row) {
    const Vector by_channel =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    Planes rest = {{plane_row(strip, 0, row), plane_row(strip, 1, row), plane_row(strip, 2, row)}, 0};
    for (; width >= LANES; width -= LANES, pixels += 4 * LANES) {
        Vector v[4];
        UNROLLED for (int i = 0; i < 4; i++) v[i] =
            _mm256_shuffle_epi8(load_groups(pixels + 16 * i, 64), by_channel);
        Vector red_green[2] = {_mm256_unpacklo_epi32(v[0], v[1]), _mm256_unpacklo_epi32(v[2], v[3])};
        Vector blue[2] = {_mm256_unpackhi_epi32(v[0], v[1]), _mm256_unpackhi_epi32(v[2], v[3])};
        store(rest.plane[0], _mm256_unpacklo_epi64(red_green[0], red_green[1]));
        store(rest.plane[1], _mm256_unpackhi_epi64(red_green[0], red_green[1]));
        store(rest.plane[2], _mm256_unpacklo_epi64(blue[0], blue[1]));
        UNROLLED for (int c = 0; c < 3; c++) rest.plane[c] += LANES;
    }
    portable_kernels.split(pixels, width, &rest, 0);
}

INLINE Vector broadcast_four_bytes(const void *from) {
    int32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return _mm256_set1_epi32(bytes);
}

/* With sums of type Vector, GCC copies every one of them in each round of the loop. */
typedef uint32_t Sums32 __attribute__((vector_size(LANES)));
typedef uint16_t Sums16 __attribute__((vector_size(LANES)));

/* The high pieces of the weights only reach the top 16 bits of a sum, so they are added up in 16-bit lanes.
 */
KERNEL void blend(const uint8_t *lines, ptrdiff_t stride, const WeightPair *weights, int pairs, uint8_t *to,
                  int count) {
    for (int x = 0; x < count; x += LANES) {
        Sums32 low[4] = {0};
        Sums16 high[2] = {0};
        const uint8_t *line = lines + x;
        for (int pair = 0; pair < pairs; pair++, line += 2 * stride) {
            Vector low_weights = broadcast_four_bytes(weights[pair].low);
            Vector high_weights = broadcast_four_bytes(weights[pair].high);
            Vector first = load(line), second = load(line + stride);
            Vector zipped[2] = {zip_low(first, second), zip_high(first, second)};
            UNROLLED for (int i = 0; i < 2; i++) {
                high[i] += (Sums16)_mm256_maddubs_epi16(zipped[i], high_weights);
                low[2 * i] += (Sums32)_mm256_madd_epi16(zip_low(zipped[i], splat(0)), low_weights);
                low[2 * i + 1] += (Sums32)_mm256_madd_epi16(zip_high(zipped[i], splat(0)), low_weights);
            }
        }
        Vector levels[2];
        UNROLLED for (int i = 0; i < 2; i++) {
            Sums16 carry =
                (Sums16)_mm256_packus_epi32((Vector)(low[2 * i] >> 16), (Vector)(low[2 * i + 1] >> 16));
            /* A rounding shift by WEIGHT_BITS - 16. */
            levels[i] =
                _mm256_mulhrs_epi16((Vector)(high[i] + carry), _mm256_set1_epi16(1 << (31 - WEIGHT_BITS)));
        }
        store(to + x, _mm256_packus_epi16(levels[0], levels[1]));
    }
}

KERNEL void mirror(const uint8_t *from, uint8_t *to, int count) {
    const Vector reversed =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0));
    for (int x = 0; x < count; x += LANES)
        store(to + x, _mm256_shuffle_epi8(load_groups(from + count - x - 16, -16), reversed));
}

/* No level falls on a tie, so rounding half up is rounding to even. */
INLINE Vector bfloat16_bits(const uint8_t *from) {
    return _mm256_srli_epi32(
        _mm256_add_epi32(_mm256_castps_si256(normalize(from)), _mm256_set1_epi32(0x8000)), 16);
}

INLINE Vector converted_vector(const uint8_t *from, const SampleType type) {
    switch (type) {
        case FLOAT32: return _mm256_castps_si256(normalize(from));
        case FLOAT16:
            return _mm256_set_m128i(_mm256_cvtps_ph(normalize(from + 8), _MM_FROUND_TO_NEAREST_INT),
                                    _mm256_cvtps_ph(normalize(from), _MM_FROUND_TO_NEAREST_INT));
        case BFLOAT16:
            return _mm256_permute4x64_epi64(_mm256_packus_epi32(bfloat16_bits(from), bfloat16_bits(from + 8)),
                                            0xD8);
        default: return load(from);
    }
}

INLINE void convert_as(const uint8_t *from, uint8_t *to, size_t count, const SampleType type) {
    const size_t size = sample_bytes(type), per_vector = LANES / size;
    size_t done = (size_t)(-(uintptr_t)to % CACHE_LINE) / size;
    if (done > count) done = count;
    if (done) portable_kernels.convert(from, to, done, type);
    for (; done + 2 * per_vector <= count; done += 2 * per_vector)
        stream_line(to + done * size, _mm256_castsi256_ps(converted_vector(from + done, type)),
                    _mm256_castsi256_ps(converted_vector(from + done + per_vector, type)));
    if (done < count) portable_kernels.convert(from + done, to + done * size, count - done, type);
}

KERNEL void convert(const uint8_t *from, void *to, size_t count, SampleType type) {
    switch (type) {
        case UINT8: convert_as(from, to, count, UINT8); break;
        case FLOAT32: convert_as(from, to, count, FLOAT32); break;
        case FLOAT16: convert_as(from, to, count, FLOAT16); break;
        case BFLOAT16: convert_as(from, to, count, BFLOAT16); break;
    }
}

KERNEL void publish(void) { _mm_sfence(); }

/* One channel at a time: on AMD's processors, streaming to three places in turn takes 60% longer. */
KERNEL void stream_pixels(const uint8_t *pixels, int width, float *to, size_t gap) {
    UNROLLED for (int c = 0; c < 3; c++) {
        const Vector places =
            _mm256_broadcastsi128_si256(_mm_setr_epi32(TWICE(c), TWICE(c + 4), TWICE(c + 8), TWICE(c + 12)));
        for (int x = 0; x < width; x += LINE_FLOATS)
            stream_line(to + c * gap + x, normalize_picked(load(pixels + 4 * x), places),
                        normalize_picked(load(pixels + 4 * x + LANES), places));
    }
}

const Kernels *best_kernels(void) {
    static const Kernels avx2 = {"avx2", inflate_avx2, adler32_avx2, unfilter, split,        transpose,
                                 blend,  mirror,       convert,      publish,  stream_pixels};
    /* F16C and LZCNT are no newer than these, and not every compiler can ask for them. */
    const bool runs =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
    return runs ? &avx2 : &portable_kernels;
}
#endif
