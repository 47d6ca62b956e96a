#include "photo_inflater.h"

#include "kernels.h"

#ifdef HAVE_AVX2
#include <immintrin.h>
#include <string.h>

#include "huffman.h"

#define KERNEL static __attribute__((target("avx2,bmi2")))
#define INLINE KERNEL inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(condition, 0)

enum { STORED, FIXED, DYNAMIC };
enum { FIXED_DISTANCE_SYMBOLS = 32, LENGTH_SYMBOLS = 19 };
enum { REPEAT_LAST = 16, FEW_ZEROS, MANY_ZEROS };
/* Lookups of literals, or the one match, that a refill's 56 bits suffice for, with the lookup after them. */
enum { LOOKUPS_PER_REFILL = 4, COPY_BYTES = 16 };

typedef struct {
    LiteralTable literals;
    Entry distances[1 << DISTANCE_TABLE_BITS];
    Code literal_code, distance_code;
    bool are_fixed;
} Tables;

typedef struct {
    const uint8_t *next, *end;
    uint64_t bits;
    /* Of the bits before `next`. It is modulo 64, so that a whole step can be subtracted. */
    uint32_t count;
} Input;

typedef struct {
    uint8_t *start, *next, *end;
} Output;

/* Leaves all 64 bits valid, and at least 56 counted. False if more than the input has been consumed. */
INLINE bool refill(Input *in) {
    uint64_t word;
    if (RARELY(in->next > in->end + sizeof word)) return false;
    memcpy(&word, in->next, sizeof word);
    in->bits |= word << in->count % 64;
    in->next += 7 - in->count % 64 / 8;
    in->count |= 56;
    return true;
}

INLINE void consume(Input *in, uint32_t step) {
    in->bits >>= step % 64;
    in->count -= step;
}

INLINE uint32_t take(Input *in, uint32_t count) {
    const uint32_t value = _bzhi_u32((uint32_t)in->bits, count);
    consume(in, count);
    return value;
}

INLINE size_t take_number(Input *in, Entry entry, uint32_t step) {
    const uint64_t extra = _bzhi_u64(in->bits, step) >> (entry >> 16) % 64;
    consume(in, step);
    return (entry & 0xFFFF) + extra;
}

INLINE const uint8_t *next_whole_byte(const Input *in) { return in->next - in->count % 64 / 8; }

INLINE void copy_match(uint8_t *to, size_t distance, size_t length) {
    const uint8_t *from = to - distance, *end = to + length;
    __m128i bytes = _mm_loadu_si128((const __m128i *)from);
    if (RARELY(distance < COPY_BYTES)) {
        __m128i places = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        for (int shift = 3; shift >= 0; shift--) /* Each place modulo the distance. */
            places = _mm_min_epu8(places, _mm_sub_epi8(places, _mm_set1_epi8((char)(distance << shift))));
        const int whole_repeats = 15 - _mm_extract_epi8(places, 15);
        for (bytes = _mm_shuffle_epi8(bytes, places); to < end; to += whole_repeats)
            _mm_storeu_si128((__m128i *)to, bytes);
        return;
    }
    _mm_storeu_si128((__m128i *)to, bytes);
    while (RARELY((to += COPY_BYTES) < end))
        _mm_storeu_si128((__m128i *)to, _mm_loadu_si128((const __m128i *)(to - distance)));
}

INLINE bool take_match(Input *in, Output *out, const Tables *tables, size_t length) {
    Entry entry = tables->distances[in->bits % (1 << DISTANCE_TABLE_BITS)];
    int symbol;
    if (RARELY(!(entry >> STEP_SHIFT)) &&
        !((entry = code_search(&tables->distance_code, distance, in->bits, (int)entry, &symbol)) >>
          STEP_SHIFT))
        return false;
    const size_t back = take_number(in, entry, entry >> STEP_SHIFT);
    if (RARELY(back > (size_t)(out->next - out->start) || out->end - out->next < (ptrdiff_t)length))
        return false;
    copy_match(out->next, back, length);
    out->next += length;
    return true;
}

INLINE void put_literals(Input *in, Output *out, const Entry *entry, uint32_t step) {
    memcpy(out->next, entry, sizeof *entry);
    out->next += step / ONE_LITERAL;
    consume(in, step);
}

/* The speed lies in the chain from one lookup to the next: a load, a shift and a mask. So each lookup is made
   before the refill that follows it, and the state is copied to where it can stay in registers. */
KERNEL __attribute__((noinline)) bool inflate_block(Input *input, Output *output, const Tables *tables) {
    Input in = *input;
    Output out = *output;
    const LiteralTable *table = &tables->literals;
    if (!refill(&in)) return false;
    size_t index = in.bits % sizeof table->steps;
    uint32_t step = table->steps[index];
    while (out.next <= out.end && refill(&in)) {
        if (step >= ONE_LITERAL) {
            int lookups = 0;
#pragma GCC unroll 4
            do {
                put_literals(&in, &out, &table->entries[index], step);
                step = table->steps[index = in.bits % sizeof table->steps];
            } while (++lookups < LOOKUPS_PER_REFILL && step >= ONE_LITERAL);
            if (lookups == LOOKUPS_PER_REFILL) continue;
            if (!refill(&in)) return false;
        }
        Entry entry = table->entries[index];
        if (RARELY(!step)) {
            int symbol;
            entry = code_search(&tables->literal_code, literal_or_length, in.bits, (int)entry, &symbol);
            if (!(step = entry >> STEP_SHIFT)) {
                consume(&in, entry);
                *input = in;
                *output = out;
                return symbol == END_OF_BLOCK;
            }
        }
        if (RARELY(step >= ONE_LITERAL)) put_literals(&in, &out, &entry, step);
        else if (!take_match(&in, &out, tables, take_number(&in, entry, step))) return false;
        step = table->steps[index = in.bits % sizeof table->steps];
    }
    return false;
}

KERNEL bool copy_stored_block(Input *in, Output *out) {
    consume(in, in->count % 8);
    const ptrdiff_t size = take(in, 16), complement = take(in, 16);
    const uint8_t *from = next_whole_byte(in);
    if (size + complement != 0xFFFF || size > in->end - from || size > out->end - out->next) return false;
    memcpy(out->next, from, (size_t)size);
    out->next += size;
    *in = (Input){.next = from + size, .end = in->end};
    return true;
}

static bool prepare_tables(Tables *tables, const uint8_t *lengths, int literals, int distances) {
    if (!code_prepare(&tables->literal_code, lengths, literals) ||
        !code_prepare(&tables->distance_code, lengths + literals, distances))
        return false;
    fill_literal_table(&tables->literal_code, &tables->literals);
    fill_table(&tables->distance_code, distance, tables->distances, DISTANCE_TABLE_BITS);
    return true;
}

static bool use_fixed_codes(Tables *tables) {
    if (tables->are_fixed) return true;
    uint8_t lengths[MAX_SYMBOLS + FIXED_DISTANCE_SYMBOLS];
    for (int i = 0; i < (int)sizeof lengths; i++)
        lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < MAX_SYMBOLS ? 8 : 5;
    return tables->are_fixed = prepare_tables(tables, lengths, MAX_SYMBOLS, FIXED_DISTANCE_SYMBOLS);
}

KERNEL bool read_table_of_lengths(Input *in, Entry *table) {
    static const uint8_t order[LENGTH_SYMBOLS] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                  11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[LENGTH_SYMBOLS] = {0};
    Code code;
    for (int i = 0, count = 4 + (int)take(in, 4); i < count; i++) {
        if (!refill(in)) return false;
        lengths[order[i]] = (uint8_t)take(in, 3);
    }
    if (!code_prepare(&code, lengths, LENGTH_SYMBOLS)) return false;
    fill_table(&code, code_length, table, LENGTHS_TABLE_BITS);
    return true;
}

KERNEL bool read_dynamic_codes(Input *in, Tables *tables) {
    const int literals = 257 + (int)take(in, 5), distances = 1 + (int)take(in, 5);
    Entry table[1 << LENGTHS_TABLE_BITS];
    uint8_t lengths[LITERAL_SYMBOLS + DISTANCE_SYMBOLS];
    if (literals > LITERAL_SYMBOLS || distances > DISTANCE_SYMBOLS || !read_table_of_lengths(in, table))
        return false;
    for (int done = 0; done < literals + distances;) {
        if (!refill(in)) return false;
        const Entry entry = table[in->bits % (1 << LENGTHS_TABLE_BITS)];
        const size_t symbol = take_number(in, entry, entry >> STEP_SHIFT);
        if (symbol < REPEAT_LAST) {
            lengths[done++] = (uint8_t)symbol;
            continue;
        }
        const int times =
            (int)(symbol == MANY_ZEROS ? 11 + take(in, 7) : 3 + take(in, symbol == FEW_ZEROS ? 3 : 2));
        if (done + times > literals + distances || (symbol == REPEAT_LAST && !done)) return false;
        memset(lengths + done, symbol == REPEAT_LAST ? lengths[done - 1] : 0, (size_t)times);
        done += times;
    }
    tables->are_fixed = false;
    return prepare_tables(tables, lengths, literals, distances);
}

KERNEL bool inflate_blocks(Input *in, Output *out, Tables *tables) {
    tables->are_fixed = false;
    for (bool last = false; !last;) {
        if (!refill(in)) return false;
        last = take(in, 1);
        const uint32_t kind = take(in, 2);
        const bool has_codes =
            kind == FIXED ? use_fixed_codes(tables) : kind == DYNAMIC && read_dynamic_codes(in, tables);
        if (!(has_codes ? inflate_block(in, out, tables) : kind == STORED && copy_stored_block(in, out)))
            return false;
    }
    return next_whole_byte(in) == in->end && out->next == out->end;
}
#endif

bool inflate_photo(Buffer *memory, const uint8_t *stream, size_t stream_size, uint8_t *to, size_t size) {
#ifdef HAVE_AVX2
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return false;
    Tables *tables = buffer_reserve(memory, sizeof *tables);
    return tables && inflate_blocks(&(Input){.next = stream, .end = stream + stream_size},
                                    &(Output){to, to, to + size}, tables);
#else
    (void)memory, (void)stream, (void)stream_size, (void)to, (void)size;
    return false;
#endif
}
