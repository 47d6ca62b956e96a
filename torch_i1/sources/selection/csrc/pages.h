/* Verified reading of the mapped files that mapped.py describes. */
#pragma once

#include <Python.h>
#include <stdint.h>

typedef struct {
    int64_t start, stop;
} Range;

PyObject *py_verify(PyObject *module, PyObject *args);
PyObject *py_gather(PyObject *module, PyObject *args);
