/* How an extension says which rows it leaves to Python. */
#pragma once

#include <Python.h>

/* On failure the list becomes NULL, with an exception set. */
static inline void append_index(PyObject **list, Py_ssize_t index) {
    PyObject *number = PyLong_FromSsize_t(index);
    if (!number || PyList_Append(*list, number) < 0) Py_CLEAR(*list);
    Py_XDECREF(number);
}
