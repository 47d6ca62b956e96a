/* The part of photo_inflater.h that decodes the blocks which lanes.h describes. */
#include "lanes.h"
#include "literal_table.h"

/* A round is so many lookups in each lane. It takes at most 48 of the 56 or more bits that one load gives. */
enum { LOOKUPS = 4, ROUND_BITS = LOOKUPS * LITERAL_TABLE_BITS, ROUND_LITERALS = LOOKUPS * 3 };

/* It moves down with the other bits, and so tells how many were consumed. */
#define MARKER (1ull << 63)

typedef struct {
    uint64_t position;
    uint8_t *next, *end;
} Lane;

INLINE uint64_t bits_at(const uint8_t *stream, uint64_t position) {
    uint64_t word;
    memcpy(&word, stream + position / 8, sizeof word);
    return word >> position % 8;
}

/* The rounds that start within the stream, and cannot write into the next lane. A lookup writes 4 bytes,
   which is one more than it can keep. */
INLINE size_t safe_rounds(const Lane *lane, uint64_t stream_bits) {
    if (lane->position > stream_bits || lane->next == lane->end) return 0;
    const size_t by_input = (stream_bits - lane->position) / ROUND_BITS;
    const size_t by_output = (size_t)(lane->end - lane->next - 1) / ROUND_LITERALS;
    return by_input < by_output ? by_input : by_output;
}

/* Runs `count` lanes side by side until one is nearly full. False if one meets the end of the block, whose
   step of zero holds it there. The loop thus needs no branch. */
INLINE bool run_lanes(const LiteralTable *table, Bytes stream, Lane *lanes, const int count) {
    for (;;) {
        size_t rounds = SIZE_MAX;
        uint64_t position[LANE_COUNT];
        uint8_t *next[LANE_COUNT];
        UNROLLED for (int i = 0; i < count; i++) {
            const size_t own = safe_rounds(&lanes[i], 8 * size_of(stream));
            rounds = own < rounds ? own : rounds;
            position[i] = lanes[i].position, next[i] = lanes[i].next;
        }
        if (!rounds) return true;
        do {
            uint64_t bits[LANE_COUNT];
            UNROLLED for (int i = 0; i < count; i++) bits[i] = bits_at(stream.start, position[i]) | MARKER;
            UNROLLED for (int lookup = 0; lookup < LOOKUPS; lookup++)
                UNROLLED for (int i = 0; i < count; i++) {
                const size_t index = bits[i] % LITERAL_ENTRIES, step = table->steps[index];
                memcpy(next[i], &table->entries[index], sizeof(Entry));
                bits[i] >>= step % 64;
                next[i] += step / ONE_LITERAL;
            }
            UNROLLED for (int i = 0; i < count; i++) position[i] += __builtin_clzll(bits[i]);
        } while (--rounds);
        UNROLLED for (int i = 0; i < count; i++) {
            if (next[i] == lanes[i].next) return false;
            lanes[i].position = position[i], lanes[i].next = next[i];
        }
    }
}

KERNEL bool finish_lane(const Code *code, const LiteralTable *table, Bytes stream, Lane *lane) {
    if (!run_lanes(table, stream, lane, 1)) return false;
    while (lane->next < lane->end) {
        if (lane->position > 8 * size_of(stream)) return false;
        const Symbol symbol = code_search(code, bits_at(stream.start, lane->position));
        if (symbol.value >= END_OF_BLOCK) return false;
        *lane->next++ = (uint8_t)symbol.value;
        lane->position += symbol.code_bits;
    }
    return true;
}

/* Whether each entry of its table is literals, or else the end of the block. */
static bool has_only_short_literals(const Code *code) {
    const int count = code->first_index[MAX_CODE_BITS + 1];
    uint16_t highest = 0;
    for (int i = 0; i < count; i++) highest = code->symbols[i] > highest ? code->symbols[i] : highest;
    return highest <= END_OF_BLOCK && count == code->first_index[LITERAL_TABLE_BITS + 1];
}

/* Decodes the lanes of the block whose first symbol is at bit `*position` of `stream`, and moves that and
   `*to` on past them. False, with neither moved, unless `hint` is right and `code` is one that the encoder
   could have made. It writes nothing from `end` on, and reads at most 8 bytes past the stream. */
KERNEL bool decode_lanes(const Code *code, const LiteralTable *table, const uint8_t *hint, Bytes stream,
                         uint64_t *position, uint8_t **to, const uint8_t *end) {
    const ptrdiff_t literals = read_big_endian(hint);
    if (literals * LANE_COUNT > end - *to || !has_only_short_literals(code)) return false;
    uint64_t starts[LANE_COUNT];
    Lane lanes[LANE_COUNT];
    for (int i = 0; i < LANE_COUNT; i++) {
        starts[i] = i ? starts[i - 1] + read_big_endian(hint + 4 * i) : *position;
        lanes[i] = (Lane){starts[i], *to + i * literals, *to + (i + 1) * literals};
    }
    if (!run_lanes(table, stream, lanes, LANE_COUNT)) return false;
    for (int i = 0; i < LANE_COUNT; i++)
        if ((i && lanes[i - 1].position != starts[i]) || !finish_lane(code, table, stream, &lanes[i]))
            return false;
    *position = lanes[LANE_COUNT - 1].position, *to = lanes[LANE_COUNT - 1].end;
    return true;
}
