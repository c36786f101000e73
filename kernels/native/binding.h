/* What the files that speak to Python share. The functions trust the package's own tables and plans to be
 * consistent, and check everything that comes from a user. */
#ifndef GPUTOK_BINDING_H
#define GPUTOK_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "stages.h"

/* Below this many bytes or cells, handing the GIL over would cost more than the work. */
#define SMALL_WORK 16384

INLINE PyThreadState *release_gil_for(int64_t work) { return work > SMALL_WORK ? PyEval_SaveThread() : NULL; }

INLINE void regain_gil(PyThreadState *state) {
    if (state) PyEval_RestoreThread(state);
}

typedef struct {
    PyObject_HEAD
    Tables tables;
    const Isa *isa;
    PyObject *views; /* a list of memoryviews, which keep the arrays of `tables` alive */
} TablesObject;

/* A batch of texts, read in place, with the ids of those that are not one id a byte. */
typedef struct {
    PyObject_HEAD
    TablesObject *owner;
    PyObject *sources; /* a tuple of the strs and bytes, which nobody else can change; or what `unread` points to */
    Py_buffer data;    /* or the buffer that the spans lie in */
    PyObject *rescans; /* a list of the blocks that hold rescanned texts' tokens */
    Buffer text_buffer, turned, storage; /* `turned` holds the minus strands */
    const ByteMap *direct_map;
    Text *texts;
    Job job;
    bool is_unread;
    Unread unread; /* all but the reader, which comes with each batch */
    Py_ssize_t count, bytes, scanned;
    int flags;
} Tokens;

extern PyType_Spec tokens_spec, placer_spec;
extern PyTypeObject *tables_type, *tokens_type;

PyObject *tokenize_texts(TablesObject *self, PyObject *args);
PyObject *tokenize_spans(TablesObject *self, PyObject *args);
PyObject *adopt_spans(TablesObject *self, PyObject *args);
PyObject *expect_rows(TablesObject *self, PyObject *args);
PyObject *decode(PyObject *module, PyObject *args);
PyObject *place_entries(PyObject *module, PyObject *args);
PyObject *one_hot(PyObject *module, PyObject *args);

/* tables.c. `tables` starts as zeros, and its arrays live as long as the list `views`. After a failure too,
 * `free_derived_tables` is due. */
bool read_tables(PyObject *source, PyObject *views, Tables *tables);
void free_derived_tables(Tables *tables);

/* A converter for PyArg_ParseTuple, from a name to a `const Isa *`. */
int find_isa(PyObject *name, void *found);

/* A Python object that exposes a pooled buffer, and returns it when the last view of it dies. */
PyObject *new_block(size_t size, void **memory);
void free_instance(PyObject *self);

#endif
