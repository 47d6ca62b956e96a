#include "name_index.h"

#include <stdbool.h>

#include "pages.h"

typedef struct {
    uint64_t high, low;
} Hash;

typedef struct {
    Hash hash;
    int64_t row;
} Entry;

static int64_t find(const Entry *entries, Range range, Hash hash) {
    for (int64_t place = range.start; place < range.stop; place++)
        if (entries[place].hash.high == hash.high && entries[place].hash.low == hash.low) return place;
    return -1;
}

PyObject *py_match_hashes(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer entries, ranges, hashes, places, rows;
    if (!PyArg_ParseTuple(args, "y*y*y*w*w*", &entries, &ranges, &hashes, &places, &rows)) return NULL;
    const Py_ssize_t size = rows.len, count = size / sizeof(int64_t), most = entries.len / sizeof(Entry);
    bool fits = ranges.len == 2 * size && hashes.len == 2 * size && places.len == size;
    for (Py_ssize_t i = 0; fits && i < count; i++) {
        const Range range = ((Range *)ranges.buf)[i];
        if (!(fits = range.start >= 0 && range.stop <= most)) break;
        const int64_t place = ((int64_t *)places.buf)[i] = find(entries.buf, range, ((Hash *)hashes.buf)[i]);
        ((int64_t *)rows.buf)[i] = place < 0 ? -1 : ((Entry *)entries.buf)[place].row;
    }
    Py_buffer *views[] = {&entries, &ranges, &hashes, &places, &rows};
    for (size_t i = 0; i < sizeof views / sizeof *views; i++) PyBuffer_Release(views[i]);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_IndexError, "the ranges do not fit the entries");
}
