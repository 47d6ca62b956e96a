#include "decode.h"

#include <string.h>

#include "png.h"

enum { VECTOR_BYTES = 32 };

static bool begin_placing(Workspace *workspace, int height, int width, const Target *target, bool may_defer,
                          Planes *strip) {
    return buffer_reserve_planes(&workspace->strip, STRIP_ROWS, width, strip) &&
           placer_begin(&workspace->placer, height, width, target, may_defer);
}

static const uint8_t *inflate_rows(Workspace *workspace, const Png *png) {
    const Kernels *kernels = workspace->placer.kernels;
    const uint64_t row_bytes = 1 + (uint64_t)png->width * png->channels, size = png->height * row_bytes;
    if (size > INT32_MAX) return NULL;
    uint8_t *rows =
        buffer_reserve(&workspace->filtered, round_up(png->height, STRIP_ROWS) * row_bytes + 4 * ROW_MARGIN);
    Bytes hints = png->hints;
    if (!rows ||
        !kernels->inflate(&workspace->tables, png->stream, &hints, rows, (size_t)size,
                          &workspace->placer.backlog) ||
        kernels->adler32((Bytes){rows, rows + size}) != png->adler32)
        return NULL;
    for (uint64_t offset = 0; offset < size; offset += row_bytes)
        if (rows[offset] > FILTER_PAETH) return NULL;
    return rows;
}

bool decode_png(Workspace *workspace, Crc32 crc32, const uint8_t *data, size_t size, double max_pixels,
                const Target *target, bool is_last) {
    Placer *placer = &workspace->placer;
    Png png;
    Planes strip;
    if (!png_read(data, size, max_pixels, crc32, &workspace->joined, &png)) return false;
    const uint8_t *filtered = inflate_rows(workspace, &png);
    /* The next image is likely of the same kind, and lanes leave no time to spare for a backlog. */
    const bool may_defer = !is_last && !size_of(png.hints);
    if (!filtered || !begin_placing(workspace, png.height, png.width, target, may_defer, &strip))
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

/* The most that leaves the image as large as the window, as in Pillow's `draft`. */
static int most_shrink(const Jpeg *jpeg, const Target *target) {
    const int times = min_int(jpeg->height / target->height, jpeg->width / target->width);
    return times >= 8 ? 8 : times >= 4 ? 4 : times >= 2 ? 2 : 1;
}

bool decode_jpeg(Workspace *workspace, const Libjpeg *library, const uint8_t *data, size_t size, bool scaled,
                 double max_pixels, const Target *target) {
    Placer *placer = &workspace->placer;
    Jpeg jpeg;
    Planes strip;
    if (!jpeg_read(data, size, max_pixels, &jpeg)) return false;
    const int shrink = scaled ? most_shrink(&jpeg, target) : 1;
    jpeg = (Jpeg){.height = divide_up(jpeg.height, shrink), .width = divide_up(jpeg.width, shrink)};
    if (!begin_placing(workspace, jpeg.height, jpeg.width, target, false, &strip)) return false;
    /* Damage may show only in the last row, and the target must then be untouched. A resize writes nothing
       before it finishes, so it can take a strip at a time, which stays in the cache. */
    const int held_rows = placer->resizes ? STRIP_ROWS : jpeg.height;
    /* libjpeg-turbo writes a row that starts on a vector's edge past the cache, and reading that back from
       memory would add a tenth to the time. So every row starts a pixel later. */
    const size_t stride = (size_t)round_up(4 * (jpeg.width + 1), VECTOR_BYTES);
    uint8_t *pixels = buffer_reserve(&workspace->decompressed, (uint64_t)held_rows * stride);
    if (!pixels) return false;
    pixels += 4;

    Decompressor decompressor;
    bool sound = decompressor_start(&decompressor, library, data, size, shrink, &jpeg);
    for (int top = 0; sound && top < jpeg.height; top += held_rows) {
        const int rows = min_int(held_rows, jpeg.height - top);
        sound = decompressor_read(&decompressor, pixels, stride, rows);
        if (sound) placer_add_pixels(placer, &strip, pixels, stride, jpeg.width, top, top + rows);
    }
    decompressor_end(&decompressor);
    if (sound) placer_finish(placer);
    return sound;
}

bool place_pixels(Workspace *workspace, const uint8_t *pixels, int height, int width, const Target *target) {
    Planes strip;
    if (!begin_placing(workspace, height, width, target, false, &strip)) return false;
    placer_add_pixels(&workspace->placer, &strip, pixels, (size_t)width * 4, width, 0, height);
    placer_finish(&workspace->placer);
    return true;
}

void workspace_trim(Workspace *workspace) {
    placer_trim(&workspace->placer);
    buffer_trim(&workspace->joined);
    buffer_trim(&workspace->filtered);
    buffer_trim(&workspace->decompressed);
    buffer_trim(&workspace->strip);
}
