#include "placer.h"

#include <string.h>

/* The horizontal pass works on a transposed strip, in which a column holds all three channels. */
enum { COLUMN_BYTES = 3 * STRIP_ROWS };
/* A larger image would wait outside the cache, which costs as much as deferring it saves. */
enum { MOST_DEFERRED_BYTES = 1 << 20 };

static Planes shifted(const Planes *planes, int rows, int columns) {
    Planes moved = *planes;
    for (int c = 0; c < 3; c++) moved.plane[c] = plane_row(planes, c, rows) + columns;
    return moved;
}

static bool is_vertical_first(PassOrder order, int height, int width, const Target *target) {
    int rows_lost = height - target->scaled_height, columns_lost = width - target->scaled_width;
    if (rows_lost <= 0) return false;
    return order == PILLOW_13 ? rows_lost > 2 * columns_lost : order == PILLOW_12_2 && height > 100 * width;
}

static bool begin_resize(Placer *placer, int source_height, int source_width) {
    const Target *target = &placer->target;
    Filter *horizontal = &placer->horizontal, *vertical = &placer->vertical;
    const Axis across = {source_width, target->scaled_width, target->left, target->width, placer->resample};
    const Axis down = {source_height, target->scaled_height, target->top, target->height, placer->resample};
    if (!filter_prepare(horizontal, across) || !filter_prepare(vertical, down)) return false;
    placer->first_row = vertical->first;
    placer->end_row = vertical->end;
    placer->vertical_first = is_vertical_first(placer->pass_order, source_height, source_width, target);

    int used_width = horizontal->end - horizontal->first;
    int width_between = placer->vertical_first ? used_width : target->width;
    /* Strips are written whole, so up to one hangs over each end. The weightless tap needs one more line. */
    int height_between = vertical->end - vertical->first + 2 * STRIP_ROWS;
    return buffer_reserve_planes(&placer->between_passes_memory, height_between, width_between,
                                 &placer->between_passes) &&
           buffer_reserve_planes(&placer->blended_memory, STRIP_ROWS, max_int(width_between, target->width),
                                 &placer->blended) &&
           buffer_reserve(&placer->columns, (uint64_t)(round_up(used_width, 32) + 1) * COLUMN_BYTES) &&
           buffer_reserve(&placer->blended_columns, (uint64_t)round_up(target->width, 32) * COLUMN_BYTES);
}

static size_t plane_samples(const Target *target) { return (size_t)target->height * target->width; }

/* Whether the target is float32 in rows of whole cache lines, and the kernels stream those. */
static bool streams_lines(const Placer *placer) {
    const Target *target = &placer->target;
    return placer->kernels->stream_pixels && target->type == FLOAT32 && target->width % LINE_FLOATS == 0 &&
           (uintptr_t)target->samples % CACHE_LINE == 0;
}

bool placer_begin(Placer *placer, int source_height, int source_width, const Target *target, bool may_defer) {
    placer_flush(placer);
    placer->target = *target;
    placer->first_row = target->top;
    placer->end_row = target->top + target->height;
    placer->resizes = source_height != target->scaled_height || source_width != target->scaled_width;
    placer->defers = may_defer && streams_lines(placer) && plane_samples(target) <= MOST_DEFERRED_BYTES / 3 &&
                     buffer_reserve(&placer->deferred, 3 * plane_samples(target));
    return buffer_reserve(&placer->mirrored, target->width + ROW_MARGIN) &&
           (!placer->resizes || begin_resize(placer, source_height, source_width));
}

static void write_rows(Placer *placer, const Planes *from, int top, int rows) {
    const Target *target = &placer->target;
    const size_t row_bytes = target->width * (placer->defers ? 1 : sample_bytes(target->type));
    uint8_t *const samples = placer->defers ? placer->deferred.data : target->samples;
    for (int c = 0; c < 3; c++) {
        uint8_t *to = samples + ((size_t)c * target->height + top) * row_bytes;
        for (int row = 0; row < rows; row++, to += row_bytes) {
            const uint8_t *line = plane_row(from, c, row);
            if (target->flip) {
                placer->kernels->mirror(line, placer->mirrored.data, target->width);
                line = placer->mirrored.data;
            }
            if (placer->defers) memcpy(to, line, row_bytes);
            else placer->kernels->convert(line, to, target->width, target->type);
        }
    }
}

/* `from` starts at the first column that has any weight. It may be the same strip as `to`. */
static void resize_horizontally(Placer *placer, const Planes *from, const Planes *to) {
    const Kernels *kernels = placer->kernels;
    const Filter *filter = &placer->horizontal;
    const int used_width = round_up(filter->end - filter->first, 32), width = placer->target.width;
    uint8_t *columns = placer->columns.data, *blended = placer->blended_columns.data;
    for (int c = 0; c < 3; c++)
        kernels->transpose(from->plane[c], from->stride, columns + c * STRIP_ROWS, COLUMN_BYTES, STRIP_ROWS,
                           used_width);
    for (int x = 0; x < width; x++) {
        const Taps *taps = &filter->taps[x];
        kernels->blend(columns + (taps->first - filter->first) * COLUMN_BYTES, COLUMN_BYTES, taps->weights,
                       taps->pairs, blended + x * COLUMN_BYTES, COLUMN_BYTES);
    }
    for (int c = 0; c < 3; c++)
        kernels->transpose(blended + c * STRIP_ROWS, COLUMN_BYTES, to->plane[c], to->stride,
                           round_up(width, 32), STRIP_ROWS);
}

/* The planes between the passes, from the place of the source's row `row` on. */
static Planes between_passes_at(const Placer *placer, int row) {
    return shifted(&placer->between_passes, STRIP_ROWS + row - placer->first_row, 0);
}

static void resize_vertically(Placer *placer, int top, int rows, int width) {
    for (int c = 0; c < 3; c++) {
        for (int row = 0; row < rows; row++) {
            const Taps *taps = &placer->vertical.taps[top + row];
            Planes from = between_passes_at(placer, taps->first);
            placer->kernels->blend(from.plane[c], from.stride, taps->weights, taps->pairs,
                                   plane_row(&placer->blended, c, row), round_up(width, 32));
        }
    }
}

void placer_add(Placer *placer, const Planes *strip, int top, int rows) {
    int first = max_int(top, placer->first_row), end = min_int(top + rows, placer->end_row);
    if (first >= end) return;
    if (!placer->resizes) {
        Planes window = shifted(strip, first - top, placer->target.left);
        write_rows(placer, &window, first - placer->first_row, end - first);
        return;
    }
    const Filter *horizontal = &placer->horizontal;
    Planes from = shifted(strip, 0, horizontal->first), to = between_passes_at(placer, top);
    if (!placer->vertical_first) {
        resize_horizontally(placer, &from, &to);
        return;
    }
    for (int c = 0; c < 3; c++)
        for (int row = 0; row < rows; row++)
            memcpy(plane_row(&to, c, row), plane_row(&from, c, row), horizontal->end - horizontal->first);
}

void placer_add_pixels(Placer *placer, const Planes *strip, const uint8_t *pixels, size_t stride, int width,
                       int first, int end) {
    const Target *target = &placer->target;
    int top = max_int(first, placer->first_row);
    end = min_int(end, placer->end_row);
    if (!placer->resizes && !placer->defers && !target->flip && streams_lines(placer)) {
        for (; top < end; top++)
            placer->kernels->stream_pixels(
                pixels + (top - first) * stride + 4 * target->left, target->width,
                (float *)target->samples + (size_t)(top - target->top) * target->width,
                plane_samples(target));
        return;
    }
    for (; top < end; top += STRIP_ROWS) {
        int rows = min_int(STRIP_ROWS, end - top);
        for (int row = 0; row < rows; row++)
            placer->kernels->split(pixels + (top - first + row) * stride, width, strip, row);
        placer_add(placer, strip, top, rows);
    }
}

void placer_finish(Placer *placer) {
    const Target *target = &placer->target;
    for (int top = 0; placer->resizes && top < target->height; top += STRIP_ROWS) {
        int rows = min_int(STRIP_ROWS, target->height - top);
        if (placer->vertical_first) {
            resize_vertically(placer, top, rows, placer->horizontal.end - placer->horizontal.first);
            resize_horizontally(placer, &placer->blended, &placer->blended);
        } else {
            resize_vertically(placer, top, rows, target->width);
        }
        write_rows(placer, &placer->blended, top, rows);
    }
    const uint8_t *deferred = placer->deferred.data;
    if (placer->defers)
        placer->backlog = (Backlog){deferred, deferred + 3 * plane_samples(target), (float *)target->samples};
    else placer->kernels->publish();
}

void placer_flush(Placer *placer) {
    const Backlog *backlog = &placer->backlog;
    if (!backlog->to) return;
    placer->kernels->convert(backlog->next, backlog->to, (size_t)(backlog->end - backlog->next), FLOAT32);
    placer->kernels->publish();
    placer->backlog = (Backlog){0};
}

/* `deferred` stays, since it is never large, and the backlog may lie in it. */
void placer_trim(Placer *placer) {
    Buffer *buffers[] = {&placer->horizontal.memory, &placer->vertical.memory, &placer->between_passes_memory,
                         &placer->blended_memory,    &placer->columns,         &placer->blended_columns,
                         &placer->mirrored};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) buffer_trim(buffers[i]);
}
