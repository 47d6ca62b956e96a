/* The selection's extension. native.pyi describes its functions. */
#include <Python.h>

#include "name_index.h"
#include "pages.h"

static PyMethodDef functions[] = {
    {"verify", py_verify, METH_VARARGS, NULL},
    {"gather", py_gather, METH_VARARGS, NULL},
    {"match_hashes", py_match_hashes, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&definition); }
