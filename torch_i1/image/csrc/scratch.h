/* Memory that is reused from one image to the next, because page faults on fresh memory are dear. */
#ifndef I1_SCRATCH_H
#define I1_SCRATCH_H

#include "planes.h"

typedef struct {
    void *data;
    size_t capacity;
} Buffer;

/* At least `size` bytes on a cache line's edge, or NULL. Growing does not keep the contents. */
void *buffer_reserve(Buffer *buffer, uint64_t size);
bool buffer_reserve_planes(Buffer *buffer, int height, int width, Planes *planes);
/* Frees a buffer that an unusually large image has grown. */
void buffer_trim(Buffer *buffer);

#endif
