#include "decode.h"

#include <string.h>

#include "png.h"

static const uint8_t *inflate_rows(Workspace *workspace, const Inflater *inflater, const Png *png) {
    const uint64_t row_bytes = 1 + (uint64_t)png->width * png->channels, size = png->height * row_bytes;
    if (size > INT32_MAX) return NULL;
    uint8_t *rows =
        buffer_reserve(&workspace->filtered, round_up(png->height, STRIP_ROWS) * row_bytes + 4 * ROW_MARGIN);
    if (!rows || !inflater->inflate(inflater, &workspace->inflate_state, png->stream, png->stream_size, rows,
                                    (size_t)size))
        return NULL;
    for (uint64_t offset = 0; offset < size; offset += row_bytes)
        if (rows[offset] > FILTER_PAETH) return NULL;
    return rows;
}

bool decode_png(Workspace *workspace, const Inflater *inflater, const uint8_t *data, size_t size,
                double max_pixels, const Target *target) {
    Placer *placer = &workspace->placer;
    Png png;
    Planes strip;
    if (!png_read(data, size, max_pixels, inflater, &workspace->joined, &png)) return false;
    const uint8_t *filtered = inflate_rows(workspace, inflater, &png);
    if (!filtered || !buffer_reserve_planes(&workspace->strip, STRIP_ROWS, png.width, &strip) ||
        !placer_begin(placer, png.height, png.width, target))
        return false;

    if (png.channels == 1) strip.plane[1] = strip.plane[2] = strip.plane[0];
    const size_t row_bytes = 1 + (size_t)png.width * png.channels;
    for (int top = 0; top < placer->end_row; top += STRIP_ROWS) {
        for (int c = 0; c < 3; c++) {
            if (top == 0) memset(plane_row(&strip, c, -1), 0, png.width);
            else memcpy(plane_row(&strip, c, -1), plane_row(&strip, c, STRIP_ROWS - 1), png.width);
        }
        int rows = min_int(STRIP_ROWS, placer->end_row - top);
        placer->kernels->unfilter(filtered + top * row_bytes, rows, png.width, png.channels, &strip);
        placer_add(placer, &strip, top, rows);
    }
    placer_finish(placer);
    return true;
}

bool place_pixels(Workspace *workspace, const uint8_t *pixels, int height, int width, const Target *target) {
    Placer *placer = &workspace->placer;
    Planes strip;
    if (!buffer_reserve_planes(&workspace->strip, STRIP_ROWS, width, &strip) ||
        !placer_begin(placer, height, width, target))
        return false;

    for (int top = placer->first_row; top < placer->end_row; top += STRIP_ROWS) {
        int rows = min_int(STRIP_ROWS, placer->end_row - top);
        for (int row = 0; row < rows; row++)
            placer->kernels->split(pixels + (size_t)(top + row) * width * 4, width, &strip, row);
        placer_add(placer, &strip, top, rows);
    }
    placer_finish(placer);
    return true;
}

void workspace_trim(Workspace *workspace) {
    placer_trim(&workspace->placer);
    buffer_trim(&workspace->joined);
    buffer_trim(&workspace->filtered);
    buffer_trim(&workspace->strip);
}
