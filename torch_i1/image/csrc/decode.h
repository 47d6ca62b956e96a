/* One image, from its bytes to its place in the batch. Nothing here needs the GIL. */
#ifndef I1_DECODE_H
#define I1_DECODE_H

#include "crc32.h"
#include "libjpeg.h"
#include "placer.h"

/* All that one thread needs. Start from zeros, and set the placer's kernels, pass order and resample. */
typedef struct {
    Placer placer;
    Buffer joined, tables, filtered, decompressed, strip;
} Workspace;

/* All return false, with the target untouched, for an image that they leave to Pillow. */

/* Unless it `is_last`, the target may be written only by the next image or by `placer_flush`. */
bool decode_png(Workspace *workspace, Crc32 crc32, const uint8_t *data, size_t size, double max_pixels,
                const Target *target, bool is_last);
/* With `scaled`, the library may shrink the image as it decodes it. */
bool decode_jpeg(Workspace *workspace, const Libjpeg *library, const uint8_t *data, size_t size, bool scaled,
                 double max_pixels, const Target *target);
/* `pixels` are four bytes each, as Pillow keeps RGB. Neither side is over MAX_SIDE. */
bool place_pixels(Workspace *workspace, const uint8_t *pixels, int height, int width, const Target *target);

void workspace_trim(Workspace *workspace);

#endif
