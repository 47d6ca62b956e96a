/* Adler-32 at three times the speed of ISA-L's, for the processors that run photo_inflater.h. */
#ifndef I1_ADLER32_H
#define I1_ADLER32_H

#include "bytes.h"

uint32_t adler32_avx2(Bytes data);

#endif
