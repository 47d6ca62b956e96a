/* A chunk of records at a time. native.pyi describes the functions. */
#include <Python.h>
#include <limits.h>

#include "crc32c.h"
#include "example.h"
#include "kept.h"
#include "slices.h"
#include "texts.h"

enum { HEADER_BYTES = 12, FOOTER_BYTES = 4, FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES };
/* Fewer bytes than this are checked in microseconds, and getting the GIL back can take milliseconds. */
enum { RELEASE_GIL_FROM_BYTES = 1 << 17 };

static bool checksum_follows(Crc32c crc32c, const uint8_t *data, int size) {
    const uint32_t crc = checksum_of(crc32c, data, size);
    return (crc >> 15 | crc << 17) + 0xA282EAD8 == read_little_endian(data + size);
}

static bool narrow_to_payload(Crc32c crc32c, Bytes *record) {
    const uint8_t *data = record->start;
    const int64_t length = (int64_t)size_of(*record) - FRAME_BYTES;
    if (length < 0 || length > INT_MAX || read_little_endian(data) != length || read_little_endian(data + 4))
        return false;
    *record = (Bytes){data + HEADER_BYTES, record->end - FOOTER_BYTES};
    return checksum_follows(crc32c, data, 8) && checksum_follows(crc32c, record->start, (int)length);
}

/* Releases the slices. Returns the bounds that their rows have now if all are done, else None. */
static PyObject *finish_narrowing(Slices *slices, Py_ssize_t done) {
    PyObject *bounds = done == slices->count ? bounds_of(slices, slices->rows, 1) : Py_NewRef(Py_None);
    release_slices(slices);
    return bounds;
}

static PyObject *py_sound_payloads(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *bounds;
    unsigned long long address;
    Slices records;
    if (!PyArg_ParseTuple(args, "OOK", &buffers, &bounds, &address) ||
        !view_slices(buffers, bounds, &records))
        return NULL;
    Py_ssize_t done = 0;
    Py_BEGIN_ALLOW_THREADS
    while (done < records.count && narrow_to_payload((Crc32c)(uintptr_t)address, &records.rows[done])) done++;
    Py_END_ALLOW_THREADS
    return finish_narrowing(&records, done);
}

/* Returns the number of edges that it wrote. Each record takes FRAME_BYTES or more of the `size`. */
static size_t find_edges(Crc32c crc32c, const uint8_t *data, int64_t size, int64_t reach, int64_t longest,
                         uint32_t *edges) {
    for (size_t count = 0, at = 0;;) {
        edges[count++] = (uint32_t)at;
        const int64_t room = size - (int64_t)at - FRAME_BYTES; /* For the payload. */
        if ((int64_t)at >= reach || room < 0) return count;
        const int64_t length = read_little_endian(data + at);
        if (length > room || length > longest) return count;
        Bytes record = {data + at, data + at + length + FRAME_BYTES};
        if (!narrow_to_payload(crc32c, &record)) return count;
        at += (size_t)length + FRAME_BYTES;
    }
}

static PyObject *py_sound_edges(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    long long reach, longest;
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "y*LLK", &data, &reach, &longest, &address)) return NULL;
    const int64_t size = Py_MIN(data.len, INT_MAX); /* So that every edge fits 32 bits. */
    uint32_t *edges = PyMem_Malloc((size_t)(size / FRAME_BYTES + 1) * sizeof *edges);
    PyThreadState *paused = size >= RELEASE_GIL_FROM_BYTES ? PyEval_SaveThread() : NULL;
    size_t count = edges ? find_edges((Crc32c)(uintptr_t)address, data.buf, size, reach, longest, edges) : 0;
    if (paused) PyEval_RestoreThread(paused);
    PyObject *found =
        edges ? PyBytes_FromStringAndSize((char *)edges, count * sizeof *edges) : PyErr_NoMemory();
    PyMem_Free(edges);
    PyBuffer_Release(&data);
    return found;
}

/* One cell for each name: the whole BytesList in the column `listed`, and its only value in all others. */
static bool find_cells(Bytes payload, const Slices *names, Py_ssize_t listed, Feature *found, Bytes *cells) {
    if (!find_features(payload, names->rows, (size_t)names->count, found)) return false;
    for (Py_ssize_t i = 0; i < names->count; i++) {
        cells[i] = found[i].content;
        if (i == listed ? found[i].kind != BYTE_STRINGS : !only_value(found[i], &cells[i])) return false;
    }
    return true;
}

static PyObject *list_columns(const Slices *payloads, const Slices *names, Py_ssize_t listed, Feature *found,
                              Bytes *cells) {
    const Py_ssize_t width = names->count;
    Py_ssize_t done = 0;
    Py_BEGIN_ALLOW_THREADS
    while (done < payloads->count &&
           find_cells(payloads->rows[done], names, listed, found, cells + done * width))
        done++;
    Py_END_ALLOW_THREADS
    if (done < payloads->count) Py_RETURN_NONE;
    PyObject *columns = PyList_New(width);
    for (Py_ssize_t i = 0; columns && i < width; i++) {
        PyObject *column = bounds_of(payloads, cells + i, width);
        if (!column || PyList_SetItem(columns, i, column) < 0) Py_CLEAR(columns);
    }
    return columns;
}

/* One cell for each pair of names. The first row sets the `forms`, which all later ones must have. */
static bool find_kept_cells(Bytes payload, const Slices *names, bool first, Form *forms, Feature *found,
                            Bytes *cells) {
    if (!find_features(payload, names->rows, (size_t)names->count, found)) return false;
    for (Py_ssize_t i = 0; i < names->count / 2; i++) {
        Form form;
        if (!read_form(found + 2 * i, &form, &cells[i])) return false;
        if (first) forms[i] = form;
        if (!are_alike(&form, &forms[i])) return false;
    }
    return true;
}

static PyObject *list_kept(const Slices *payloads, const Slices *names, Py_ssize_t Py_UNUSED(listed),
                           Feature *found, Bytes *cells) {
    const Py_ssize_t width = names->count / 2;
    Py_ssize_t done = 0;
    Form *forms = PyMem_Calloc(width, sizeof *forms);
    if (!forms) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    while (done < payloads->count &&
           find_kept_cells(payloads->rows[done], names, done == 0, forms, found, cells + done * width))
        done++;
    Py_END_ALLOW_THREADS
    const bool taken = done && done == payloads->count;
    PyObject *columns = taken ? PyList_New(width) : Py_NewRef(Py_None);
    for (Py_ssize_t i = 0; taken && columns && i < width; i++) {
        const Form form = forms[i];
        PyObject *column =
            Py_BuildValue("iny#N", (int)form.kind, (Py_ssize_t)form.length, form.type.start,
                          (Py_ssize_t)size_of(form.type), bounds_of(payloads, cells + i, width));
        if (!column || PyList_SetItem(columns, i, column) < 0) Py_CLEAR(columns);
    }
    PyMem_Free(forms);
    return columns;
}

typedef PyObject *(*ListColumns)(const Slices *, const Slices *, Py_ssize_t, Feature *, Bytes *);

/* Calls `list` with room for one record's features, and for a cell of each name in each record. */
static PyObject *find_columns(PyObject *args, ListColumns list) {
    PyObject *buffers, *bounds, *wanted, *columns = NULL;
    Py_ssize_t listed = -1;
    Slices names, payloads;
    if (!PyArg_ParseTuple(args, "OOO|n", &buffers, &bounds, &wanted, &listed) ||
        !view_slices(wanted, Py_None, &names))
        return NULL;
    if (view_slices(buffers, bounds, &payloads)) {
        Feature *found = PyMem_Calloc(names.count, sizeof *found);
        Bytes *cells = PyMem_Calloc(payloads.count * names.count, sizeof *cells);
        columns = found && cells ? list(&payloads, &names, listed, found, cells) : PyErr_NoMemory();
        PyMem_Free(found);
        PyMem_Free(cells);
        release_slices(&payloads);
    }
    release_slices(&names);
    return columns;
}

static PyObject *py_find_features(PyObject *Py_UNUSED(module), PyObject *args) {
    return find_columns(args, list_columns);
}

static PyObject *list_other_features(const Slices *payloads, const Slices *names, size_t longest) {
    size_t room = 1;
    for (Py_ssize_t row = 0; row < payloads->count; row++) room = Py_MAX(room, size_of(payloads->rows[row]));
    uint8_t *copy = PyMem_Malloc(room);
    PyObject *list = copy ? PyList_New(payloads->count) : PyErr_NoMemory();
    for (Py_ssize_t row = 0; list && row < payloads->count; row++) {
        const int64_t size =
            copy_other_features(payloads->rows[row], names->rows, (size_t)names->count, longest, copy);
        if (size < 0) {
            Py_DECREF(list);
            list = Py_NewRef(Py_None);
            break;
        }
        PyObject *features = PyBytes_FromStringAndSize((char *)copy, (Py_ssize_t)size);
        if (!features || PyList_SetItem(list, row, features) < 0) Py_CLEAR(list);
    }
    PyMem_Free(copy);
    return list;
}

static PyObject *py_other_features(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *bounds, *unwanted, *list = NULL;
    Py_ssize_t longest;
    Slices names, payloads;
    if (!PyArg_ParseTuple(args, "OOOn", &buffers, &bounds, &unwanted, &longest) ||
        !view_slices(unwanted, Py_None, &names))
        return NULL;
    if (view_slices(buffers, bounds, &payloads)) {
        list = list_other_features(&payloads, &names, (size_t)longest);
        release_slices(&payloads);
    }
    release_slices(&names);
    return list;
}

static PyObject *py_find_kept(PyObject *Py_UNUSED(module), PyObject *args) {
    return find_columns(args, list_kept);
}

static PyObject *py_copy_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *bounds, *result = NULL;
    int varints;
    Py_buffer out;
    Slices contents;
    if (!PyArg_ParseTuple(args, "OOpw*", &buffers, &bounds, &varints, &out)) return NULL;
    if (view_slices(buffers, bounds, &contents)) {
        const size_t size = contents.count ? (size_t)(out.len / contents.count) : 0;
        Py_ssize_t done = 0;
        PyThreadState *paused = out.len >= RELEASE_GIL_FROM_BYTES ? PyEval_SaveThread() : NULL;
        while (done < contents.count &&
               copy_row(contents.rows[done], varints, (uint8_t *)out.buf + done * size, size))
            done++;
        if (paused) PyEval_RestoreThread(paused);
        if (done == contents.count) result = Py_NewRef(Py_None);
        else PyErr_SetString(PyExc_ValueError, "the rows do not fit the output");
        release_slices(&contents);
    }
    PyBuffer_Release(&out);
    return result;
}

static PyObject *py_copy_end_to_end(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *bounds, *result = NULL;
    Py_buffer out;
    Slices pieces;
    if (!PyArg_ParseTuple(args, "OOw*", &buffers, &bounds, &out)) return NULL;
    if (view_slices(buffers, bounds, &pieces)) {
        size_t filled = 0, size;
        Py_ssize_t done = 0;
        PyThreadState *paused = out.len >= RELEASE_GIL_FROM_BYTES ? PyEval_SaveThread() : NULL;
        for (; done < pieces.count && (size = size_of(pieces.rows[done])) <= (size_t)out.len - filled;
             done++) {
            if (size) memcpy((uint8_t *)out.buf + filled, pieces.rows[done].start, size);
            filled += size;
        }
        if (paused) PyEval_RestoreThread(paused);
        if (done == pieces.count) result = Py_NewRef(Py_None);
        else PyErr_SetString(PyExc_ValueError, "the pieces do not fit the output");
        release_slices(&pieces);
    }
    PyBuffer_Release(&out);
    return result;
}

static PyObject *py_choose_texts(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *bounds;
    int shortest_first;
    unsigned long long among;
    const char *draws;
    Py_ssize_t draw_bytes, done = 0;
    Slices lists;
    if (!PyArg_ParseTuple(args, "OOpKy#", &buffers, &bounds, &shortest_first, &among, &draws, &draw_bytes) ||
        !view_slices(buffers, bounds, &lists))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (uint64_t draw; done < lists.count && done < draw_bytes / (Py_ssize_t)sizeof draw; done++) {
        memcpy(&draw, draws + done * sizeof draw, sizeof draw);
        if (!choose_text(lists.rows[done], shortest_first, among, draw, &lists.rows[done])) break;
    }
    Py_END_ALLOW_THREADS
    return finish_narrowing(&lists, done);
}

/* It keeps the GIL, so the cells are the same when they are measured and when they are written. */
static PyObject *py_split_cells(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *bounds;
    char separator;
    Slices cells;
    if (!PyArg_ParseTuple(args, "OOc", &buffers, &bounds, &separator) ||
        !view_slices(buffers, bounds, &cells))
        return NULL;
    size_t size = 0;
    for (Py_ssize_t row = 0; row < cells.count; row++)
        size += write_list(cells.rows[row], (uint8_t)separator, NULL);
    PyObject *lists = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    PyObject *table = lists ? PyBytes_FromStringAndSize(NULL, cells.count * (Py_ssize_t)sizeof(Bound)) : NULL;
    Bound bound = {0, 0};
    for (Py_ssize_t row = 0; table && row < cells.count; row++, bound.start = bound.stop) {
        uint8_t *out = (uint8_t *)PyBytes_AsString(lists) + bound.start;
        bound.stop += (int64_t)write_list(cells.rows[row], (uint8_t)separator, out);
        memcpy(PyBytes_AsString(table) + row * sizeof bound, &bound, sizeof bound);
    }
    release_slices(&cells);
    return Py_BuildValue("NN", lists, table);
}

static PyObject *decode_text(Bytes value) {
    return PyUnicode_DecodeUTF8((const char *)value.start, (Py_ssize_t)size_of(value), "replace");
}

static PyObject *copy_value(Bytes value) {
    return PyBytes_FromStringAndSize((const char *)value.start, (Py_ssize_t)size_of(value));
}

static PyObject *list_values(Bytes list, PyObject *(*convert)(Bytes)) {
    PyObject *items = PyList_New(0);
    for (Bytes value; items && take_value(&list, &value);) {
        PyObject *item = convert(value);
        if (!item || PyList_Append(items, item) < 0) Py_CLEAR(items);
        Py_XDECREF(item);
    }
    return items;
}

static PyObject *decode_list(Bytes list) { return list_values(list, decode_text); }

static PyObject *copy_one_or_list(Bytes list) {
    Bytes value;
    return only_value((Feature){BYTE_STRINGS, list}, &value) ? copy_value(value)
                                                             : list_values(list, copy_value);
}

static PyObject *decode_each(PyObject *args, PyObject *(*decode)(Bytes)) {
    PyObject *buffers, *bounds;
    Slices slices;
    if (!PyArg_ParseTuple(args, "OO", &buffers, &bounds) || !view_slices(buffers, bounds, &slices))
        return NULL;
    PyObject *column = PyList_New(slices.count);
    for (Py_ssize_t row = 0; column && row < slices.count; row++) {
        PyObject *cell = decode(slices.rows[row]);
        if (!cell || PyList_SetItem(column, row, cell) < 0) Py_CLEAR(column);
    }
    release_slices(&slices);
    return column;
}

static PyObject *py_decode_texts(PyObject *Py_UNUSED(module), PyObject *args) {
    return decode_each(args, decode_text);
}

static PyObject *py_decode_lists(PyObject *Py_UNUSED(module), PyObject *args) {
    return decode_each(args, decode_list);
}

static PyObject *py_copy_values(PyObject *Py_UNUSED(module), PyObject *args) {
    return decode_each(args, copy_one_or_list);
}

static PyMethodDef functions[] = {
    {"sound_payloads", py_sound_payloads, METH_VARARGS, NULL},
    {"sound_edges", py_sound_edges, METH_VARARGS, NULL},
    {"find_features", py_find_features, METH_VARARGS, NULL},
    {"other_features", py_other_features, METH_VARARGS, NULL},
    {"find_kept", py_find_kept, METH_VARARGS, NULL},
    {"copy_rows", py_copy_rows, METH_VARARGS, NULL},
    {"copy_end_to_end", py_copy_end_to_end, METH_VARARGS, NULL},
    {"copy_values", py_copy_values, METH_VARARGS, NULL},
    {"choose_texts", py_choose_texts, METH_VARARGS, NULL},
    {"split_cells", py_split_cells, METH_VARARGS, NULL},
    {"decode_texts", py_decode_texts, METH_VARARGS, NULL},
    {"decode_lists", py_decode_lists, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&definition); }
