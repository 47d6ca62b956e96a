#include <Python.h>
/* Python.h must come first. */
#include "crc32.h"

static uint32_t call_isal(void *address, Bytes data) {
    return ((uint32_t (*)(uint32_t initial, const uint8_t *data, uint64_t size))address)(0, data.start,
                                                                                         size_of(data));
}

static uint32_t call_python(void *function, Bytes data) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyErr_Occurred()
                           ? NULL
                           : PyObject_CallFunction(function, "y#", data.start, (Py_ssize_t)size_of(data));
    uint32_t crc = result ? (uint32_t)PyLong_AsUnsignedLong(result) : 0;
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return crc;
}

Crc32 crc32_at(void *address) { return (Crc32){call_isal, address}; }
Crc32 crc32_from_python(void *function) { return (Crc32){call_python, function}; }
