/* An inflater made of Python functions, for wheels of `isal` that export no C symbols. */
#ifndef I1_PYTHON_INFLATER_H
#define I1_PYTHON_INFLATER_H

#include <Python.h>

#include "inflater.h"

/* An exception from either function fails the image, and stays set on the thread for the caller to raise. */
typedef struct {
    Inflater base;
    PyObject *crc32;   /* (data) -> int */
    PyObject *inflate; /* (stream, size) -> bytes, of another size if the stream is unsound */
} PythonInflater;

/* Borrows both references. */
PythonInflater python_inflater(PyObject *crc32, PyObject *inflate);

#endif
