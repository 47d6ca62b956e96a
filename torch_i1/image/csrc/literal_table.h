/* The table in which one lookup finds up to three literals, and the search for what it does not hold. */
#ifndef I1_LITERAL_TABLE_H
#define I1_LITERAL_TABLE_H

#include "huffman.h"
#include "kernels.h"

#ifdef HAVE_AVX2
#include <immintrin.h>

/* Every processor with BMI2 has LZCNT. */
#define KERNEL __attribute__((target("avx2,bmi2,lzcnt")))
#define INLINE static inline KERNEL __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(condition, 0)
#define UNROLLED _Pragma("GCC unroll 16")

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

/* As fill_table(), but an entry holds as many literals as its index has whole codes for, up to three. */
KERNEL void fill_literal_table(const Code *code, LiteralTable *table);

typedef struct {
    int value, code_bits;
} Symbol;

/* The symbol whose code `bits` start with. The code is complete, so its length is from 1 to 15. */
INLINE Symbol code_search(const Code *code, uint64_t bits) {
    const uint32_t in_order = reversed((uint32_t)bits, MAX_CODE_BITS);
    const __m256i too_short = _mm256_cmpgt_epi16(_mm256_set1_epi16((short)in_order),
                                                 _mm256_loadu_si256((const __m256i *)code->last_bits));
    const int length = __builtin_ctz(~(uint32_t)_mm256_movemask_epi8(too_short)) / 2;
    const uint32_t rank = (in_order >> (MAX_CODE_BITS - length)) - code->first_code[length];
    return (Symbol){code->symbols[code->first_index[length] + rank], length};
}
#endif

#endif
