#include "python_inflater.h"

#include <string.h>

static uint32_t call_crc32(const Inflater *self, const uint8_t *data, size_t size) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *function = ((const PythonInflater *)self)->crc32;
    PyObject *result =
        PyErr_Occurred() ? NULL : PyObject_CallFunction(function, "y#", data, (Py_ssize_t)size);
    uint32_t crc = result ? (uint32_t)PyLong_AsUnsignedLong(result) : 0;
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return crc;
}

static bool call_inflate(const Inflater *self, Buffer *state, Bytes stream, Bytes hints, uint8_t *to,
                         size_t size) {
    (void)state, (void)hints;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *function = ((const PythonInflater *)self)->inflate;
    PyObject *result = PyErr_Occurred()
                           ? NULL
                           : PyObject_CallFunction(function, "y#n", stream.start, (Py_ssize_t)size_of(stream),
                                                   (Py_ssize_t)size);
    bool sound = result && PyBytes_Size(result) == (Py_ssize_t)size;
    if (sound) memcpy(to, PyBytes_AsString(result), size);
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return sound;
}

PythonInflater python_inflater(PyObject *crc32, PyObject *inflate) {
    return (PythonInflater){{call_crc32, call_inflate}, crc32, inflate};
}
