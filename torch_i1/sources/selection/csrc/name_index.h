/* The search among the entries that name_index.py describes. */
#pragma once

#include <Python.h>

PyObject *py_match_hashes(PyObject *module, PyObject *args);
