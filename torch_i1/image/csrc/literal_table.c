/* The table is built with each code's highest bit first. The indices that start with one code are then
 * neighbours, and their entries are those of a narrower table, plus that code's. So it is filled a vector at
 * a time. At the end its indices are reversed, since the stream has the first bit lowest.
 */
#include "literal_table.h"

#ifdef HAVE_AVX2
#include <string.h>

enum { SIDE_BITS = 3, TILE_BITS = LITERAL_TABLE_BITS - 2 * SIDE_BITS };

INLINE __m256i load(const Entry *from) { return _mm256_loadu_si256((const __m256i *)from); }
INLINE void store(Entry *to, __m256i entries) { _mm256_storeu_si256((__m256i *)to, entries); }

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
            const __m256i head = _mm256_set1_epi32((int)own);
            int done = 0;
            if (has_tail && is_literal) {
                do store(to + done, _mm256_add_epi32(head, load(tails + count + done)));
                while ((done += VECTOR_ENTRIES) < count);
            } else {
                do store(to + done, head);
                while ((done += VECTOR_ENTRIES) < count);
            }
        }
    }
    memset(to, 0, (size_t)(end - to) * sizeof *to); /* These start a longer code. */
}

/* A tile is the entries whose indices share their middle bits: a row for each value of the top three. */
INLINE Entry *tile_row(Entry *entries, uint32_t tile, int row) {
    return entries + (reversed(row, SIDE_BITS) << (TILE_BITS + SIDE_BITS) | tile << SIDE_BITS);
}

INLINE void load_transposed(Entry *entries, uint32_t tile, __m256i rows[VECTOR_ENTRIES]) {
    UNROLLED for (int half = 0; half < VECTOR_ENTRIES; half += 4) {
        __m256i v[4], pairs[4];
        UNROLLED for (int i = 0; i < 4; i++) v[i] =
            _mm256_loadu2_m128i((const __m128i *)(tile_row(entries, tile, i + 4) + half),
                                (const __m128i *)(tile_row(entries, tile, i) + half));
        UNROLLED for (int i = 0; i < 4; i += 2) {
            pairs[i] = _mm256_unpacklo_epi32(v[i], v[i + 1]);
            pairs[i + 1] = _mm256_unpackhi_epi32(v[i], v[i + 1]);
        }
        UNROLLED for (int i = 0; i < 2; i++) {
            rows[half + 2 * i] = _mm256_unpacklo_epi64(pairs[i], pairs[i + 2]);
            rows[half + 2 * i + 1] = _mm256_unpackhi_epi64(pairs[i], pairs[i + 2]);
        }
    }
}

/* Reversing an index swaps its top three bits with its lowest three, which transposes a tile whose rows are
   taken in reversed order. It also reverses the middle bits, which swaps two tiles. */
INLINE void reverse_indices(Entry *entries) {
    for (uint32_t tile = 0; tile < 1 << TILE_BITS; tile++) {
        const uint32_t other = reversed(tile, TILE_BITS);
        if (other < tile) continue;
        __m256i rows[2][VECTOR_ENTRIES];
        load_transposed(entries, tile, rows[0]);
        load_transposed(entries, other, rows[1]);
        UNROLLED for (int row = 0; row < VECTOR_ENTRIES; row++) {
            store(tile_row(entries, other, row), rows[0][row]);
            store(tile_row(entries, tile, row), rows[1][row]);
        }
    }
}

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
#endif
