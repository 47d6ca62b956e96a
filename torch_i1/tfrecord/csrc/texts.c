#include "texts.h"

#include <string.h>

#include "example.h"
#include "protobuf_output.h"

enum { MAX_RANKED = 64 };

static bool starts_with_eight_ascii(Bytes text) {
    uint64_t word;
    if (size_of(text) < sizeof word) return false;
    memcpy(&word, text.start, sizeof word);
    return !(word & 0x8080808080808080);
}

/* The bytes of the first character, or 0 if it is cut off, overlong, a surrogate or beyond Unicode. */
static size_t character_bytes(Bytes text) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t lead = text.start[0];
    if (lead < 0x80) return 1;
    const size_t size = lead < 0xC0 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : lead < 0xF8 ? 4 : 0;
    if (!size || size > size_of(text)) return 0;
    uint32_t code = lead & 0x7F >> size;
    for (size_t i = 1; i < size; i++) {
        if (text.start[i] >> 6 != 2) return 0;
        code = code << 6 | (text.start[i] & 0x3F);
    }
    return code < least[size] || code > 0x10FFFF || code >> 11 == 0xD800 >> 11 ? 0 : size;
}

static bool count_characters(Bytes text, size_t *count) {
    for (*count = 0; size_of(text);) {
        const bool ascii = starts_with_eight_ascii(text);
        const size_t size = ascii ? 8 : character_bytes(text);
        if (!size) return false;
        text.start += size;
        *count += ascii ? 8 : 1;
    }
    return true;
}

/* Its place in the list. Of equal lengths the earlier comes first. */
static bool find_by_length(Bytes list, uint64_t rank, uint64_t *place) {
    size_t lengths[MAX_RANKED], count = 0;
    for (Bytes text; take_value(&list, &text); count++)
        if (count == MAX_RANKED || !count_characters(text, &lengths[count])) return false;
    for (*place = 0;; ++*place) {
        uint64_t before = 0;
        for (size_t i = 0; i < count; i++) before += lengths[i] < lengths[*place] + (i < *place);
        if (before == rank) return true;
    }
}

bool choose_text(Bytes list, bool shortest_first, uint64_t among, uint64_t draw, Bytes *chosen) {
    uint64_t count = 0;
    for (Bytes rest = list; take_value(&rest, chosen);) count++;
    if (!count) *chosen = (Bytes){list.start, list.start};
    if (count < 2) return true;
    uint64_t place = draw % (among && among < count ? among : count);
    if (shortest_first && !find_by_length(list, place, &place)) return false;
    do take_value(&list, chosen);
    while (place--);
    return true;
}

size_t write_list(Bytes cell, uint8_t separator, uint8_t *out) {
    Output list = {out, 0};
    while (size_of(cell)) {
        const uint8_t *end = memchr(cell.start, separator, size_of(cell));
        const size_t length = end ? (size_t)(end - cell.start) : size_of(cell);
        if (length) put_field(&list, FIELD_1, cell.start, length);
        cell.start += length + (end != NULL);
    }
    return list.size;
}
