/* The checksum of a PNG's chunks, which the `isal` wheel provides. */
#ifndef I1_CRC32_H
#define I1_CRC32_H

#include "bytes.h"

typedef struct {
    uint32_t (*call)(void *function, Bytes data);
    void *function;
} Crc32;

/* ISA-L's crc32_gzip_refl, which needs no GIL. */
Crc32 crc32_at(void *address);
/* A borrowed Python function of bytes, for wheels that export no C symbols. An exception from it fails the
   image, and stays set on the thread for the caller to raise. */
Crc32 crc32_from_python(void *function);

#endif
