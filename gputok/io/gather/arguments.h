/* Checks of the buffers that Python passes. */
#pragma once
#include "gather.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline Source source_of(const Py_buffer *view) { return (Source){view->buf, view->len}; }

static inline PyObject *release(Py_buffer *views, size_t count, PyObject *result) {
    while (count) PyBuffer_Release(&views[--count]);
    return result;
}

static inline bool require(bool condition, const char *message) {
    if (!condition) PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

static inline bool is_table(const Py_buffer *view, Py_ssize_t rows, size_t row_size) {
    bool is_aligned = !rows || (uintptr_t)view->buf % sizeof(int64_t) == 0;
    return require(view->len == rows * (Py_ssize_t)row_size && is_aligned, "each array needs int64 for every row");
}

/* The number of spans, or -1 with an exception set. */
static inline Py_ssize_t count_spans(const Py_buffer *starts, const Py_buffer *lengths) {
    Py_ssize_t rows = starts->len / (Py_ssize_t)sizeof(int64_t);
    return is_table(starts, rows, sizeof(int64_t)) && is_table(lengths, rows, sizeof(int64_t)) ? rows : -1;
}
