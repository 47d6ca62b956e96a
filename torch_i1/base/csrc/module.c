/* Asks the processor what it can do. native.pyi describes the function. */
#include <Python.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

static PyObject *py_has_vpclmulqdq_without_gfni(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
#ifdef __x86_64__
    enum { EXTENDED_FEATURES = 7, GFNI = 1 << 8, VPCLMULQDQ = 1 << 10 };
    unsigned eax, ebx, ecx, edx;
    if (__builtin_cpu_supports("avx2") && __get_cpuid_count(EXTENDED_FEATURES, 0, &eax, &ebx, &ecx, &edx))
        return PyBool_FromLong((ecx & (GFNI | VPCLMULQDQ)) == VPCLMULQDQ);
#endif
    return PyBool_FromLong(0);
}

static PyMethodDef functions[] = {
    {"has_vpclmulqdq_without_gfni", py_has_vpclmulqdq_without_gfni, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&definition); }
