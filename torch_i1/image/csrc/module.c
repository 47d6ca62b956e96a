/* The Python module. native.pyi describes its functions. */
#include <Python.h>
#include <stdlib.h>

#include "arguments.h"
#include "decode.h"
#include "indices.h"
#include "lane_encoder.h"
#include "lanes.h"
#include "png_filters.h"
#include "slices.h"

/* Idle workspaces, as many as threads have ever decoded at once. The GIL guards the list. */
typedef struct Pooled {
    Workspace workspace;
    struct Pooled *next;
} Pooled;

static Pooled *idle;

static const Kernels *choose_kernels(int vector) { return vector ? best_kernels() : &portable_kernels; }

static Pooled *borrow_workspace(int vector, int pass_order, unsigned resample) {
    Pooled *pooled = idle ? idle : calloc(1, sizeof *pooled);
    if (!pooled) return NULL;
    idle = pooled->next;
    pooled->workspace.placer.kernels = choose_kernels(vector);
    pooled->workspace.placer.pass_order = (PassOrder)pass_order;
    pooled->workspace.placer.resample = (Resample)(resample % RESAMPLE_COUNT);
    return pooled;
}

static void return_workspace(Pooled *pooled) {
    pooled->next = idle;
    idle = pooled;
}

/* None leaves the library's version at 0. */
static bool parse_libjpeg(PyObject *object, Libjpeg *library) {
    int version = 0;
    unsigned long long state_bytes = 0, at[LIBJPEG_FUNCTIONS] = {0};
    if (object != Py_None && !PyArg_ParseTuple(object, "iKKKKKKKKK", &version, &state_bytes, &at[0], &at[1],
                                               &at[2], &at[3], &at[4], &at[5], &at[6], &at[7]))
        return false;
    *library = libjpeg_at(state_bytes <= LIBJPEG_STRUCT_BYTES ? version : 0, state_bytes,
                          (uintptr_t[]){at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]});
    return true;
}

typedef struct {
    Py_buffer output;
    Target target;
    bool viewed, decoded;
} Job;

/* One array for each image, or the rows of one array, which spares making and viewing them. */
typedef struct {
    PyObject *arrays;
    Py_buffer batch;
    SampleType type;
} Outputs;

static bool view_outputs(PyObject *object, Py_ssize_t count, Outputs *outputs) {
    outputs->arrays = PyTuple_Check(object) ? object : NULL;
    if (outputs->arrays) return PyTuple_Size(object) == count;
    return view_samples(object, &outputs->batch, &outputs->type) && outputs->batch.ndim == 4 &&
           outputs->batch.shape[0] == count;
}

static bool view_job(PyObject *placements, const Outputs *outputs, Py_ssize_t row, double max_pixels,
                     Job *jobs) {
    PyObject *placement = PyTuple_GetItem(placements, row);
    Job *job = &jobs[row];
    if (outputs->arrays)
        return view_target(placement, PyTuple_GetItem(outputs->arrays, row), max_pixels, &job->output,
                           &job->target);
    const Py_buffer *batch = &outputs->batch;
    const bool as_before = row && jobs[row - 1].viewed && placement == PyTuple_GetItem(placements, row - 1);
    if (as_before) job->target = jobs[row - 1].target;
    job->target.type = outputs->type;
    job->target.samples = (uint8_t *)batch->buf + row * (batch->len / batch->shape[0]);
    return as_before || aim_target(placement, max_pixels, batch->shape + 1, &job->target);
}

static PyObject *py_decode_images(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *bounds, *placements, *arrays, *isal, *turbo;
    double max_pixels;
    int vector, pass_order, scaled;
    unsigned resample;
    Libjpeg libjpeg;
    Slices images;
    if (!PyArg_ParseTuple(args, "OOO!OdpiIpOO", &buffers, &bounds, &PyTuple_Type, &placements, &arrays,
                          &max_pixels, &vector, &pass_order, &resample, &scaled, &isal, &turbo) ||
        !parse_libjpeg(turbo, &libjpeg) || !view_slices(buffers, bounds, &images))
        return NULL;
    const Crc32 crc32 = PyLong_Check(isal) ? crc32_at(PyLong_AsVoidPtr(isal)) : crc32_from_python(isal);
    const Py_ssize_t count = images.count;
    Job *jobs = PyMem_Calloc(count, sizeof *jobs);
    Pooled *pooled = jobs ? borrow_workspace(vector, pass_order, resample) : NULL;
    if (!pooled) {
        PyMem_Free(jobs);
        release_slices(&images);
        return PyErr_NoMemory();
    }
    Outputs outputs = {0};
    const bool matched = PyTuple_Size(placements) == count && view_outputs(arrays, count, &outputs);
    for (Py_ssize_t i = 0; matched && i < count; i++)
        jobs[i].viewed = view_job(placements, &outputs, i, max_pixels, jobs);

    Py_BEGIN_ALLOW_THREADS
    for (Job *job = jobs; job < jobs + count; job++) {
        if (!job->viewed) continue;
        Workspace *workspace = &pooled->workspace;
        const uint8_t *data = images.rows[job - jobs].start;
        const size_t size = size_of(images.rows[job - jobs]);
        const bool is_last = job == jobs + count - 1;
        job->decoded = decode_png(workspace, crc32, data, size, max_pixels, &job->target, is_last) ||
                       (libjpeg.version &&
                        decode_jpeg(workspace, &libjpeg, data, size, scaled, max_pixels, &job->target));
        workspace_trim(workspace);
    }
    placer_flush(&pooled->workspace.placer);
    Py_END_ALLOW_THREADS

    return_workspace(pooled);
    PyBuffer_Release(&outputs.batch);
    for (Job *job = jobs; job < jobs + count; job++) PyBuffer_Release(&job->output);
    release_slices(&images);
    PyObject *declined = PyErr_Occurred() ? NULL : list_undone(&jobs->decoded, sizeof *jobs, count);
    PyMem_Free(jobs);
    return declined;
}

static PyObject *py_common_start(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *bounds;
    Py_ssize_t size, alike = 0;
    Slices images;
    if (!PyArg_ParseTuple(args, "OOn", &buffers, &bounds, &size) || !view_slices(buffers, bounds, &images))
        return NULL;
    while (alike < images.count && size_of(images.rows[alike]) >= (size_t)size &&
           memcmp(images.rows[alike].start, images.rows[0].start, (size_t)size) == 0)
        alike++;
    PyObject *start = alike && alike == images.count
                          ? PyBytes_FromStringAndSize((const char *)images.rows[0].start, size)
                          : Py_NewRef(Py_None);
    release_slices(&images);
    return start;
}

static PyObject *py_jpeg_sizes(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *bounds;
    double max_pixels;
    Slices images;
    if (!PyArg_ParseTuple(args, "OOd", &buffers, &bounds, &max_pixels) ||
        !view_slices(buffers, bounds, &images))
        return NULL;
    PyObject *sizes = PyTuple_New(images.count);
    for (Py_ssize_t row = 0; sizes && row < images.count; row++) {
        Jpeg jpeg;
        PyObject *size = jpeg_read(images.rows[row].start, size_of(images.rows[row]), max_pixels, &jpeg)
                             ? Py_BuildValue("ii", jpeg.height, jpeg.width)
                             : Py_NewRef(Py_None);
        if (!size || PyTuple_SetItem(sizes, row, size) < 0) Py_CLEAR(sizes);
    }
    release_slices(&images);
    return sizes;
}

static PyObject *py_place(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source, *placement, *array;
    int height, width, vector, pass_order;
    unsigned resample;
    double max_pixels;
    if (!PyArg_ParseTuple(args, "O(ii)OOdpiI", &source, &height, &width, &placement, &array, &max_pixels,
                          &vector, &pass_order, &resample))
        return NULL;
    const uint8_t *pixels = find_pixels(source, height, width);
    Py_buffer output = {0};
    Target target;
    const bool viewed = pixels && view_target(placement, array, max_pixels, &output, &target);
    Pooled *pooled = viewed ? borrow_workspace(vector, pass_order, resample) : NULL;
    bool placed = false;
    if (pooled) {
        Py_BEGIN_ALLOW_THREADS
        placed = place_pixels(&pooled->workspace, pixels, height, width, &target);
        workspace_trim(&pooled->workspace);
        Py_END_ALLOW_THREADS
        return_workspace(pooled);
    }
    PyBuffer_Release(&output);
    return PyBool_FromLong(placed);
}

static PyObject *py_convert(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source, *array;
    int vector;
    if (!PyArg_ParseTuple(args, "OOp", &source, &array, &vector)) return NULL;
    Py_buffer pixels = {0}, output = {0};
    SampleType type;
    const bool fit = view_bytes(source, &pixels) && view_samples(array, &output, &type) &&
                     output.len / output.itemsize == pixels.len;
    if (fit) {
        const Kernels *kernels = choose_kernels(vector);
        Py_BEGIN_ALLOW_THREADS
        if (pixels.buf != output.buf) kernels->convert(pixels.buf, output.buf, (size_t)pixels.len, type);
        kernels->publish();
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&output);
    PyBuffer_Release(&pixels);
    return PyBool_FromLong(fit);
}

static PyObject *py_filter_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer padded, out;
    Py_ssize_t height, channels;
    if (!PyArg_ParseTuple(args, "y*nnw*", &padded, &height, &channels, &out)) return NULL;
    const Py_ssize_t length = 0 < height && height <= out.len ? out.len / height - 1 : -1;
    const bool fit = 0 < channels && channels <= length && padded.len / (height + 1) == channels + length;
    Py_BEGIN_ALLOW_THREADS
    if (fit) filter_rows(padded.buf, (size_t)height, (size_t)length, (size_t)channels, out.buf);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&padded);
    PyBuffer_Release(&out);
    return PyBool_FromLong(fit);
}

/* Without its last `margin` bytes. */
static Bytes bytes_of(const Py_buffer *view, Py_ssize_t margin) {
    return (Bytes){view->buf, (const uint8_t *)view->buf + view->len - margin};
}

static PyObject *py_deflate_in_lanes(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "y*", &data)) return NULL;
    uint8_t *blocks = PyMem_Malloc(deflated_bound(data.len)), *hints = PyMem_Malloc(hints_size(data.len));
    PyObject *result = NULL;
    if (!data.len) {
        PyErr_SetString(PyExc_ValueError, "there is nothing to deflate");
    } else if (!blocks || !hints) {
        PyErr_NoMemory();
    } else {
        PyThreadState *paused = PyEval_SaveThread();
        const size_t size = deflate_in_lanes(bytes_of(&data, 0), blocks, hints);
        PyEval_RestoreThread(paused);
        result = Py_BuildValue("y#y#", blocks, (Py_ssize_t)size, hints, (Py_ssize_t)hints_size(data.len));
    }
    PyMem_Free(blocks);
    PyMem_Free(hints);
    PyBuffer_Release(&data);
    return result;
}

static PyObject *py_inflate(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer stream, output, hints = {.buf = ""};
    int vector;
    if (!PyArg_ParseTuple(args, "y*w*p|y*", &stream, &output, &vector, &hints)) return NULL;
    Pooled *pooled = borrow_workspace(vector, PILLOW_13, LANCZOS);
    Bytes left = bytes_of(&hints, 0);
    bool inflated = pooled && stream.len >= INFLATE_INPUT_MARGIN && output.len >= INFLATE_OUTPUT_MARGIN;
    Py_BEGIN_ALLOW_THREADS
    inflated = inflated && pooled->workspace.placer.kernels->inflate(
                               &pooled->workspace.tables, bytes_of(&stream, INFLATE_INPUT_MARGIN), &left,
                               output.buf, (size_t)output.len - INFLATE_OUTPUT_MARGIN, &(Backlog){0});
    Py_END_ALLOW_THREADS
    if (pooled) return_workspace(pooled);
    PyBuffer_Release(&stream);
    PyBuffer_Release(&output);
    const Py_ssize_t followed = (left.start - (const uint8_t *)hints.buf) / HINT_BYTES;
    PyBuffer_Release(&hints);
    return inflated ? PyLong_FromSsize_t(followed) : Py_NewRef(Py_None);
}

static PyObject *py_kernels_name(PyObject *Py_UNUSED(module), PyObject *vector) {
    return PyUnicode_FromString(choose_kernels(vector == Py_True)->name);
}

static PyMethodDef functions[] = {
    {"decode_images", py_decode_images, METH_VARARGS, NULL},
    {"common_start", py_common_start, METH_VARARGS, NULL},
    {"jpeg_sizes", py_jpeg_sizes, METH_VARARGS, NULL},
    {"place", py_place, METH_VARARGS, NULL},
    {"convert", py_convert, METH_VARARGS, NULL},
    {"filter_rows", py_filter_rows, METH_VARARGS, NULL},
    {"deflate_in_lanes", py_deflate_in_lanes, METH_VARARGS, NULL},
    {"inflate", py_inflate, METH_VARARGS, NULL},
    {"kernels_name", py_kernels_name, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) {
    init_conversion_tables();
    return PyModule_Create(&definition);
}
