/* Deflates with Huffman codes alone, in the lanes that lanes.h describes. */
#ifndef I1_LANE_ENCODER_H
#define I1_LANE_ENCODER_H

#include "bytes.h"

/* The room that the blocks of so many bytes need at most, and that their hints take. */
size_t deflated_bound(size_t size);
size_t hints_size(size_t size);
/* `data` must not be empty. Returns the size of the blocks. */
size_t deflate_in_lanes(Bytes data, uint8_t *blocks, uint8_t *hints);

#endif
