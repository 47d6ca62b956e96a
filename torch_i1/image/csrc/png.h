/* Reads the chunks of a PNG. It accepts only files about which there is no doubt. */
#ifndef I1_PNG_H
#define I1_PNG_H

#include "crc32.h"
#include "scratch.h"

typedef struct {
    int height, width, channels;
    /* The raw deflate stream: inside the file if it is one chunk, else in the `joined` buffer. Either has
       inflater.h's margin after it. */
    Bytes stream;
    uint32_t adler32;
    Bytes hints; /* Those of lanes.h, or empty. */
} Png;

/* True for a complete, non-interlaced, 8-bit RGB, RGBA or grey PNG whose CRCs all match. */
bool png_read(const uint8_t *data, size_t size, double max_pixels, Crc32 crc32, Buffer *joined, Png *png);

#endif
