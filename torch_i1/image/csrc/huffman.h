/* Deflate's prefix codes (RFC 1951), and the tables that decode them. */
#ifndef I1_HUFFMAN_H
#define I1_HUFFMAN_H

#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_CODE_BITS = 15,
    MAX_SYMBOLS = 288,
    END_OF_BLOCK = 256,
    LITERAL_SYMBOLS = 286,
    DISTANCE_SYMBOLS = 30
};
enum { LITERAL_TABLE_BITS = 12, DISTANCE_TABLE_BITS = 9, LENGTHS_TABLE_BITS = 7 };

/* Its symbols, sorted by the length of their codes. Those of length n start at `first_index[n]`. */
typedef struct {
    uint16_t first_index[MAX_CODE_BITS + 2], first_code[MAX_CODE_BITS + 1];
    uint16_t symbols[MAX_SYMBOLS], reversed_codes[MAX_SYMBOLS];
} Code;

/* What some bits of input mean. The top byte is the step: the bits to consume, plus ONE_LITERAL for each
 * literal.
 *
 *   Literals     Up to three, in the low bytes.
 *   A number     Its base in the low two bytes, and in the third how many of the bits are not its extra bits.
 *   No step      The code is longer than the table, ends the block, or is invalid. The entry is its least
 * length.
 */
typedef uint32_t Entry;
enum { STEP_SHIFT = 24, ONE_LITERAL = 64 };

typedef Entry (*Meaning)(int symbol, int code_bits);
Entry literal_or_length(int symbol, int code_bits);
Entry distance(int symbol, int code_bits);
Entry code_length(int symbol, int code_bits);

/* False unless the code is complete, so that any bits start with one of its symbols. */
bool code_prepare(Code *code, const uint8_t *lengths, int count);
/* The slow way: the entry of the code that `bits` start with, which is at least `least_bits` long. */
Entry code_search(const Code *code, Meaning meaning, uint64_t bits, int least_bits, int *symbol);
void fill_table(const Code *code, Meaning meaning, Entry *table, int table_bits);

typedef struct {
    /* Each lookup waits for the step before it, so the steps have a copy that stays in the nearest cache. */
    uint8_t steps[1 << LITERAL_TABLE_BITS];
    Entry entries[1 << LITERAL_TABLE_BITS];
    /* While it is filled: the single literals and the pairs. Each kind is a prefix code that fits the table.
     */
    Entry runs[MAX_SYMBOLS + (1 << LITERAL_TABLE_BITS) + 1];
    uint16_t run_codes[MAX_SYMBOLS + (1 << LITERAL_TABLE_BITS) + 1];
} LiteralTable;

void fill_literal_table(const Code *code, LiteralTable *table);

#endif
