#include "lane_encoder.h"

#include <stdlib.h>
#include <string.h>

#include "huffman.h"
#include "lanes.h"

/* Smaller blocks follow the picture more closely, but each needs its table sent and built. */
enum { MOST_BLOCK_BYTES = 72 << 10, BYTE_SYMBOLS = END_OF_BLOCK + 1 };
/* No distance is used. Some decoders want a complete code for them all the same, so it has two of one bit. */
enum { SENT_DISTANCES = 2, SENT_LENGTHS = BYTE_SYMBOLS + SENT_DISTANCES };
/* A header's counts, its code for the lengths, the lengths, and the end of the block. */
enum { MOST_OVERHEAD_BYTES = (17 + 3 * LENGTH_SYMBOLS + 7 * SENT_LENGTHS + LITERAL_TABLE_BITS) / 8 + 1 };

typedef struct {
    uint8_t *next;
    uint64_t bits;
    unsigned count;
} BitOutput;

/* At most 56 bits may be added between two flushes. */
static inline void add_bits(BitOutput *out, uint32_t bits, unsigned count) {
    out->bits |= (uint64_t)bits << out->count;
    out->count += count;
}

/* Writes 8 bytes, and keeps the whole ones. */
static inline void flush(BitOutput *out) {
    uint8_t *const to = out->next;
    const uint64_t bits = out->bits;
    for (int i = 0; i < 8; i++) to[i] = (uint8_t)(bits >> 8 * i);
    *out = (BitOutput){to + out->count / 8, bits >> out->count / 8 * 8, out->count % 8};
}

static void put_bits(BitOutput *out, uint32_t bits, unsigned count) {
    add_bits(out, bits, count);
    flush(out);
}

typedef struct {
    uint8_t lengths[SENT_LENGTHS];
    uint16_t bits[BYTE_SYMBOLS];
} Codebook;

typedef struct {
    uint32_t count, symbol;
} Leaf;

static int by_count(const void *first, const void *second) {
    const Leaf *a = first, *b = second;
    return a->count != b->count ? (a->count < b->count ? -1 : 1) : (int)a->symbol - (int)b->symbol;
}

/* The best code of at most `most_bits`, by package-merge (Larmore and Hirschberg, 1990). Each level sorts the
 * leaves together with the pairs of the level before. The cheapest 2n - 2 items of the last are taken, and a
 * pair takes its two items in turn. A symbol's length is how often its leaf was taken. Two symbols or more
 * must occur.
 */
static void choose_lengths(const uint32_t *counts, int symbols, int most_bits, uint8_t *lengths) {
    Leaf leaves[BYTE_SYMBOLS];
    int leaf_count = 0, item_count = 0;
    for (int symbol = 0; symbol < symbols; symbol++)
        if (counts[symbol]) leaves[leaf_count++] = (Leaf){counts[symbol], (uint32_t)symbol};
    qsort(leaves, (size_t)leaf_count, sizeof *leaves, by_count);

    uint32_t items[2 * BYTE_SYMBOLS], pairs[BYTE_SYMBOLS];
    bool is_leaf[LITERAL_TABLE_BITS][2 * BYTE_SYMBOLS];
    for (int level = 0; level < most_bits; level++) {
        const int pair_count = item_count / 2;
        for (int i = 0; i < pair_count; i++) pairs[i] = items[2 * i] + items[2 * i + 1];
        item_count = leaf_count + pair_count;
        for (int i = 0, leaf = 0, pair = 0; i < item_count; i++) {
            is_leaf[level][i] =
                pair == pair_count || (leaf < leaf_count && leaves[leaf].count <= pairs[pair]);
            items[i] = is_leaf[level][i] ? leaves[leaf++].count : pairs[pair++];
        }
    }
    for (int level = most_bits - 1, taken = 2 * leaf_count - 2; level >= 0; level--) {
        int leaf = 0;
        for (int i = 0; i < taken; i++)
            if (is_leaf[level][i]) lengths[leaves[leaf++].symbol]++;
        taken = 2 * (taken - leaf);
    }
}

static Codebook best_codebook(const uint32_t *counts, int symbols, int most_bits) {
    Codebook book = {0};
    Code code;
    choose_lengths(counts, symbols, most_bits, book.lengths);
    code_prepare(&code, book.lengths, symbols);
    for (int length = 1; length <= most_bits; length++)
        for (int i = code.first_index[length]; i < code.first_index[length + 1]; i++)
            book.bits[code.symbols[i]] = (uint16_t)sent_code(&code, i, length);
    return book;
}

static inline void add_symbol(BitOutput *out, const Codebook *book, int symbol) {
    add_bits(out, book->bits[symbol], book->lengths[symbol]);
}

/* The lengths are sent one by one, since a photograph's hardly repeat. They hold the distances' 1, and either
   a 0 or one of 8 or more, so their own code has two symbols. */
static void put_header(BitOutput *out, const uint8_t *lengths, bool is_last) {
    uint32_t counts[LENGTH_SYMBOLS] = {0};
    for (int i = 0; i < SENT_LENGTHS; i++) counts[lengths[i]]++;
    const Codebook book = best_codebook(counts, LENGTH_SYMBOLS, LENGTHS_TABLE_BITS);
    put_bits(out, is_last | DYNAMIC << 1, 3);
    put_bits(out, BYTE_SYMBOLS - 257, 5);
    put_bits(out, SENT_DISTANCES - 1, 5);
    put_bits(out, LENGTH_SYMBOLS - 4, 4);
    for (int i = 0; i < LENGTH_SYMBOLS; i++) put_bits(out, book.lengths[length_symbol_order[i]], 3);
    for (int i = 0; i < SENT_LENGTHS; i++) put_bits(out, book.bits[lengths[i]], book.lengths[lengths[i]]);
}

/* Returns the bits that they took. */
static uint32_t put_literals(BitOutput *output, const Codebook *book, const uint8_t *from, size_t count) {
    BitOutput out = *output;
    for (; count >= 4; count -= 4, flush(&out))
        for (int i = 0; i < 4; i++) add_symbol(&out, book, *from++);
    while (count--) add_symbol(&out, book, *from++);
    flush(&out);
    const uint32_t bits = (uint32_t)(8 * (out.next - output->next) + out.count - output->count);
    *output = out;
    return bits;
}

static void write_big_endian(uint8_t *to, uint32_t value) {
    for (int i = 0; i < 4; i++) to[i] = (uint8_t)(value >> 8 * (3 - i));
}

static void put_block(BitOutput *out, const uint8_t *data, size_t size, bool is_last, uint8_t *hint) {
    uint32_t counts[BYTE_SYMBOLS] = {[END_OF_BLOCK] = 1};
    for (size_t i = 0; i < size; i++) counts[data[i]]++;
    Codebook book = best_codebook(counts, BYTE_SYMBOLS, LITERAL_TABLE_BITS);
    memset(book.lengths + BYTE_SYMBOLS, 1, SENT_DISTANCES);
    put_header(out, book.lengths, is_last);
    const size_t literals = size / LANE_COUNT;
    write_big_endian(hint, (uint32_t)literals);
    for (int lane = 1; lane < LANE_COUNT; lane++, data += literals, size -= literals)
        write_big_endian(hint + 4 * lane, put_literals(out, &book, data, literals));
    put_literals(out, &book, data, size);
    put_bits(out, book.bits[END_OF_BLOCK], book.lengths[END_OF_BLOCK]);
}

static size_t count_blocks(size_t size) { return (size + MOST_BLOCK_BYTES - 1) / MOST_BLOCK_BYTES; }

/* The best code is no worse than one that gives each symbol 9 bits. */
size_t deflated_bound(size_t size) {
    return size + size / 8 + count_blocks(size) * MOST_OVERHEAD_BYTES + 1 + sizeof(uint64_t);
}

size_t hints_size(size_t size) { return 1 + count_blocks(size) * HINT_BYTES; }

size_t deflate_in_lanes(Bytes data, uint8_t *blocks, uint8_t *hints) {
    BitOutput out = {blocks, 0, 0};
    *hints++ = LANES_VERSION;
    for (size_t left = count_blocks(size_of(data)); left; left--, hints += HINT_BYTES) {
        const size_t size = size_of(data) / left;
        put_block(&out, data.start, size, left == 1, hints);
        data.start += size;
    }
    return (size_t)(out.next - blocks) + (out.count > 0);
}
