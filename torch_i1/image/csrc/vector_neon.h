/* The byte operations that wavefront.h is written in, for NEON. A vector is one group of 16 lanes. */
#include <arm_neon.h>

#include "planes.h"

#define KERNEL static
#define INLINE static inline __attribute__((always_inline))

enum { LANES = 16 };
typedef uint8x16_t Vector;

INLINE Vector load(const uint8_t *from) { return vld1q_u8(from); }
INLINE void store(uint8_t *to, Vector v) { vst1q_u8(to, v); }

INLINE Vector load_groups(const uint8_t *from, ptrdiff_t gap) {
    (void)gap;
    return load(from);
}

INLINE void store_groups(uint8_t *to, ptrdiff_t gap, Vector v) {
    (void)gap;
    store(to, v);
}

/* Moves each byte to the next lane, and puts *first in lane 0. Reads the 15 bytes before it too. */
INLINE Vector shift_in(Vector v, const uint8_t *first) { return vextq_u8(load(first - 15), v, 15); }

INLINE Vector splat(uint8_t value) { return vdupq_n_u8(value); }
INLINE Vector add(Vector a, Vector b) { return vaddq_u8(a, b); }
INLINE Vector subtract(Vector a, Vector b) { return vsubq_u8(a, b); }
INLINE Vector add_clipped(Vector a, Vector b) { return vqaddq_u8(a, b); }
INLINE Vector subtract_clipped(Vector a, Vector b) { return vqsubq_u8(a, b); }
INLINE Vector minimum(Vector a, Vector b) { return vminq_u8(a, b); }
INLINE Vector maximum(Vector a, Vector b) { return vmaxq_u8(a, b); }
INLINE Vector masked(Vector v, Vector mask) { return vandq_u8(v, mask); }
INLINE Vector choose(Vector mask, Vector yes, Vector no) { return vbslq_u8(mask, yes, no); }
INLINE Vector at_most(Vector a, Vector b) { return vcleq_u8(a, b); }
INLINE Vector zip_low(Vector a, Vector b) { return vzip1q_u8(a, b); }
INLINE Vector zip_high(Vector a, Vector b) { return vzip2q_u8(a, b); }
INLINE Vector mean_rounded_down(Vector a, Vector b) { return vhaddq_u8(a, b); }
