/* Deflate's prefix codes (RFC 1951), and the tables that decode them. */
#ifndef I1_HUFFMAN_H
#define I1_HUFFMAN_H

#include <stdbool.h>
#include <stdint.h>

enum { STORED, FIXED, DYNAMIC };
enum {
    MAX_CODE_BITS = 15,
    MAX_SYMBOLS = 288,
    END_OF_BLOCK = 256,
    LITERAL_SYMBOLS = 286,
    DISTANCE_SYMBOLS = 30,
    LENGTH_SYMBOLS = 19
};
enum { LITERAL_TABLE_BITS = 12, DISTANCE_TABLE_BITS = 8, LENGTHS_TABLE_BITS = 7 };
/* The literal table is put in order in square tiles, whose rows are a vector each. */
enum { TILE_SIDE_BITS = 3, TILE_SIDE = 1 << TILE_SIDE_BITS };

/* The order in which a dynamic block gives the lengths of its code for code lengths. */
extern const uint8_t length_symbol_order[LENGTH_SYMBOLS];

/* A canonical prefix code. Its symbols are sorted by the length of their codes. Those of length n lie from
   `first_index[n]` up to `first_index[n + 1]`, and their codes count up from `first_code[n]`. */
typedef struct {
    /* The largest 15 bits that start with a code of at most n bits, or -1. */
    int16_t last_bits[MAX_CODE_BITS + 1];
    uint16_t first_index[MAX_CODE_BITS + 2], first_code[MAX_CODE_BITS + 1];
    uint16_t symbols[MAX_SYMBOLS];
} Code;

/* Takes at most MAX_SYMBOLS lengths of at most MAX_CODE_BITS. False unless the code is complete, which means
   that any bits start with exactly one of its codes. All that takes a Code is safe only for such a one. */
bool code_prepare(Code *code, const uint8_t *lengths, int count);

/* The lowest `count` bits, of at most 16, in the opposite order. Deflate sends a code's highest bit first,
   and fills each byte from its lowest. */
static inline uint32_t reversed(uint32_t bits, int count) {
    bits = (bits & 0x5555) << 1 | (bits >> 1 & 0x5555);
    bits = (bits & 0x3333) << 2 | (bits >> 2 & 0x3333);
    bits = (bits & 0x0F0F) << 4 | (bits >> 4 & 0x0F0F);
    return ((bits & 0xFF) << 8 | bits >> 8) >> (16 - count);
}

/* The code of `symbols[index]`, which has `length` bits, as it lies in the stream. */
static inline uint32_t sent_code(const Code *code, int index, int length) {
    return reversed(code->first_code[length] + index - code->first_index[length], length);
}

/* What some bits of input mean. The top byte is the step: the bits to consume, plus ONE_LITERAL for each
 * literal.
 *
 *   Literals     Up to three, in the low bytes.
 *   A number     Its base in the low two bytes, and in the third how many of the bits are not its extra bits.
 *   Zero         The code is longer than the table, ends the block, or is invalid.
 *
 * A number takes at most 15 + 13 = 28 bits, so its step is below ONE_LITERAL. Literals take at most 12 bits
 * together, or 15 for a single one, so the largest step is 3 * 64 + 12 = 204, which fits the byte. Thus
 * step % 64 is the bits and step / 64 the literals. The largest base is a distance's, 24,577.
 */
typedef uint32_t Entry;
enum { STEP_SHIFT = 24, ONE_LITERAL = 64 };

static inline Entry number_entry(int base, int code_bits, int extra_bits) {
    return (Entry)(code_bits + extra_bits) << STEP_SHIFT | (Entry)code_bits << 16 | (Entry)base;
}

/* The entry for a symbol, in each of deflate's three alphabets. */
typedef Entry (*Meaning)(int symbol, int code_bits);

static inline Entry literal_or_length(int symbol, int code_bits) {
    if (symbol < END_OF_BLOCK) return (Entry)(ONE_LITERAL + code_bits) << STEP_SHIFT | (Entry)symbol;
    if (symbol == END_OF_BLOCK || symbol >= LITERAL_SYMBOLS) return 0;
    if (symbol == LITERAL_SYMBOLS - 1) return number_entry(258, code_bits, 0);
    const int rank = symbol - END_OF_BLOCK - 1, extra_bits = rank < 4 ? 0 : rank / 4 - 1;
    return number_entry(3 + (rank < 4 ? rank : (4 + rank % 4) << extra_bits), code_bits, extra_bits);
}

static inline Entry distance(int symbol, int code_bits) {
    if (symbol >= DISTANCE_SYMBOLS) return 0;
    const int extra_bits = symbol < 2 ? 0 : symbol / 2 - 1;
    return number_entry(1 + (symbol < 2 ? symbol : (2 + symbol % 2) << extra_bits), code_bits, extra_bits);
}

static inline Entry code_length(int symbol, int code_bits) { return number_entry(symbol, code_bits, 0); }

/* Fills all 1 << `table_bits` entries, each with the meaning of the code that its index starts with. */
void fill_table(const Code *code, Meaning meaning, Entry *table, int table_bits);

#endif
