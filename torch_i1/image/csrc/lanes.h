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

#define LANES_CHUNK "laNE"
enum { LANES_VERSION = 1, LANE_COUNT = 5, HINT_BYTES = 4 * LANE_COUNT };

#endif
