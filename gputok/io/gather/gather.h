/* Reading many places of mapped files in one call. _gather.pyi describes the functions. */
#pragma once
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "../../../kernels/native/row_reader.h"

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define LOWER_CASE_BIT 0x20
/* Windows are seldom in a cache. Asking this far ahead makes unwrapping them as fast as copying them. */
#define PREFETCHED 2048
/* No position or length is larger, so a few of them can be added without overflow. */
#define LARGEST ((int64_t)1 << 60)

typedef struct {
    const uint8_t *bytes;
    int64_t size;
} Source;

static inline bool holds(Source source, int64_t start, int64_t length) {
    return start >= 0 && length >= 0 && start <= source.size && length <= source.size - start;
}

/* How a contig is stored. gputok/io/genome/base.py repeats both of these. */
enum { PLAIN, LINES, LINES_EXCERPT, TWO_BIT, TWO_BIT_BIG_ENDIAN };
typedef struct {
    int64_t length, kind;
    int64_t offset; /* of the first base */
    union {
        struct { int64_t line_bases, line_bytes; };
        struct { int64_t n_runs, lower_runs; }; /* the offsets of two tables */
    };
} Layout;

/* Writes `length` bases, with N outside the contig. False if the source is not as the layout says. */
bool copy_window(Source source, const Layout *layout, int64_t start, int64_t length, uint8_t *out);

/* About where a window lies, or a span if `layout` is NULL. The numbers need not be in range. */
Extent find_row(Source source, const Layout *layout, int64_t start, int64_t length);

/* Whether a contig starts and ends in the source as its line of a .fai says. `after` is the end of the one before. */
bool is_tidy_contig(Source source, int64_t after, Source name, const Layout *layout);

/* rows.c */
PyObject *copy_spans(PyObject *module, PyObject *arguments);
PyObject *copy_windows(PyObject *module, PyObject *arguments);
PyObject *cut_rows(PyObject *module, PyObject *arguments);
PyObject *search_tables(PyObject *module, PyObject *arguments);
PyObject *row_reader(PyObject *module, PyObject *arguments);

PyObject *new_mapping_type(void);
