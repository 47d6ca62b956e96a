#include "pages.h"

#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "bytes.h"
#include "crc32c.h"

enum { PAGE_BYTES = 4096, CHECKSUM_BYTES = 4 };
/* Getting the GIL back can take milliseconds, so it is kept to copy fewer items than this. */
enum { MANY_ITEMS = 1024 };

typedef struct {
    const uint8_t *content, *checksums;
    int64_t size;
    uint32_t *verified; /* Other threads read and write it too. */
    int64_t slots;
    bool is_slow;
    Crc32c crc32c;
} File;

/* Goes through the pages of some byte ranges. */
typedef struct {
    const Range *range, *end;
    int64_t page, end_page;
} Walk;

static int64_t pages_up_to(int64_t stop) { return (stop + PAGE_BYTES - 1) / PAGE_BYTES; }

static bool is_within(const File *file, Walk walk) {
    for (const Range *range = walk.range; range < walk.end; range++)
        if (range->start < 0 || range->start > range->stop || range->stop > file->size) return false;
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
        if (walk->range == walk->end) return -1;
        walk->page = walk->range->start / PAGE_BYTES;
        walk->end_page = pages_up_to(walk->range++->stop);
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

static bool verify_pages(const File *file, Walk walk) {
    for (int64_t page; (page = next_fresh(file, &walk)) >= 0;) {
        const int size = (int)Py_MIN(PAGE_BYTES, file->size - page * PAGE_BYTES);
        const uint32_t stored = read_little_endian(file->checksums + page * CHECKSUM_BYTES);
        if (checksum_of(file->crc32c, file->content + page * PAGE_BYTES, size) != stored) return false;
        __atomic_store_n(slot_of(file, page), (uint32_t)(page + 1), __ATOMIC_RELAXED);
    }
    return true;
}

static void copy_ranges(const File *file, Walk walk, uint8_t *out, int64_t row_bytes) {
    for (const Range *range = walk.range; range < walk.end; range++, out += row_bytes)
        memcpy(out, file->content + range->start, range->stop - range->start);
}

/* Verifies the ranges. Given `out`, it also copies each to a row of that, which must have room for it. */
static PyObject *read_ranges(const File *file, Walk walk, uint8_t *out, int64_t row_bytes) {
    if (!is_within(file, walk)) return PyErr_Format(PyExc_IndexError, "the ranges do not fit the file");
    Walk probe = walk;
    const bool any_fresh = next_fresh(file, &probe) >= 0;
    PyThreadState *paused = any_fresh || walk.end - walk.range >= MANY_ITEMS ? PyEval_SaveThread() : NULL;
    if (any_fresh && file->is_slow) ask_for_pages(file, walk);
    const double seconds = any_fresh ? touch_pages(file, walk) : 0;
    const bool is_sound = !any_fresh || verify_pages(file, walk);
    if (is_sound && out) copy_ranges(file, walk, out, row_bytes);
    if (paused) PyEval_RestoreThread(paused);
    if (!any_fresh) return Py_BuildValue("OO", Py_True, Py_None);
    return Py_BuildValue("Od", is_sound ? Py_True : Py_False, seconds);
}

/* The arguments that both functions start with. */
typedef struct {
    Py_buffer content, checksums, verified;
    int is_slow;
    unsigned long long crc32c;
} Arguments;

#define FILE_FORMAT "(y*y*w*)pK"
#define FILE_FIELDS(given) &given.content, &given.checksums, &given.verified, &given.is_slow, &given.crc32c

/* Raises ValueError and returns false if the parts are not those of one file. */
static bool open_file(const Arguments *given, File *file) {
    *file = (File){given->content.buf,
                   given->checksums.buf,
                   given->content.len,
                   given->verified.buf,
                   given->verified.len / sizeof(uint32_t),
                   given->is_slow,
                   (Crc32c)(uintptr_t)given->crc32c};
    if (file->slots && given->checksums.len == pages_up_to(file->size) * CHECKSUM_BYTES) return true;
    PyErr_SetString(PyExc_ValueError, "the checksums do not fit the file");
    return false;
}

static void release_file(Arguments *given) {
    PyBuffer_Release(&given->content);
    PyBuffer_Release(&given->checksums);
    PyBuffer_Release(&given->verified);
}

PyObject *py_verify(PyObject *Py_UNUSED(module), PyObject *args) {
    Arguments given;
    Py_buffer ranges;
    if (!PyArg_ParseTuple(args, FILE_FORMAT "y*", FILE_FIELDS(given), &ranges)) return NULL;
    File file;
    const Walk walk = {ranges.buf, (const Range *)ranges.buf + ranges.len / sizeof(Range), 0, 0};
    PyObject *result = open_file(&given, &file) ? read_ranges(&file, walk, NULL, 0) : NULL;
    release_file(&given);
    PyBuffer_Release(&ranges);
    return result;
}

static PyObject *gather(const File *file, const int64_t *items, int64_t count, int64_t item_bytes,
                        const Py_buffer *out) {
    if (item_bytes < 1) return PyErr_Format(PyExc_ValueError, "an item must have bytes");
    Range *ranges = PyMem_Malloc(count * sizeof *ranges);
    if (!ranges) return PyErr_NoMemory();
    /* An item far past the end is taken as one just past it, so that its place does not overflow. */
    const int64_t row_bytes = count ? out->len / count : 0, past_end = file->size / item_bytes + 1;
    for (int64_t i = 0; i < count; i++) {
        const int64_t start = items[i] < 0 ? 0 : Py_MIN(items[i], past_end) * item_bytes;
        ranges[i] = (Range){start, items[i] < 0 ? 0 : start + row_bytes};
    }
    PyObject *result = read_ranges(file, (Walk){ranges, ranges + count, 0, 0}, out->buf, row_bytes);
    PyMem_Free(ranges);
    return result;
}

PyObject *py_gather(PyObject *Py_UNUSED(module), PyObject *args) {
    Arguments given;
    Py_buffer items, out;
    int item_bytes;
    if (!PyArg_ParseTuple(args, FILE_FORMAT "y*iw*", FILE_FIELDS(given), &items, &item_bytes, &out))
        return NULL;
    File file;
    const int64_t count = items.len / sizeof(int64_t);
    PyObject *result = open_file(&given, &file) ? gather(&file, items.buf, count, item_bytes, &out) : NULL;
    release_file(&given);
    PyBuffer_Release(&items);
    PyBuffer_Release(&out);
    return result;
}
