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

INLINE bool view_of(PyObject *array, Py_buffer *view) { return array == Py_None || !PyObject_GetBuffer(array, view, PyBUF_SIMPLE); }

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

/* layouts.c. `Rule` is that of backend.py. If there is none, its `multiple` stays 0. */
typedef struct {
    long long width, multiple, budget, longest, most_cells, before, after;
    int keep_tail, pad_left, can_pad, packed;
} Rule;
bool read_rule(PyObject *tuple, Rule *rule);
/* Both fill in the job's layout. The caller releases `plan`. */
bool read_layout(PyObject *layout, Placement *job, Py_buffer *plan);
/* From the job's `texts` and `rows`. False if the rule does not cover them. */
bool lay_out(const Rule *rule, Placement *job, Buffer *plan);
/* `row_bounds` of ../contract.py. Writing them returns the length of the longest row. */
int64_t count_bounds(const Placement *job);
int64_t write_bounds(const Placement *job, int32_t *bounds);

/* tensors.c. A DLPack capsule of an empty tensor of up to three dimensions, in a pooled buffer. */
typedef struct { uint8_t code, bits; uint16_t lanes; } ItemType;
PyObject *new_capsule(ItemType type, int dimensions, const int64_t *shape, void **memory);

/* A converter for PyArg_ParseTuple, from a name to a `const Isa *`. */
int find_isa(PyObject *name, void *found);

/* A Python object that exposes a pooled buffer, and returns it when the last view of it dies. */
PyObject *new_block(size_t size, void **memory);
void free_instance(PyObject *self);

#endif
