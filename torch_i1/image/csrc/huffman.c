#include "huffman.h"

#include <string.h>

const uint8_t length_symbol_order[LENGTH_SYMBOLS] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                     11, 4,  12, 3, 13, 2, 14, 1, 15};

/* Neighbours often have one length, and each would wait for the other's count to be stored. So the symbols
   are sorted in so many parts side by side. */
enum { PARTS = 4 };

bool code_prepare(Code *code, const uint8_t *given, int count) {
    uint8_t lengths[MAX_SYMBOLS] = {0};
    uint32_t places[PARTS][MAX_CODE_BITS + 1] = {0}, next_code = 0, next_place = 0;
    const int part_symbols = (count + PARTS - 1) / PARTS;
    memcpy(lengths, given, (size_t)count);
    for (int i = 0; i < part_symbols; i++)
        for (int part = 0; part < PARTS; part++) places[part][lengths[part * part_symbols + i]]++;
    code->last_bits[0] = -1;
    /* The symbols that have no code come last. */
    for (int turn = 1; turn <= MAX_CODE_BITS + 1; turn++) {
        const int length = turn % (MAX_CODE_BITS + 1);
        code->first_index[turn] = (uint16_t)next_place;
        for (int part = 0; part < PARTS; part++) {
            next_place += places[part][length];
            places[part][length] = next_place - places[part][length];
        }
        if (!length) break;
        code->first_code[length] = (uint16_t)(next_code *= 2);
        next_code += next_place - code->first_index[length];
        code->last_bits[length] = (int16_t)((next_code << (MAX_CODE_BITS - length)) - 1);
    }
    /* A code of n bits has now added 2^(15 - n), so the sum is 2^15 just if the codes cover all bit strings
       once. It is at most 288 * 2^14, and cannot overflow. In a complete code no `first_code[n]` is over 2^n,
       so the casts above lost nothing, and each code fits its n bits. */
    if (next_code != 1 << MAX_CODE_BITS) return false;
    for (int i = 0; i < part_symbols; i++)
        for (int part = 0, symbol = i; part < PARTS; part++, symbol += part_symbols)
            code->symbols[places[part][lengths[symbol]]++] = (uint16_t)symbol;
    return true;
}

void fill_table(const Code *code, Meaning meaning, Entry *table, int table_bits) {
    /* The table is doubled for each length, and the codes of that length are entered. A shorter code does not
       depend on the new top bit of the index, so both halves start out the same. The zero thus spreads to
       every index that starts a longer code. */
    table[0] = 0;
    for (int length = 1; length <= table_bits; length++) {
        memcpy(table + (1 << (length - 1)), table, sizeof *table << (length - 1));
        for (int i = code->first_index[length]; i < code->first_index[length + 1]; i++)
            table[sent_code(code, i, length)] = meaning(code->symbols[i], length);
    }
}
