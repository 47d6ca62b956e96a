#include "png_filters.h"

#include "kernels.h"

static inline int16_t magnitude(int16_t value) { return value < 0 ? -value : value; }

static inline uint8_t paeth(uint8_t left, uint8_t above, uint8_t corner) {
    const int16_t across = above - corner, down = left - corner;
    const int16_t to_left = magnitude(across), to_above = magnitude(down), to_corner = magnitude(across + down);
    const uint8_t other = to_above <= to_corner ? above : corner;
    return to_left <= (to_above < to_corner ? to_above : to_corner) ? left : other;
}

/* Both rows start with their pixel of zeros. Each filter has a loop of its own, which the compiler vectorises. */
static void apply(int filter, const uint8_t *left, const uint8_t *corner, size_t length, size_t channels,
                  uint8_t *restrict out) {
    const uint8_t *own = left + channels, *above = corner + channels;
    if (filter == FILTER_NONE)
        for (size_t i = 0; i < length; i++) out[i] = own[i];
    if (filter == FILTER_SUB)
        for (size_t i = 0; i < length; i++) out[i] = own[i] - left[i];
    if (filter == FILTER_UP)
        for (size_t i = 0; i < length; i++) out[i] = own[i] - above[i];
    if (filter == FILTER_AVERAGE)
        for (size_t i = 0; i < length; i++) out[i] = own[i] - (left[i] + above[i]) / 2;
    if (filter == FILTER_PAETH)
        for (size_t i = 0; i < length; i++) out[i] = own[i] - paeth(left[i], above[i], corner[i]);
}

static uint32_t distance_from_zero(const uint8_t *residuals, size_t length) {
    uint32_t total = 0;
    for (size_t i = 0; i < length; i++) {
        const uint8_t negated = -residuals[i];
        total += residuals[i] < negated ? residuals[i] : negated;
    }
    return total;
}

void filter_rows(const uint8_t *padded, size_t height, size_t length, size_t channels, uint8_t *out) {
    const size_t stride = channels + length;
    for (size_t row = 0; row < height; row++, padded += stride, out += 1 + length) {
        uint32_t least = 0;
        for (int filter = FILTER_NONE; filter <= FILTER_PAETH; filter++) {
            apply(filter, padded + stride, padded, length, channels, out + 1);
            const uint32_t cost = distance_from_zero(out + 1, length);
            if (filter == FILTER_NONE || cost < least) least = cost, out[0] = (uint8_t)filter;
        }
        if (out[0] != FILTER_PAETH) apply(out[0], padded + stride, padded, length, channels, out + 1);
    }
}
