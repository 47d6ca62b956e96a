/* The body of the inflater, for whichever inflater_*.c includes it. That names it INFLATE. It takes words to
 * be little-endian, so on any other processor no stream would pass its checksum, and Pillow would decode.
 *
 * The bit budget
 *
 * Nothing checks that the bit buffer holds enough bits. Instead, the work between two refills is bounded.
 * A refill leaves 64 bits valid and at least 56 of them counted, which gives two limits until the next one:
 *
 *   - At most 56 bits may be consumed, or the count would go below zero.
 *   - At most 64 bits may be consumed or looked at, since consuming shifts zeros in at the top.
 *
 * In deflate a code has at most 15 bits, a length 5 extra bits and a distance 13. A lookup in the literal
 * table looks at 12 bits, and the literals or the length's code that it finds take no more than those. One in
 * the distance table looks at 8.
 *
 *   Between two refills                          Consumed                  With the next lookup
 *   Four lookups of literals                     4 * 12 = 48               60
 *   Three of those, and a length                 3 * 12 + 12 + 5 = 53      61, in the distance table
 *   A length with a long code, and a distance    15 + 5 + 15 + 13 = 48     60
 *   A literal with a long code                   15                        27
 *   The end of a block                           15
 *   A stored block's header, padding and sizes   3 + 7 + 16 + 16 = 42
 *   A dynamic block's header and three counts    3 + 5 + 5 + 4 = 17
 *   A length of the code-length code             3
 *   A code length and its count of repeats       7 + 7 = 14
 *
 * A fifth lookup of literals would consume 60 bits. That is why LOOKUPS_PER_REFILL is 4, and why
 * inflate_block() refills before a distance.
 */
#include <string.h>

#include "inflater.h"
#include "lane_decoder.h"

#define RARELY(condition) __builtin_expect(condition, 0)
/* Keeps the compiler from putting off a load until after a branch. */
#define LOAD_NOW(value) __asm__ volatile("" : "+r"(value))

enum { FIXED_DISTANCE_SYMBOLS = 32 };
enum { REPEAT_LAST = 16, FEW_ZEROS, MANY_ZEROS };
enum { LOOKUPS_PER_REFILL = 4, COPY_BYTES = 16 };

typedef struct {
    LiteralTable literals;
    Entry distances[1 << DISTANCE_TABLE_BITS];
    Code literal_code, distance_code;
    bool are_fixed;
} Tables;

typedef struct {
    const uint8_t *next, *end;
    /* The first unconsumed bit is the lowest. Those above the counted ones are either right or zero. */
    uint64_t bits;
    /* How many of the bits before `next` are unconsumed, modulo 64. A step holds its number of literals in
       multiples of 64, so it can be subtracted whole. */
    uint32_t count;
} Input;

typedef struct {
    uint8_t *start, *next, *end;
    Backlog backlog;
} Output;

/* Leaves all 64 bits valid, and at least 56 counted. False only if more than the input has been consumed.
 *
 * With c bits counted, the word at `next` belongs at bit c, and fills the buffer from there to its top. Bits
 * that are there already came from the same bytes, so the OR does them no harm. Of that word, 7 - c / 8 whole
 * bytes are then counted, which makes c + 8 * (7 - c / 8) = 56 + c % 8 bits. That is c | 56.
 *
 * At most 63 bits are counted, so `next` is at most 7 bytes past the end until the input is overdrawn, and
 * the check refuses no sound stream. The load starts at most 8 bytes past the end, and so ends within
 * INFLATE_INPUT_MARGIN. Bits from the margin may be decoded, but inflate_blocks() then refuses the stream.
 */
INLINE bool refill(Input *in) {
    uint64_t word;
    if (RARELY(in->next > in->end + sizeof word)) return false;
    memcpy(&word, in->next, sizeof word);
    in->bits |= word << in->count % 64;
    in->next += ~in->count / 8 % 8;
    in->count |= 56;
    return true;
}

INLINE void consume(Input *in, uint32_t step) {
    in->bits >>= step % 64;
    in->count -= step;
}

INLINE uint32_t take(Input *in, uint32_t count) {
    const uint32_t value = (uint32_t)low_bits(in->bits, count);
    consume(in, count);
    return value;
}

/* A length, a distance or a code length: the entry's base plus the extra bits that follow its code. The step
   is at most 15 + 13 bits. The modulo drops it from `entry >> 16`, and leaves the length of the code. */
INLINE size_t number_in(uint64_t bits, Entry entry) {
    return (entry & 0xFFFF) + (low_bits(bits, entry >> STEP_SHIFT) >> (entry >> 16) % 64);
}

INLINE size_t take_number(Input *in, Entry entry) {
    const size_t number = number_in(in->bits, entry);
    consume(in, entry >> STEP_SHIFT);
    return number;
}

/* The first byte of which no bit has been consumed. */
INLINE const uint8_t *next_whole_byte(const Input *in) { return in->next - in->count % 64 / 8; }

#define FOUR_PLACES(first, period) \
    first % period, (first + 1) % period, (first + 2) % period, (first + 3) % period
#define PLACES(period) \
    {FOUR_PLACES(0, period), FOUR_PLACES(4, period), FOUR_PLACES(8, period), FOUR_PLACES(12, period)}

/* The shuffles that repeat a vector's first 1 to 15 bytes. */
static const uint8_t repeating[COPY_BYTES - 1][COPY_BYTES] = {
    PLACES(1), PLACES(2),  PLACES(3),  PLACES(4),  PLACES(5),  PLACES(6),  PLACES(7),  PLACES(8),
    PLACES(9), PLACES(10), PLACES(11), PLACES(12), PLACES(13), PLACES(14), PLACES(15),
};

/* The caller has checked that the match starts and ends inside the output. Every load and store moves 16
 * bytes and starts before the match's end, so it reaches at most 15 bytes into INFLATE_OUTPUT_MARGIN. What is
 * written past the match is overwritten by whatever comes next.
 *
 * From a distance of 16 on, a load ends before its store begins, so it reads only finished bytes. Below that,
 * only the first `distance` bytes of the load are finished, and a shuffle repeats them to fill the vector.
 * In a photograph nearly all matches are short, and come from the rows above.
 */
INLINE void copy_match(uint8_t *to, size_t distance, size_t length) {
    const uint8_t *end = to + length;
    if (!RARELY(distance < COPY_BYTES)) {
        do memcpy(to, to - distance, COPY_BYTES);
        while (RARELY((to += COPY_BYTES) < end));
        return;
    }
    const uint8_t *places = repeating[distance - 1];
    uint8_t repeats[COPY_BYTES];
    shuffle_bytes(to - distance, places, repeats);
    /* 15 - 15 % distance is a multiple of the distance, so the same bytes fit at each stop. */
    const int whole_repeats = 15 - places[15];
    do memcpy(to, repeats, COPY_BYTES);
    while ((to += whole_repeats) < end);
}

/* Writes all 4 bytes of the entry, and keeps the 1 to 3 that are literals. */
INLINE void put_literals(Output *out, Entry entry, uint32_t step) {
    memcpy(out->next, &entry, sizeof entry);
    out->next += step / ONE_LITERAL;
}

/* What the next bits mean as literals or a length, and what they would as a distance. */
typedef struct {
    uint32_t step;
    size_t index;
    Entry distance;
} Lookup;

INLINE Lookup look_up(const Tables *tables, uint64_t bits) {
    const size_t index = low_bits(bits, LITERAL_TABLE_BITS);
    return (Lookup){tables->literals.steps[index], index,
                    tables->distances[bits % (1 << DISTANCE_TABLE_BITS)]};
}

/* Decodes one block with the tables' codes. True if it ends with the end-of-block symbol.
 *
 * The speed lies in the chain from one lookup to the next: a load, a shift and a mask. So each lookup is made
 * before the refill that follows it, and the state is copied to where it can stay in registers. It is also
 * made before the branch that tells literals from a length. The processor guesses that wrong at most matches,
 * and finds the distance while it recovers.
 *
 * Literals are checked against the output's end only once a round. A round starts at or before the end, and
 * calls put_literals() at most 4 times: for 4 lookups, or for up to 3 and one long code. The last call starts
 * at most 3 * 3 bytes on and writes 4, which is 13 bytes of INFLATE_OUTPUT_MARGIN. So `next` may be past the
 * end at a match, whose room is therefore a signed number, and on return. The next block's first check then
 * fails, or else the last one in inflate_blocks() does.
 *
 * A round of nothing but literals has time to spare, and writes a line of the backlog. A photograph has more
 * such rounds than lines.
 *
 * Each round consumes at least one bit, so refill() ends the loop on any input.
 */
KERNEL __attribute__((noinline)) bool inflate_block(Input *input, Output *output, const Tables *tables) {
    Input in = *input;
    Output out = *output;
    if (!refill(&in)) return false;
    Lookup next = look_up(tables, in.bits);
    while (out.next <= out.end && refill(&in)) {
        uint64_t bits;
        Entry entry;
        int lookups = 0;
        UNROLLED for (; lookups < LOOKUPS_PER_REFILL; lookups++) {
            const uint32_t step = next.step;
            bits = in.bits, entry = tables->literals.entries[next.index];
            consume(&in, step);
            next = look_up(tables, in.bits);
            LOAD_NOW(next.step);
            LOAD_NOW(next.distance);
            if (__builtin_expect(step < ONE_LITERAL, 0)) break;
            put_literals(&out, entry, step);
        }
        if (lookups == LOOKUPS_PER_REFILL) {
            write_line_of(&out.backlog);
            continue;
        }
        if (!refill(&in)) return false;
        if (RARELY(!entry)) {
            const Symbol symbol = code_search(&tables->literal_code, bits = in.bits);
            if (!(entry = literal_or_length(symbol.value, symbol.code_bits))) {
                consume(&in, symbol.code_bits);
                *input = in;
                *output = out;
                return symbol.value == END_OF_BLOCK;
            }
            consume(&in, entry >> STEP_SHIFT);
            next = look_up(tables, in.bits);
            if (symbol.value < END_OF_BLOCK) {
                put_literals(&out, entry, ONE_LITERAL);
                continue;
            }
        }
        if (RARELY(!next.distance)) {
            const Symbol symbol = code_search(&tables->distance_code, in.bits);
            if (!(next.distance = distance(symbol.value, symbol.code_bits))) return false;
        }
        const size_t length = number_in(bits, entry), back = take_number(&in, next.distance);
        next = look_up(tables, in.bits);
        LOAD_NOW(next.step);
        if (RARELY(back > (size_t)(out.next - out.start) || out.end - out.next < (ptrdiff_t)length))
            return false;
        copy_match(out.next, back, length);
        out.next += length;
    }
    return false;
}

/* `from` and `out->next` may both be past their ends. The room is then negative, and any size is refused. */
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

/* zlib allows two incomplete distance codes: none at all, and one of a single bit. They are completed here
   with the symbols 30 and 31, which inflate_block() refuses. Only the fixed code has those, and it is
   complete. */
static bool prepare_distance_code(Code *code, const uint8_t *lengths, int count) {
    uint8_t completed[FIXED_DISTANCE_SYMBOLS] = {0};
    int bits = 0;
    for (int symbol = 0; symbol < count; symbol++) bits += completed[symbol] = lengths[symbol];
    for (int spare = DISTANCE_SYMBOLS + bits; spare < FIXED_DISTANCE_SYMBOLS; spare++) completed[spare] = 1;
    return code_prepare(code, completed, FIXED_DISTANCE_SYMBOLS);
}

static bool prepare_tables(Tables *tables, const uint8_t *lengths, int literals, int distances) {
    if (!code_prepare(&tables->literal_code, lengths, literals) ||
        !prepare_distance_code(&tables->distance_code, lengths + literals, distances))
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

/* Reads the code in which a dynamic block gives its code lengths. Its own lengths are 3-bit numbers, so no
   code is longer than LENGTHS_TABLE_BITS, and every entry of the table has a step. */
KERNEL bool read_table_of_lengths(Input *in, Entry *table) {
    uint8_t lengths[LENGTH_SYMBOLS] = {0};
    Code code;
    for (int i = 0, count = 4 + (int)take(in, 4); i < count; i++) {
        if (!refill(in)) return false;
        lengths[length_symbol_order[i]] = (uint8_t)take(in, 3);
    }
    if (!code_prepare(&code, lengths, LENGTH_SYMBOLS)) return false;
    fill_table(&code, code_length, table, LENGTHS_TABLE_BITS);
    return true;
}

/* The counts can say 288 and 32, which is more than `lengths` holds, so they are checked first. */
KERNEL bool read_dynamic_codes(Input *in, Tables *tables) {
    const int literals = 257 + (int)take(in, 5), distances = 1 + (int)take(in, 5);
    Entry table[1 << LENGTHS_TABLE_BITS];
    uint8_t lengths[LITERAL_SYMBOLS + DISTANCE_SYMBOLS];
    if (literals > LITERAL_SYMBOLS || distances > DISTANCE_SYMBOLS || !read_table_of_lengths(in, table))
        return false;
    for (int done = 0; done < literals + distances;) {
        if (!refill(in)) return false;
        const size_t symbol = take_number(in, table[in->bits % (1 << LENGTHS_TABLE_BITS)]);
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

/* Decodes all that the next hint covers of a block. After a wrong one, which has cost time, no other is
   tried. If the refill fails here, it fails again in inflate_block(). */
KERNEL void follow_hint(Bytes stream, Bytes *hints, Input *in, Output *out, const Tables *tables) {
    if (size_of(*hints) < HINT_BYTES) return;
    uint64_t position = 8 * (uint64_t)(in->next - stream.start) - in->count % 64;
    if (decode_lanes(&tables->literal_code, &tables->literals, hints->start, stream, &position, &out->next,
                     out->end)) {
        hints->start += HINT_BYTES;
        *in = (Input){.next = stream.start + position / 8, .end = stream.end};
        refill(in);
        consume(in, position % 8);
    } else {
        hints->end = hints->start;
    }
}

KERNEL bool inflate_blocks(Bytes stream, Bytes *hints, Output *out, Tables *tables) {
    Input *const in = &(Input){.next = stream.start, .end = stream.end};
    if (size_of(*hints) && *hints->start++ != LANES_VERSION) hints->end = hints->start;
    tables->are_fixed = false;
    for (bool last = false; !last;) {
        if (!refill(in)) return false;
        last = take(in, 1);
        const uint32_t kind = take(in, 2);
        const bool has_codes =
            kind == FIXED ? use_fixed_codes(tables) : kind == DYNAMIC && read_dynamic_codes(in, tables);
        if (has_codes) follow_hint(stream, hints, in, out, tables);
        if (!(has_codes ? inflate_block(in, out, tables) : kind == STORED && copy_stored_block(in, out)))
            return false;
    }
    return next_whole_byte(in) == in->end && out->next == out->end;
}

bool INFLATE(Buffer *memory, Bytes stream, Bytes *hints, uint8_t *to, size_t size, Backlog *backlog) {
    Tables *tables = buffer_reserve(memory, sizeof *tables);
    Output out = {to, to, to + size, *backlog};
    if (!tables || !inflate_blocks(stream, hints, &out, tables)) return false;
    *backlog = out.backlog;
    return true;
}
