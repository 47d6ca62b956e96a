#include "png.h"

#include <string.h>

#include "lanes.h"

enum { SIGNATURE_BYTES = 8, CHUNK_OVERHEAD = 12, ZLIB_HEADER_BYTES = 2, ADLER_BYTES = 4 };

typedef struct {
    const uint8_t *type, *body;
    size_t size;
} Chunk;

typedef struct {
    const uint8_t *next, *end;
    Crc32 crc32;
} ChunkReader;

static bool is_type(const Chunk *chunk, const char *type) { return memcmp(chunk->type, type, 4) == 0; }

static bool read_chunk(ChunkReader *reader, Chunk *chunk) {
    size_t left = (size_t)(reader->end - reader->next);
    if (left < CHUNK_OVERHEAD) return false;
    *chunk = (Chunk){reader->next + 4, reader->next + 8, read_big_endian(reader->next)};
    if (chunk->size > left - CHUNK_OVERHEAD) return false;
    reader->next += chunk->size + CHUNK_OVERHEAD;
    return reader->crc32.call(reader->crc32.function, (Bytes){chunk->type, chunk->body + chunk->size}) ==
           read_big_endian(chunk->body + chunk->size);
}

static bool read_header(const Chunk *chunk, double max_pixels, Png *png) {
    if (!is_type(chunk, "IHDR") || chunk->size != 13) return false;
    const uint8_t *body = chunk->body;
    uint32_t width = read_big_endian(body), height = read_big_endian(body + 4);
    int depth = body[8], colour = body[9], compression = body[10], filtering = body[11], interlace = body[12];
    if (!width || !height || width > MAX_SIDE || height > MAX_SIDE || (double)width * height > max_pixels)
        return false;
    *png = (Png){.height = (int)height, .width = (int)width};
    png->channels = colour == 0 ? 1 : colour == 2 ? 3 : colour == 6 ? 4 : 0;
    return png->channels && depth == 8 && !compression && !filtering && !interlace;
}

/* Whether a chunk neither changes the pixels nor makes Pillow refuse the file. */
static bool is_harmless(const Chunk *chunk, const Png *png) {
    if (is_type(chunk, "gAMA")) return chunk->size == 4;
    if (is_type(chunk, "cHRM")) return chunk->size == 32;
    if (is_type(chunk, "sRGB")) return chunk->size == 1;
    if (is_type(chunk, "pHYs")) return chunk->size == 9;
    if (is_type(chunk, "tRNS")) return chunk->size == 2 * (size_t)png->channels;
    if (is_type(chunk, "acTL") || is_type(chunk, "fcTL") || is_type(chunk, "fdAT")) return false;
    for (int i = 0; i < 4; i++)
        if ((chunk->type[i] | 0x20) < 'a' || (chunk->type[i] | 0x20) > 'z') return false;
    return chunk->type[0] >= 'a'; /* A capital marks a chunk that a decoder must understand. */
}

/* Reads on until `chunk` is of that type. */
static bool skip_to(const char *type, ChunkReader *reader, Png *png, Chunk *chunk) {
    while (!is_type(chunk, type)) {
        if (is_type(chunk, LANES_CHUNK)) png->hints = (Bytes){chunk->body, chunk->body + chunk->size};
        if (!is_harmless(chunk, png) || !read_chunk(reader, chunk)) return false;
    }
    return true;
}

/* Takes the run of IDAT chunks that starts with `chunk`, and leaves the one after them there. */
static bool read_stream(ChunkReader *reader, Chunk *chunk, Buffer *joined, Png *png) {
    const uint8_t *start = chunk->body;
    size_t size = chunk->size;
    uint8_t *copy = NULL;
    while (read_chunk(reader, chunk)) {
        png->stream = (Bytes){start, start + size};
        if (!is_type(chunk, "IDAT")) return true;
        if (!copy) {
            if (!(copy = buffer_reserve(joined, (uint64_t)(reader->end - start)))) return false;
            start = memcpy(copy, start, size);
        }
        memcpy(copy + size, chunk->body, chunk->size);
        size += chunk->size;
    }
    return false;
}

/* Deflate, a window of at most 32 KiB, no preset dictionary, and the header's own check. */
static bool is_zlib_header(const uint8_t *header) {
    return (header[0] & 0x8F) == 0x08 && !(header[1] & 0x20) && (header[0] * 256 + header[1]) % 31 == 0;
}

/* Takes zlib's header and checksum off the stream. */
static bool unwrap_stream(Png *png) {
    if (size_of(png->stream) < ZLIB_HEADER_BYTES + ADLER_BYTES || !is_zlib_header(png->stream.start))
        return false;
    png->stream = (Bytes){png->stream.start + ZLIB_HEADER_BYTES, png->stream.end - ADLER_BYTES};
    png->adler32 = read_big_endian(png->stream.end);
    return true;
}

bool png_read(const uint8_t *data, size_t size, double max_pixels, Crc32 crc32, Buffer *joined, Png *png) {
    if (size < SIGNATURE_BYTES || size > INT32_MAX || memcmp(data, "\x89PNG\r\n\x1a\n", SIGNATURE_BYTES))
        return false;
    ChunkReader reader = {data + SIGNATURE_BYTES, data + size, crc32};
    Chunk chunk;
    return read_chunk(&reader, &chunk) && read_header(&chunk, max_pixels, png) &&
           read_chunk(&reader, &chunk) && skip_to("IDAT", &reader, png, &chunk) &&
           read_stream(&reader, &chunk, joined, png) && skip_to("IEND", &reader, png, &chunk) &&
           unwrap_stream(png);
}
