/* The table in which one lookup finds up to three literals, and the search for what it does not hold.
 *
 * The table is built with each code's highest bit first. The indices that start with one code are then
 * neighbours, and their entries are those of a narrower table, plus that code's. So it is filled a vector at
 * a time. At the end its indices are reversed, since the stream has the first bit lowest.
 */
#include <string.h>

#include "huffman.h"

enum { LITERAL_ENTRIES = 1 << LITERAL_TABLE_BITS, VECTOR_ENTRIES = 8 };

typedef struct {
    /* Each lookup waits for the step before it, so the steps have a copy that stays in the nearest cache. */
    uint8_t steps[LITERAL_ENTRIES];
    /* Here and below, a vector more takes what filling writes past the end. */
    Entry entries[LITERAL_ENTRIES + VECTOR_ENTRIES];
    /* Used only while the table is filled: for each width n, from place 1 << n on, the tables of what can
       follow one literal, and two. */
    Entry tails[2][LITERAL_ENTRIES + VECTOR_ENTRIES];
} LiteralTable;

enum { TILE_BITS = LITERAL_TABLE_BITS - 2 * TILE_SIDE_BITS };

/* A vector of entries at any place in a table. Compilers split it to fit the processor's. */
typedef Entry Entries __attribute__((vector_size(VECTOR_ENTRIES * sizeof(Entry)), aligned(4), may_alias));

/* Fills a table of `width` bits with what can come after `before` literals. `tails` has the narrower tables
   of what can come after one more, for widths from `shortest` on, or is NULL. Only a first symbol may be
   other than a literal. Up to 7 entries past the table's end are overwritten. */
INLINE void fill_level(const Code *code, const int before, int width, const Entry *tails, int shortest,
                       Entry *to) {
    const Entry *const end = to + (1 << width);
    for (int length = shortest; length <= width; length++) {
        const int count = 1 << (width - length);
        const bool has_tail = tails && width - length >= shortest;
        for (int i = code->first_index[length]; i < code->first_index[length + 1]; i++, to += count) {
            const int symbol = code->symbols[i];
            const bool is_literal = symbol < END_OF_BLOCK;
            const Entry literal = (Entry)(ONE_LITERAL + length) << STEP_SHIFT | (Entry)symbol << 8 * before;
            const Entry own = is_literal ? literal : before ? 0 : literal_or_length(symbol, length);
            int done = 0;
            if (has_tail && is_literal) {
                do *(Entries *)(to + done) = *(const Entries *)(tails + count + done) + own;
                while ((done += VECTOR_ENTRIES) < count);
            } else {
                do *(Entries *)(to + done) = (Entries){0} + own;
                while ((done += VECTOR_ENTRIES) < count);
            }
        }
    }
    memset(to, 0, (size_t)(end - to) * sizeof *to); /* These start a longer code. */
}

/* A tile is the entries whose indices share their middle bits: a row for each value of the top three. */
INLINE Entry *tile_row(Entry *entries, uint32_t tile, int row) {
    return entries + (reversed(row, TILE_SIDE_BITS) << (TILE_BITS + TILE_SIDE_BITS) | tile << TILE_SIDE_BITS);
}

INLINE void load_transposed(Entry *entries, uint32_t tile, Entry to[TILE_SIDE][TILE_SIDE]) {
    Entry *rows[TILE_SIDE];
    UNROLLED for (int row = 0; row < TILE_SIDE; row++) rows[row] = tile_row(entries, tile, row);
    transpose_tile(rows, to);
}

/* Reversing an index swaps its top three bits with its lowest three, which transposes a tile whose rows are
   taken in reversed order. It also reverses the middle bits, which swaps two tiles. */
INLINE void reverse_indices(Entry *entries) {
    for (uint32_t tile = 0; tile < 1 << TILE_BITS; tile++) {
        const uint32_t other = reversed(tile, TILE_BITS);
        if (other < tile) continue;
        Entry rows[2][TILE_SIDE][TILE_SIDE];
        load_transposed(entries, tile, rows[0]);
        load_transposed(entries, other, rows[1]);
        UNROLLED for (int row = 0; row < TILE_SIDE; row++) {
            *(Entries *)tile_row(entries, other, row) = *(Entries *)rows[0][row];
            *(Entries *)tile_row(entries, tile, row) = *(Entries *)rows[1][row];
        }
    }
}

/* As fill_table(), but an entry holds as many literals as its index has whole codes for, up to three. */
KERNEL void fill_literal_table(const Code *code, LiteralTable *table) {
    int shortest = 1;
    while (!code->first_index[shortest + 1]) shortest++;
    /* The widths go up, so that what one table writes past its end is overwritten by the next. */
    for (int width = shortest; width <= LITERAL_TABLE_BITS - 2 * shortest; width++)
        fill_level(code, 2, width, NULL, shortest, table->tails[1] + (1 << width));
    for (int width = shortest; width <= LITERAL_TABLE_BITS - shortest; width++)
        fill_level(code, 1, width, table->tails[1], shortest, table->tails[0] + (1 << width));
    fill_level(code, 0, LITERAL_TABLE_BITS, table->tails[0], shortest, table->entries);
    reverse_indices(table->entries);
    for (int i = 0; i < LITERAL_ENTRIES; i++) table->steps[i] = (uint8_t)(table->entries[i] >> STEP_SHIFT);
}

typedef struct {
    int value, code_bits;
} Symbol;

/* The symbol whose code `bits` start with. The code is complete, so its length is from 1 to 15. */
INLINE Symbol code_search(const Code *code, uint64_t bits) {
    const uint32_t in_order = reversed((uint32_t)bits, MAX_CODE_BITS);
    const int length = code_bits_of(code, (int)in_order);
    const uint32_t rank = (in_order >> (MAX_CODE_BITS - length)) - code->first_code[length];
    return (Symbol){code->symbols[code->first_index[length] + rank], length};
}
