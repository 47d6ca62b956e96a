/* The checksum of a zlib stream. With AVX2 it has three times the speed of ISA-L's. */
#ifndef I1_ADLER32_H
#define I1_ADLER32_H

#include "bytes.h"

typedef uint32_t Adler32(Bytes data);

Adler32 adler32_portable, adler32_avx2;

#endif
