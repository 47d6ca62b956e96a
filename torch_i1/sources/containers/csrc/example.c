#include "example.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "bytes.h"
#include "protobuf_output.h"

/* The size of a field with its head. */
static size_t field_size(size_t length) {
    Output head = {0};
    put_head(&head, FIELD_1, length);
    return head.size + length;
}

static bool put_string(Output *out, PyObject *value) {
    char *bytes = NULL;
    const char *data = NULL;
    Py_ssize_t size = 0;
    if (PyUnicode_CheckExact(value)) data = PyUnicode_AsUTF8AndSize(value, &size);
    else if (PyBytes_CheckExact(value) && PyBytes_AsStringAndSize(value, &bytes, &size) == 0) data = bytes;
    if (!data) return false;
    put_field(out, FIELD_1, data, (size_t)size);
    return true;
}

/* Writes the content of a BytesList, FloatList or Int64List, which are a Feature's fields 1 to 3. Returns that tag,
 * or 0 to decline. */
static uint8_t put_list(Output *out, PyObject *value) {
    if (PyFloat_CheckExact(value)) {
        const double wide = PyFloat_AsDouble(value);
        if (fabs(wide) > FLT_MAX) return 0;
        const float narrow = (float)wide;
        uint32_t bits;
        memcpy(&bits, &narrow, sizeof bits);
        const uint8_t little_endian[] = {bits, bits >> 8, bits >> 16, bits >> 24};
        put_field(out, FIELD_1, little_endian, sizeof little_endian);
        return FIELD_2;
    }
    if (PyLong_CheckExact(value) || PyBool_Check(value)) {
        int overflow;
        const uint64_t number = (uint64_t)PyLong_AsLongLongAndOverflow(value, &overflow);
        Output varint = {0};
        put_varint(&varint, number);
        put_head(out, FIELD_1, varint.size);
        put_varint(out, number);
        return overflow ? 0 : FIELD_3;
    }
    if (!PyList_CheckExact(value)) return put_string(out, value) ? FIELD_1 : 0;
    for (Py_ssize_t i = 0; i < PyList_Size(value); i++)
        if (!put_string(out, PyList_GetItem(value, i))) return 0;
    return FIELD_1;
}

static bool put_features(Output *out, PyObject *features) {
    PyObject *name, *value;
    for (Py_ssize_t place = 0; PyDict_Next(features, &place, &name, &value);) {
        if (value == Py_None) continue;
        Output key = {0}, list = {0};
        const uint8_t tag = put_list(&list, value);
        if (!tag || !PyUnicode_CheckExact(name) || !put_string(&key, name)) return false;
        put_head(out, FIELD_1, key.size + field_size(field_size(list.size)));
        put_string(out, name);
        put_head(out, FIELD_2, field_size(list.size));
        put_head(out, tag, list.size);
        put_list(out, value);
    }
    return true;
}

/* It runs no Python code and keeps the GIL, so the values are the same in both passes. */
PyObject *serialize_plain(PyObject *features) {
    Output measured = {0};
    if (!put_features(&measured, features) || measured.size > INT32_MAX / 2) {
        PyErr_Clear(); /* That of a lone surrogate. */
        Py_RETURN_NONE;
    }
    PyObject *payload = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)field_size(measured.size));
    if (!payload) return NULL;
    Output out = {(uint8_t *)PyBytes_AsString(payload), 0};
    put_head(&out, FIELD_1, measured.size);
    put_features(&out, features);
    return payload;
}
