/* Writing protobuf's wire format. */
#pragma once

#include <stdint.h>
#include <string.h>

/* The tags of length-delimited fields. */
enum { FIELD_1 = 0x0A, FIELD_2 = 0x12, FIELD_3 = 0x1A };

/* A message starts with its length, so everything is written twice: first to nowhere, which measures it. */
typedef struct {
    uint8_t *start; /* NULL while measuring. */
    size_t size;
} Output;

static inline void put(Output *out, const void *data, size_t size) {
    if (out->start) memcpy(out->start + out->size, data, size);
    out->size += size;
}

static inline void put_varint(Output *out, uint64_t value) {
    do {
        const uint8_t byte = (value & 0x7F) | (value > 0x7F ? 0x80 : 0);
        put(out, &byte, 1);
    } while (value >>= 7);
}

static inline void put_head(Output *out, uint8_t tag, size_t length) {
    put(out, &tag, 1);
    put_varint(out, length);
}

static inline void put_field(Output *out, uint8_t tag, const void *data, size_t size) {
    put_head(out, tag, size);
    put(out, data, size);
}
