/* Decodes seeded random images with the vector and the portable kernels, and fails if they differ.
 * It prints a hash of all results, which must be the same on every processor. It needs no Python and no
 * ISA-L.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "decode.h"
#include "lane_encoder.h"

enum { CASES = 2000, LONGEST = 130, ROWS_BYTES = LONGEST * (1 + 4 * LONGEST), FILE_BYTES = 2 * ROWS_BYTES };

static int random_below(int limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % limit);
}

/* The files here have zeros for their chunks' checksums. */
static uint32_t no_crc(void *function, Bytes data) { return 0; }

static uint8_t *put_number(uint8_t *to, uint32_t number) {
    for (int shift = 24; shift >= 0; shift -= 8) *to++ = (uint8_t)(number >> shift);
    return to;
}

static uint8_t *put_bytes(uint8_t *to, const char *bytes, size_t size) {
    return (uint8_t *)memcpy(to, bytes, size) + size;
}

static size_t write_png(uint8_t *file, int height, int width) {
    const int kind = random_below(3), channels = (int[]){1, 3, 4}[kind];
    const int spread = random_below(2) ? 256 : 5, has_average = random_below(2);
    uint8_t *next = put_bytes(file, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16);
    next = put_number(put_number(next, width), height);
    next = put_bytes(next, (char[9]){8, "\0\2\6"[kind]}, 9);
    static uint8_t rows[ROWS_BYTES], blocks[FILE_BYTES], hints[100];
    uint8_t *end = rows;
    for (int row = 0; row < height; row++) {
        int filter = random_below(5);
        *end++ = (uint8_t)(filter == FILTER_AVERAGE && !has_average ? FILTER_PAETH : filter);
        for (int i = 0; i < width * channels; i++) *end++ = (uint8_t)(random_below(spread) - 2);
    }
    const size_t size = deflate_in_lanes((Bytes){rows, end}, blocks, hints), noted = hints_size(end - rows);
    if (random_below(2))
        next = put_number(put_bytes(put_bytes(put_number(next, noted), "laNE", 4), (char *)hints, noted), 0);
    next = put_bytes(put_bytes(put_number(next, 2 + size + 4), "IDAT\x78\x01", 6), (char *)blocks, size);
    next = put_number(next, adler32_portable((Bytes){rows, end}));
    return (size_t)(put_bytes(next, "\0\0\0\0\0\0\0\0IEND\0\0\0\0", 16) - file);
}

static Target random_target(int height, int width) {
    Target target = {.scaled_height = height, .scaled_width = width};
    if (random_below(2)) {
        target.scaled_height = 1 + random_below(LONGEST);
        target.scaled_width = 1 + random_below(LONGEST);
    }
    target.height = 1 + random_below(target.scaled_height);
    target.width = 1 + random_below(target.scaled_width);
    target.top = random_below(target.scaled_height - target.height + 1);
    target.left = random_below(target.scaled_width - target.width + 1);
    target.flip = random_below(2);
    target.type = (SampleType)random_below(4);
    return target;
}

int main(void) {
    static uint8_t file[FILE_BYTES];
    static uint32_t results[2][3 * LONGEST * LONGEST];
    static Workspace workspaces[2];
    init_conversion_tables();
    workspaces[0].placer.kernels = best_kernels();
    workspaces[1].placer.kernels = &portable_kernels;
    uint64_t hash = 0;

    for (int i = 0; i < CASES; i++) {
        const int height = 1 + random_below(LONGEST), width = 1 + random_below(LONGEST);
        const size_t size = write_png(file, height, width);
        Target target = random_target(height, width);
        bool decoded = true;
        for (int k = 0; k < 2; k++) {
            workspaces[k].placer.pass_order = (PassOrder)(i % 3);
            workspaces[k].placer.resample = (Resample)(i / 3 % RESAMPLE_COUNT);
            target.samples = (uint8_t *)results[k];
            /* Every fourth time, the file's bytes serve as pixels that Pillow has decoded. */
            decoded &= i % 4 ? decode_png(&workspaces[k], (Crc32){no_crc}, file, size, 1e6, &target, true)
                             : place_pixels(&workspaces[k], file, height, width, &target);
        }
        if (!decoded || memcmp(results[0], results[1], sizeof *results)) {
            fprintf(stderr, "case %d: the %s kernels %s\n", i, best_kernels()->name,
                    decoded ? "differ" : "declined");
            return EXIT_FAILURE;
        }
        for (int word = 0; word < 3 * LONGEST * LONGEST; word++)
            hash = hash * 1099511628211u + results[0][word];
    }
    printf("%s %016llx\n", best_kernels()->name, (unsigned long long)hash);
    return EXIT_SUCCESS;
}
