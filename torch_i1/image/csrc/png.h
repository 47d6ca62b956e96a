/* Reads the chunks of a PNG. It accepts only files about which there is no doubt. */
#ifndef I1_PNG_H
#define I1_PNG_H

#include "inflater.h"

typedef struct {
    int height, width, channels;
    /* The zlib stream: inside the file if it is one chunk, else in the `joined` buffer. Either has 16 more
       bytes after it, which in the file are its chunk's CRC and the IEND chunk. */
    Bytes stream;
    Bytes hints; /* Those of lanes.h, or empty. */
} Png;

/* True for a complete, non-interlaced, 8-bit RGB, RGBA or grey PNG whose checksums all match. */
bool png_read(const uint8_t *data, size_t size, double max_pixels, const Inflater *inflater, Buffer *joined,
              Png *png);

#endif
