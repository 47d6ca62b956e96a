/* Deflate blocks of literals alone, which are decoded from several places at once.
 *
 * In one stream each lookup waits for the one before, and most of the processor is idle. So the encoder cuts
 * each block into lanes of equally many literals, and notes where they start. The stream is ordinary deflate,
 * and the notes are only hints: a lane counts only if the one before it ends on just that bit.
 *
 * The hints are a byte that holds LANES_VERSION, and LANE_COUNT big-endian 32-bit numbers for each block: the
 * literals in a lane, and the bits of each lane but the last. A PNG has them in the private chunk
 * LANES_CHUNK.
 */
#ifndef I1_LANES_H
#define I1_LANES_H

#include "bytes.h"
#include "literal_table.h"

#define LANES_CHUNK "laNE"
enum { LANES_VERSION = 1, LANE_COUNT = 5, HINT_BYTES = 4 * LANE_COUNT };

#ifdef HAVE_AVX2
/* Decodes the lanes of the block whose first symbol is at bit `*position` of `stream`, and moves that and
   `*to` on past them. False, with neither moved, unless `hint` is right and `code` is one that the encoder
   could have made. It writes nothing from `end` on, and reads at most 8 bytes past the stream. */
KERNEL bool decode_lanes(const Code *code, const LiteralTable *table, const uint8_t *hint, Bytes stream,
                         uint64_t *position, uint8_t **to, const uint8_t *end);
#endif

#endif
