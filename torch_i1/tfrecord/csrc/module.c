/* A chunk of records at a time. _native.pyi describes the functions. */
#include <Python.h>
#include <limits.h>

#include "example.h"

enum { HEADER_BYTES = 12, FOOTER_BYTES = 4, MAX_COLUMNS = 16 };

/* ISA-L's crc32_iscsi. */
typedef uint32_t (*Crc32c)(const uint8_t *data, int size, uint32_t initial);

static uint32_t read_u32(const uint8_t *at) { return at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24; }

static bool checksum_follows(Crc32c crc32c, const uint8_t *data, int size) {
    const uint32_t crc = ~crc32c(data, size, 0xFFFFFFFF);
    return (crc >> 15 | crc << 17) + 0xA282EAD8 == read_u32(data + size);
}

static bool is_sound(Crc32c crc32c, const Py_buffer *record) {
    const uint8_t *data = record->buf;
    const Py_ssize_t length = record->len - HEADER_BYTES - FOOTER_BYTES;
    return length >= 0 && length <= INT_MAX && read_u32(data) == length && !read_u32(data + 4) &&
           checksum_follows(crc32c, data, 8) && checksum_follows(crc32c, data + HEADER_BYTES, (int)length);
}

static PyObject *list_payloads(PyObject *records, const Py_buffer *views) {
    PyObject *payloads = PyList_New(PyTuple_Size(records));
    for (Py_ssize_t i = 0; payloads && i < PyTuple_Size(records); i++) {
        PyObject *payload =
            PySequence_GetSlice(PyTuple_GetItem(records, i), HEADER_BYTES, views[i].len - FOOTER_BYTES);
        if (!payload || PyList_SetItem(payloads, i, payload) < 0) Py_CLEAR(payloads);
    }
    return payloads;
}

static PyObject *py_sound_payloads(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *records, *result = NULL;
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "O!K", &PyTuple_Type, &records, &address)) return NULL;
    const Py_ssize_t count = PyTuple_Size(records);
    Py_buffer *views = PyMem_Calloc(count, sizeof *views);
    if (!views) return PyErr_NoMemory();
    Py_ssize_t viewed = 0, sound = 0;
    while (viewed < count && PyObject_GetBuffer(PyTuple_GetItem(records, viewed), &views[viewed], 0) == 0)
        viewed++;
    if (viewed == count) {
        Py_BEGIN_ALLOW_THREADS
        while (sound < count && is_sound((Crc32c)(uintptr_t)address, &views[sound])) sound++;
        Py_END_ALLOW_THREADS
        result = sound == count ? list_payloads(records, views) : Py_NewRef(Py_None);
    }
    while (viewed) PyBuffer_Release(&views[--viewed]);
    PyMem_Free(views);
    return result;
}

static PyObject *decode_text(Bytes value) {
    return PyUnicode_DecodeUTF8((const char *)value.start, value.end - value.start, "replace");
}

/* NULL with no exception set where the list does not suit the form. */
static PyObject *make_cell(char form, Bytes list, PyObject *payload, const uint8_t *base) {
    Bytes value;
    if (form == 'a') {
        PyObject *texts = PyList_New(0);
        while (texts && take_value(&list, &value)) {
            PyObject *text = decode_text(value);
            if (!text || PyList_Append(texts, text) < 0) Py_CLEAR(texts);
            Py_XDECREF(text);
        }
        return texts;
    }
    if (!take_value(&list, &value) || list.start != list.end) return NULL;
    if (form == 't') return decode_text(value);
    if (form == 'v') return PySequence_GetSlice(payload, value.start - base, value.end - base);
    return PyBytes_FromStringAndSize((const char *)value.start, value.end - value.start);
}

static bool append_row(PyObject *columns, PyObject *payload, const Bytes *names, const char *forms) {
    Py_buffer view;
    if (PyObject_GetBuffer(payload, &view, PyBUF_SIMPLE) < 0) return false;
    const Py_ssize_t count = PyList_Size(columns);
    const uint8_t *base = view.buf;
    Bytes lists[MAX_COLUMNS];
    bool appended = view.len && find_bytes_lists((Bytes){base, base + view.len}, names, (size_t)count, lists);
    for (Py_ssize_t i = 0; appended && i < count; i++) {
        PyObject *cell = make_cell(forms[i], lists[i], payload, base);
        appended = cell && PyList_Append(PyList_GetItem(columns, i), cell) == 0;
        Py_XDECREF(cell);
    }
    PyBuffer_Release(&view);
    return appended;
}

static PyObject *py_read_columns(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *payloads, *keys;
    const char *forms;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "O!O!s#", &PyTuple_Type, &payloads, &PyTuple_Type, &keys, &forms, &count))
        return NULL;
    if (count > MAX_COLUMNS || count != PyTuple_Size(keys)) Py_RETURN_NONE;
    Bytes names[MAX_COLUMNS];
    PyObject *columns = PyList_New(count);
    bool going = columns != NULL;
    for (Py_ssize_t i = 0; going && i < count; i++) {
        Py_ssize_t size;
        const uint8_t *name = (const uint8_t *)PyUnicode_AsUTF8AndSize(PyTuple_GetItem(keys, i), &size);
        PyObject *column = name ? PyList_New(0) : NULL;
        if ((going = column && PyList_SetItem(columns, i, column) == 0)) names[i] = (Bytes){name, name + size};
    }
    for (Py_ssize_t row = 0; going && row < PyTuple_Size(payloads); row++)
        going = append_row(columns, PyTuple_GetItem(payloads, row), names, forms);
    if (going) return columns;
    Py_XDECREF(columns);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"sound_payloads", py_sound_payloads, METH_VARARGS, NULL},
    {"read_columns", py_read_columns, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&definition); }
