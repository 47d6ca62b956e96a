/* Verifying pages of a mapped file without the GIL. native.pyi describes the functions, and mapped.py the
 * file. */
#include <Python.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "bytes.h"
#include "crc32c.h"
#include "name_index.h"

enum { PAGE_BYTES = 4096, CHECKSUM_BYTES = 4 };

typedef struct {
    const uint8_t *content, *checksums;
    int64_t size;
    uint32_t *verified; /* Other threads read and write it too. */
    int64_t slots;
} File;

/* Goes through the pages of some byte ranges. */
typedef struct {
    const int64_t *start, *stop, *last_stop;
    int64_t page, end_page;
} Walk;

static int64_t pages_up_to(int64_t stop) { return (stop + PAGE_BYTES - 1) / PAGE_BYTES; }

static bool is_within(const File *file, Walk walk) {
    for (; walk.stop < walk.last_stop; walk.start++, walk.stop++)
        if (*walk.start < 0 || *walk.start > *walk.stop || *walk.stop > file->size) return false;
    return true;
}

static uint32_t *slot_of(const File *file, int64_t page) { return &file->verified[page % file->slots]; }

/* The next page that has not been verified, or -1. */
static int64_t next_fresh(const File *file, Walk *walk) {
    for (;;) {
        while (walk->page < walk->end_page) {
            const int64_t page = walk->page++;
            if (__atomic_load_n(slot_of(file, page), __ATOMIC_RELAXED) != page + 1) return page;
        }
        if (walk->stop == walk->last_stop) return -1;
        walk->page = *walk->start++ / PAGE_BYTES;
        walk->end_page = pages_up_to(*walk->stop++);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void ask_for_pages(const File *file, Walk walk) {
    const uintptr_t system_page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (int64_t page; (page = next_fresh(file, &walk)) >= 0;) {
        const uintptr_t address = (uintptr_t)(file->content + page * PAGE_BYTES);
        posix_madvise((void *)(address - address % system_page), PAGE_BYTES, POSIX_MADV_WILLNEED);
    }
}

/* Returns the seconds that each took to come into memory. */
static double touch_pages(const File *file, Walk walk) {
    const double began = now();
    int64_t count = 0;
    for (int64_t page; (page = next_fresh(file, &walk)) >= 0; count++)
        (void)*(const volatile uint8_t *)(file->content + page * PAGE_BYTES);
    return count ? (now() - began) / count : 0;
}

static bool verify_pages(const File *file, Walk walk, Crc32c crc32c) {
    for (int64_t page; (page = next_fresh(file, &walk)) >= 0;) {
        const int size = (int)Py_MIN(PAGE_BYTES, file->size - page * PAGE_BYTES);
        const uint32_t stored = read_little_endian(file->checksums + page * CHECKSUM_BYTES);
        if (checksum_of(crc32c, file->content + page * PAGE_BYTES, size) != stored) return false;
        __atomic_store_n(slot_of(file, page), (uint32_t)(page + 1), __ATOMIC_RELAXED);
    }
    return true;
}

static PyObject *verify(const File *file, Walk walk, bool is_slow, Crc32c crc32c) {
    /* Getting the GIL back can take milliseconds, so it is kept if there is nothing to do. */
    Walk probe = walk;
    if (next_fresh(file, &probe) < 0) return Py_BuildValue("OO", Py_True, Py_None);
    PyThreadState *paused = PyEval_SaveThread();
    if (is_slow) ask_for_pages(file, walk);
    const double seconds = touch_pages(file, walk);
    const bool is_sound = verify_pages(file, walk, crc32c);
    PyEval_RestoreThread(paused);
    return Py_BuildValue("Od", is_sound ? Py_True : Py_False, seconds);
}

static PyObject *py_verify(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer content, checksums, verified, starts, stops;
    int is_slow;
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "y*y*w*y*y*pK", &content, &checksums, &verified, &starts, &stops, &is_slow,
                          &address))
        return NULL;
    const File file = {content.buf, checksums.buf, content.len, verified.buf,
                       verified.len / sizeof(uint32_t)};
    const Walk walk = {starts.buf, stops.buf, (const int64_t *)stops.buf + stops.len / sizeof(int64_t), 0, 0};
    const bool fits = file.slots && checksums.len == pages_up_to(file.size) * CHECKSUM_BYTES &&
                      starts.len == stops.len && is_within(&file, walk);
    PyObject *result = fits ? verify(&file, walk, is_slow, (Crc32c)(uintptr_t)address)
                            : PyErr_Format(PyExc_IndexError, "the ranges do not fit the file");
    Py_buffer *views[] = {&content, &checksums, &verified, &starts, &stops};
    for (size_t i = 0; i < sizeof views / sizeof *views; i++) PyBuffer_Release(views[i]);
    return result;
}

static PyMethodDef functions[] = {
    {"verify", py_verify, METH_VARARGS, NULL},
    {"match_hashes", py_match_hashes, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&definition); }
