/* CRC-32C through ISA-L, whose address comes from torch_i1.base.isal. */
#pragma once

#include <stdint.h>

/* ISA-L's crc32_iscsi, which leaves inverting the bits to its caller. */
typedef uint32_t (*Crc32c)(const uint8_t *data, int size, uint32_t initial);

static inline uint32_t checksum_of(Crc32c crc32c, const uint8_t *data, int size) {
    return ~crc32c(data, size, 0xFFFFFFFF);
}
