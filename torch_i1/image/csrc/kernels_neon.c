/* The kernels for 64-bit Arm processors, all of which have NEON. */
#include "kernels.h"

#ifdef HAVE_NEON
#include "vector_neon.h"
#include "wavefront.h"

KERNEL void split(const uint8_t *pixels, int width, const Planes *strip, int row) {
    Planes rest = {{plane_row(strip, 0, row), plane_row(strip, 1, row), plane_row(strip, 2, row)}, 0};
    for (; width >= LANES; width -= LANES, pixels += 4 * LANES) {
        uint8x16x4_t channels = vld4q_u8(pixels);
        UNROLLED for (int c = 0; c < 3; c++) {
            store(rest.plane[c], channels.val[c]);
            rest.plane[c] += LANES;
        }
    }
    portable_kernels.split(pixels, width, &rest, 0);
}

/* The high pieces of the weights only reach the top 16 bits of a sum, so they are added up in 16-bit lanes.
 */
KERNEL void blend(const uint8_t *lines, ptrdiff_t stride, const WeightPair *weights, int pairs, uint8_t *to,
                  int count) {
    const int32x4_t zero = vdupq_n_s32(0);
    const uint16x8_t half = vdupq_n_u16(1 << (WEIGHT_BITS - 17));
    for (int x = 0; x < count; x += LANES) {
        int32x4_t low[4] = {zero, zero, zero, zero};
        uint16x8_t high[2] = {half, half};
        for (int pair = 0; pair < pairs; pair++) {
            UNROLLED for (int tap = 0; tap < 2; tap++) {
                Vector line = load(lines + (2 * pair + tap) * stride + x);
                uint16x8_t wide[2] = {vmovl_u8(vget_low_u8(line)), vmovl_high_u8(line)};
                UNROLLED for (int i = 0; i < 2; i++) {
                    int16x8_t levels = vreinterpretq_s16_u16(wide[i]);
                    high[i] = vmlaq_n_u16(high[i], wide[i], (uint16_t)weights[pair].high[0][tap]);
                    low[2 * i] = vmlal_n_s16(low[2 * i], vget_low_s16(levels), weights[pair].low[tap]);
                    low[2 * i + 1] = vmlal_high_n_s16(low[2 * i + 1], levels, weights[pair].low[tap]);
                }
            }
        }
        UNROLLED for (int i = 0; i < 2; i++) {
            int16x8_t carry = vshrn_high_n_s32(vshrn_n_s32(low[2 * i], 16), low[2 * i + 1], 16);
            int16x8_t sum = vreinterpretq_s16_u16(vaddq_u16(high[i], vreinterpretq_u16_s16(carry)));
            vst1_u8(to + x + 8 * i, vqshrun_n_s16(sum, WEIGHT_BITS - 16));
        }
    }
}

KERNEL void mirror(const uint8_t *from, uint8_t *to, int count) {
    for (int x = 0; x < count; x += LANES) {
        Vector halves_reversed = vrev64q_u8(load(from + count - x - LANES));
        store(to + x, vextq_u8(halves_reversed, halves_reversed, 8));
    }
}

/* 1 / 127.5 in two parts, which with a fused multiply-add give the true quotient's bits for all 256 levels.
 */
INLINE float32x4_t normalize(uint16x4_t from) {
    float32x4_t levels = vcvtq_f32_u32(vmovl_u16(from));
    float32x4_t correction = vmulq_n_f32(levels, -0x1.fdfdfep-32f);
    return vsubq_f32(vfmaq_n_f32(correction, levels, 0x1.010102p-7f), vdupq_n_f32(1));
}

INLINE void store_converted(float32x4_t values, void *to, SampleType type) {
    if (type == FLOAT32) vst1q_f32(to, values);
    else if (type == FLOAT16) vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(values)));
    /* No level falls on a tie, so rounding half up is rounding to even. */
    else vst1_u16(to, vrshrn_n_u32(vreinterpretq_u32_f32(values), 16));
}

KERNEL void convert(const uint8_t *from, void *to, size_t count, SampleType type) {
    const size_t size = sample_bytes(type);
    uint8_t *next = to;
    for (; type != UINT8 && count >= 8; count -= 8, from += 8, next += 8 * size) {
        uint16x8_t levels = vmovl_u8(vld1_u8(from));
        store_converted(normalize(vget_low_u16(levels)), next, type);
        store_converted(normalize(vget_high_u16(levels)), next + 4 * size, type);
    }
    portable_kernels.convert(from, next, count, type);
}

KERNEL void publish(void) {}

const Kernels *best_kernels(void) {
    static const Kernels neon = {"neon", inflate_portable, adler32_portable, unfilter, split, transpose,
                                 blend,  mirror,           convert,          publish,  NULL};
    return &neon;
}
#endif
