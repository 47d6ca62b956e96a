/* The `unfilter` and `transpose` kernels, for whichever vector_*.h was included before.
 *
 * A PNG pixel depends on the ones to its left and above, so a row cannot be vectorised. A diagonal can: lane
 * r holds row r, and runs r pixels behind lane 0. Transposing 16 pixels of each row at a time gives one
 * vector for each channel of each step, and transposing each channel back on its own yields planes at no
 * extra cost.
 */
#include "kernels.h"

enum { BLOCK = 16 };

INLINE void zip_round(const Vector *from, Vector *to, int count) {
    UNROLLED for (int i = 0; i < count / 2; i++) {
        to[2 * i] = zip_low(from[i], from[i + count / 2]);
        to[2 * i + 1] = zip_high(from[i], from[i + count / 2]);
    }
}

/* Two rounds of zips among four vectors. Two passes of this transpose 16 x 16 bytes without spilling. */
INLINE void zip_four(Vector v[4]) {
    Vector between[4];
    zip_round(v, between, 4);
    zip_round(between, v, 4);
}

/* columns[i] gets byte i of each of LANES rows. */
INLINE void rows_to_columns(const uint8_t *rows, ptrdiff_t stride, uint8_t *columns,
                            ptrdiff_t column_stride) {
    Vector half[BLOCK], v[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        UNROLLED for (int j = 0; j < 4; j++) v[j] = load_groups(rows + (i + 4 * j) * stride, BLOCK * stride);
        zip_four(v);
        UNROLLED for (int j = 0; j < 4; j++) half[4 * j + i] = v[j];
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        zip_four(half + 4 * i);
        UNROLLED for (int j = 0; j < 4; j++) store(columns + (4 * i + j) * column_stride, half[4 * i + j]);
    }
}

INLINE void columns_to_rows(const Vector columns[BLOCK], uint8_t *rows, ptrdiff_t stride) {
    Vector half[BLOCK], v[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        UNROLLED for (int j = 0; j < 4; j++) v[j] = columns[i + 4 * j];
        zip_four(v);
        UNROLLED for (int j = 0; j < 4; j++) half[4 * j + i] = v[j];
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        zip_four(half + 4 * i);
        UNROLLED for (int j = 0; j < 4; j++)
            store_groups(rows + (4 * i + j) * stride, BLOCK * stride, half[4 * i + j]);
    }
}

KERNEL void transpose(const uint8_t *from, ptrdiff_t from_stride, uint8_t *to, ptrdiff_t to_stride, int rows,
                      int columns) {
    for (int y = 0; y < rows; y += LANES)
        for (int x = 0; x < columns; x += BLOCK)
            rows_to_columns(from + y * from_stride + x, from_stride, to + x * to_stride + y, to_stride);
}

/* Paeth within eight bits. The prediction is the corner, moved up to the higher neighbour if that is at least
   twice as far away as the lower one, or down to the lower one in the opposite case. */
INLINE Vector add_paeth(Vector residual, Vector left, Vector above, Vector corner) {
    Vector down = subtract_clipped(corner, minimum(left, above));
    Vector up = subtract_clipped(maximum(left, above), corner);
    Vector rise = masked(up, at_most(add_clipped(down, down), up));
    Vector fall = masked(down, at_most(add_clipped(up, up), down));
    return subtract(add(add(residual, corner), rise), fall);
}

/* None, Sub and Up are Paeth with some neighbours set to zero, so masks let each lane have its own filter. */
typedef struct {
    uint8_t uses_left[LANES], uses_above[LANES], averages[LANES], delay[LANES];
    bool any_average;
} LaneFilters;

INLINE LaneFilters read_filters(const uint8_t *filtered, ptrdiff_t row_bytes, int rows) {
    LaneFilters lanes = {.any_average = false};
    for (int lane = 0; lane < LANES; lane++) {
        int filter = lane < rows ? filtered[lane * row_bytes] : FILTER_NONE;
        lanes.uses_left[lane] = filter == FILTER_NONE || filter == FILTER_UP ? 0 : 0xFF;
        lanes.uses_above[lane] = filter == FILTER_NONE || filter == FILTER_SUB ? 0 : 0xFF;
        lanes.averages[lane] = filter == FILTER_AVERAGE ? 0xFF : 0;
        lanes.delay[lane] = (uint8_t)lane;
        lanes.any_average |= filter == FILTER_AVERAGE;
    }
    return lanes;
}

/* `channels` and `any_average` are constants, so that each combination gets a loop of its own. */
INLINE void unfilter_lanes(const uint8_t *filtered, int width, const int channels, const LaneFilters *lanes,
                           const bool any_average, const Planes *strip, int first_row) {
    const int planes = channels == 1 ? 1 : 3;
    const ptrdiff_t skewed_stride = 1 + (ptrdiff_t)(width - 1) * channels;
    const Vector uses_left = load(lanes->uses_left), uses_above = load(lanes->uses_above);
    Vector residuals[BLOCK * 4], pixels[3][BLOCK];
    Vector last[3] = {splat(0), splat(0), splat(0)}, last_above[3] = {splat(0), splat(0), splat(0)};

    for (int x = 0; x < width + LANES - 1; x += BLOCK) {
        for (int i = 0; i < channels; i++)
            rows_to_columns(filtered + 1 + x * channels + i * BLOCK, skewed_stride,
                            (uint8_t *)(residuals + i * BLOCK), LANES);
        if (x < LANES) /* Lanes that have yet to reach their row must stay zero, as PNG's left border is. */
            for (int i = 0; i < BLOCK * channels; i++)
                residuals[i] =
                    masked(residuals[i], at_most(load(lanes->delay), splat((uint8_t)(x + i / channels))));

        const uint8_t *row_above[3];
        UNROLLED for (int c = 0; c < planes; c++) row_above[c] = plane_row(strip, c, first_row - 1) + x;
        for (int step = 0; step < BLOCK; step++) {
            UNROLLED for (int c = 0; c < planes; c++) {
                Vector residual = residuals[step * channels + c];
                Vector left = masked(last[c], uses_left);
                Vector above = masked(shift_in(last[c], row_above[c] + step), uses_above);
                Vector pixel = add_paeth(residual, left, above, masked(last_above[c], uses_left));
                if (any_average)
                    pixel =
                        choose(load(lanes->averages), add(residual, mean_rounded_down(left, above)), pixel);
                pixels[c][step] = last[c] = pixel;
                last_above[c] = above;
            }
        }
        for (int c = 0; c < planes; c++)
            columns_to_rows(pixels[c], plane_row(strip, c, first_row) + x, strip->stride - 1);
    }
}

KERNEL void unfilter(const uint8_t *filtered, int rows, int width, int channels, const Planes *strip) {
    const ptrdiff_t row_bytes = 1 + (ptrdiff_t)width * channels;
    for (int row = 0; row < rows; row += LANES) {
        const uint8_t *from = filtered + row * row_bytes;
        LaneFilters lanes = read_filters(from, row_bytes, rows - row);
        if (channels == 1) unfilter_lanes(from, width, 1, &lanes, true, strip, row);
        else if (channels == 4) unfilter_lanes(from, width, 4, &lanes, true, strip, row);
        else if (lanes.any_average) unfilter_lanes(from, width, 3, &lanes, true, strip, row);
        else unfilter_lanes(from, width, 3, &lanes, false, strip, row);
    }
}
