/* `Placer`, which outputs.c makes and batches.c uses. _native.pyi describes its methods. */
#pragma once
#include "binding.h"

/* layouts.c. `Rule` is that of backend.py. If there is none, its `multiple` stays 0. */
typedef struct {
    long long width, multiple, budget, longest, most_cells, before, after;
    int keep_tail, pad_left, can_pad, packed, lengths;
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
enum { SIGNED, UNSIGNED, FLOAT }; /* DLPack's codes */
typedef struct { uint8_t code, bits; uint16_t lanes; } ItemType;
PyObject *new_capsule(ItemType type, int dimensions, const int64_t *shape, void **memory);

#define MOST_VALUES 67 /* a template's 64 tokens, the two texts and padding */

enum { OUT, MASK, PLACES, LABELS, WEIGHTS, OUTPUTS };
enum { WANTED, REPLACEMENTS, SHARES, ARRAYS };

typedef struct Placer {
    PyObject_HEAD
    PyObject *arguments; /* keeps the next five alive */
    PyObject *names, *row_names, *make_dict, *from_capsule;
    const struct Placer *next; /* writes more outputs for the same layout; or NULL */
    Rule rule;
    int kind, item_size;
    int64_t values[MOST_VALUES], value_count;
    ItemType types[OUTPUTS]; /* with 0 bits for an output that is not wanted */
    Objective objective;
    Py_buffer arrays[ARRAYS];
} Placer;

INLINE bool view_of(PyObject *array, Py_buffer *view) { return array == Py_None || !PyObject_GetBuffer(array, view, PyBUF_SIMPLE); }

INLINE bool require(bool condition, const char *message) {
    if (!condition) PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

PyObject *place_tokens(Placer *self, PyObject *const *args, Py_ssize_t count);
PyObject *encode_short(Placer *self, PyObject *const *args, Py_ssize_t count);
