/* An inflater for the streams in PNGs of photographs, which are nearly all literals of about five bits. */
#ifndef I1_INFLATER_H
#define I1_INFLATER_H

#include "backlog.h"
#include "bytes.h"
#include "scratch.h"

/* The caller must own this many bytes after each buffer, so that no loop needs a careful tail.
 *
 *   Input    refill() reads at most 16 bytes past the end. In a PNG at least 20 follow the deflate stream:
 *            its Adler-32 (4), its chunk's CRC (4) and the IEND chunk (12). The buffer in which png.c joins
 *            several chunks is as long as the rest of the file, so it has that room too.
 *   Output   Literals write at most 13 bytes past the end (see inflate_block), and a match touches at most
 *            15 (see copy_match). decode.c leaves 4 * ROW_MARGIN.
 */
enum { INFLATE_INPUT_MARGIN = 16, INFLATE_OUTPUT_MARGIN = 16 };

/* True only if the raw deflate stream ends in its last byte, and inflates to exactly `size` bytes. Of valid
   streams it declines only those with a block whose one code is that of its end. The `hints` are those of
   lanes.h. They may be empty or wrong, which changes only the speed. Their start is moved past those that
   were followed. Meanwhile it may write any part of the `backlog`. */
typedef bool Inflater(Buffer *tables, Bytes stream, Bytes *hints, uint8_t *to, size_t size, Backlog *backlog);

Inflater inflate_portable, inflate_avx2;

#endif
