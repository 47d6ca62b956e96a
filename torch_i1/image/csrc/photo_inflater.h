/* An inflater for the streams in PNGs of photographs, which are nearly all literals of about five bits. */
#ifndef I1_PHOTO_INFLATER_H
#define I1_PHOTO_INFLATER_H

#include "scratch.h"

/* It may read this far past its input, and write this far past its output. So no loop needs a careful tail.
 */
enum { INFLATE_INPUT_MARGIN = 16, INFLATE_OUTPUT_MARGIN = 16 };

/* True only if the raw deflate stream ends in its last byte, and inflates to exactly `size` bytes. It
   declines the few valid streams that have an incomplete code, and all streams on a processor other than
   x86-64 with BMI2. */
bool inflate_photo(Buffer *tables, const uint8_t *stream, size_t stream_size, uint8_t *to, size_t size);

#endif
