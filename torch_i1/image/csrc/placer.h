/* Takes an image strip by strip, and writes its resized, cropped, mirrored and converted window. */
#ifndef I1_PLACER_H
#define I1_PLACER_H

#include "filter.h"

/* A window that lies inside the scaled image, and the contiguous (3, height, width) array that it fills. */
typedef struct {
    int scaled_height, scaled_width, top, left;
    bool flip;
    int height, width;
    SampleType type;
    uint8_t *samples;
} Target;

/* A resize rounds after each of its two passes, so their order shows. Pillow has changed it twice. */
typedef enum { PILLOW_11, PILLOW_12_2, PILLOW_13 } PassOrder;

typedef struct {
    const Kernels *kernels;
    PassOrder pass_order;
    Resample resample;
    Target target;
    /* The source rows that the window depends on. */
    int first_row, end_row;
    bool resizes, vertical_first, defers;
    Filter horizontal, vertical;
    Planes between_passes, blended;
    Buffer between_passes_memory, blended_memory, columns, blended_columns, mirrored, deferred;
    /* What is left to write of the last image. */
    Backlog backlog;
} Placer;

/* False if memory runs out. With `may_defer`, the image may be left in the backlog. */
bool placer_begin(Placer *placer, int source_height, int source_width, const Target *target, bool may_defer);
/* `strip` has room for STRIP_ROWS rows, and holds `rows` of the source, from row `top` on. */
void placer_add(Placer *placer, const Planes *strip, int top, int rows);
/* `pixels` hold the source's rows from `first` to `end`, at four bytes each. `strip` is scratch for them. */
void placer_add_pixels(Placer *placer, const Planes *strip, const uint8_t *pixels, size_t stride, int width,
                       int first, int end);
void placer_finish(Placer *placer);
/* Writes the backlog. The next `placer_begin` does so too. */
void placer_flush(Placer *placer);
void placer_trim(Placer *placer);

#endif
