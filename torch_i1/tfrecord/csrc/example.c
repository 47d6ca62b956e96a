#include "example.h"

#include <string.h>

#include "protobuf_output.h"

enum { MAX_LENGTH_BYTES = 4, MAX_VARINT_BYTES = 10 };

/* Leaves `message` as it is unless that field comes next, whole. */
static bool take_field(Bytes *message, uint8_t tag, Bytes *field) {
    const uint8_t *next = message->start;
    if (next == message->end || *next++ != tag) return false;
    size_t length = 0;
    for (int i = 0; i < MAX_LENGTH_BYTES && next < message->end; i++) {
        length |= (size_t)(*next & 0x7F) << 7 * i;
        if (*next++ & 0x80) continue;
        if (length > (size_t)(message->end - next)) return false;
        *field = (Bytes){next, next + length};
        message->start = field->end;
        return true;
    }
    return false;
}

static bool take_only_field(Bytes message, uint8_t tag, Bytes *field) {
    return take_field(&message, tag, field) && !size_of(message);
}

bool take_value(Bytes *list, Bytes *value) { return take_field(list, FIELD_1, value); }

bool only_value(Feature feature, Bytes *value) {
    return feature.kind == BYTE_STRINGS && take_only_field(feature.content, FIELD_1, value);
}

static bool is_bytes_list(Bytes list) {
    for (Bytes value; take_value(&list, &value);) continue;
    return !size_of(list);
}

static bool are_varints(Bytes packed) {
    int continued = 0;
    for (const uint8_t *byte = packed.start; byte < packed.end; byte++)
        if ((continued = *byte & 0x80 ? continued + 1 : 0) == MAX_VARINT_BYTES) return false;
    return !continued;
}

static bool read_feature(Bytes message, Feature *feature) {
    Bytes list;
    if (take_only_field(message, FIELD_1, &list)) {
        *feature = (Feature){BYTE_STRINGS, list};
        return is_bytes_list(list);
    }
    const bool floats = take_only_field(message, FIELD_2, &list);
    if (!floats && !take_only_field(message, FIELD_3, &list)) return false;
    *feature = (Feature){floats ? FLOATS : INTEGERS, list};
    if (size_of(list) && !take_only_field(list, FIELD_1, &feature->content)) return false;
    return floats ? size_of(feature->content) % 4 == 0 : are_varints(feature->content);
}

static bool is_ascii(Bytes text) {
    for (const uint8_t *byte = text.start; byte < text.end; byte++)
        if (*byte & 0x80) return false;
    return true;
}

bool are_equal(Bytes a, Bytes b) {
    return size_of(a) == size_of(b) && memcmp(a.start, b.start, size_of(a)) == 0;
}

static bool read_entry(Bytes entry, Bytes *key, Feature *feature) {
    Bytes message;
    return take_field(&entry, FIELD_1, key) && is_ascii(*key) && take_only_field(entry, FIELD_2, &message) &&
           read_feature(message, feature);
}

int64_t copy_other_features(Bytes payload, const Bytes *names, size_t count, size_t longest, uint8_t *out) {
    Bytes entries, entry, key, value;
    Feature feature;
    int64_t written = 0;
    if (!take_only_field(payload, FIELD_1, &entries)) return -1;
    for (const uint8_t *tag = entries.start; take_field(&entries, FIELD_1, &entry); tag = entries.start) {
        if (!read_entry(entry, &key, &feature)) return -1;
        bool wanted = !only_value(feature, &value) || size_of(value) <= longest;
        for (size_t i = 0; wanted && i < count; i++) wanted = !are_equal(key, names[i]);
        if (!wanted) continue;
        memcpy(out + written, tag, (size_t)(entry.end - tag));
        written += entry.end - tag;
    }
    return size_of(entries) ? -1 : written;
}

/* Well within the limits of value_limits.py, which judges any other record. Only a large one can reach those. */
static bool is_modest(Bytes entries) {
    enum { LARGE_BYTES = 1 << 20, MOST_VALUES = 1 << 17, MOST_INTEGER_BYTES = 1 << 25 };
    if (size_of(entries) <= LARGE_BYTES) return true;
    Bytes entry, key, value;
    Feature feature;
    size_t values = 0, integer_bytes = 0;
    while (++values <= MOST_VALUES && take_field(&entries, FIELD_1, &entry)) {
        if (!read_entry(entry, &key, &feature)) return false;
        if (feature.kind == INTEGERS) integer_bytes += size_of(feature.content);
        while (feature.kind == BYTE_STRINGS && take_value(&feature.content, &value)) values++;
    }
    return values <= MOST_VALUES && integer_bytes <= MOST_INTEGER_BYTES;
}

bool find_features(Bytes payload, const Bytes *names, size_t count, Feature *features) {
    Bytes entries, entry, key;
    Feature feature;
    memset(features, 0, count * sizeof *features);
    if (!take_only_field(payload, FIELD_1, &entries) || !is_modest(entries)) return false;
    while (take_field(&entries, FIELD_1, &entry)) {
        if (!read_entry(entry, &key, &feature)) return false;
        for (size_t i = 0; i < count; i++) {
            if (!are_equal(key, names[i])) continue;
            if (features[i].kind != ABSENT) return false;
            features[i] = feature;
        }
    }
    return !size_of(entries);
}
