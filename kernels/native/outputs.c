/* `Placer`: the outputs of a request, read from Python once for all its batches. */
#include "placer.h"

#include <string.h>

static void summarize_wanted(Objective *objective) {
    const uint8_t *wanted = objective->wanted;
    uint8_t *restrict marks = objective->marks.narrow;
    /* The last entry stands for all later ids. */
    memset(marks, !wanted || wanted[objective->wanted_count - 1], 128);
    if (wanted) memcpy(marks, wanted, LESSER(objective->wanted_count, 128));
    for (uint8_t id = 0; id < 128; id++) marks[id] = marks[id] ? id : id | UNWANTED;
    if (!wanted) return;
    const uint8_t *end = wanted + objective->wanted_count;
    const uint8_t *first = memchr(wanted, 1, objective->wanted_count), *after = first ? memchr(first, 0, (size_t)(end - first)) : NULL;
    if (after && !memchr(after, 1, (size_t)(end - after)))
        objective->first_wanted = (uint32_t)(first - wanted), objective->wanted_range = (uint32_t)(after - first);
}

/* From the tuple that `_flat_objective` in backend.py makes. */
static bool read_objective(PyObject *tuple, Placer *self) {
    Objective *objective = &self->objective;
    Py_buffer *arrays = self->arrays;
    long long span;
    int shift, has_rates, has_weights;
    Thresholds *shared = &objective->thresholds;
    if (!PyArg_ParseTuple(tuple, "z*ppL(iii)iz*pfz*", &arrays[WANTED], &shift, &has_rates, &span,
                          &shared->masked, &shared->replaced, &shared->chosen, &objective->mask_id, &arrays[REPLACEMENTS], &has_weights,
                          &objective->lower_case, &arrays[SHARES]))
        return false;
    objective->span = span, objective->shift = shift, objective->has_rates = has_rates;
    objective->wanted = arrays[WANTED].buf, objective->wanted_count = (size_t)arrays[WANTED].len;
    objective->shares = arrays[SHARES].buf, objective->share_count = (size_t)arrays[SHARES].len / sizeof(float);
    objective->replacements = arrays[REPLACEMENTS].buf;
    objective->replacement_count = (size_t)arrays[REPLACEMENTS].len / sizeof(int32_t);
    summarize_wanted(objective);
#ifdef __x86_64__
    /* On a busy Zen 3, whose cores share their last cache, this makes a large batch a third faster. Reading a reused
     * mask to see that it needs no writing gains only while nothing else uses that cache. */
    objective->streams_all = __builtin_cpu_is("amd");
#endif
    self->types[LABELS] = (ItemType){SIGNED, 64, 1}, self->types[WEIGHTS] = (ItemType){FLOAT, has_weights ? 32 : 0, 1};
    return true;
}

static bool read_outputs(PyObject *args, Placer *self) {
    PyObject *values, *objective, *rule, *next;
    int is_signed, wants_mask, wants_positions;
    if (!PyArg_ParseTuple(args, "iO!ipppOO!O!OOOO", &self->kind, &PyTuple_Type, &values, &self->item_size, &is_signed, &wants_mask, &wants_positions,
                          &objective, &PyTuple_Type, &self->names, &PyTuple_Type, &self->row_names, &self->make_dict, &self->from_capsule, &rule, &next) ||
        !require((self->value_count = PyTuple_Size(values)) <= MOST_VALUES, "the values do not fit the template") ||
        !require(next == Py_None || Py_TYPE(next) == Py_TYPE((PyObject *)self), "only a Placer can come next"))
        return false;
    for (Py_ssize_t i = 0; i < self->value_count; i++) self->values[i] = PyLong_AsLongLong(PyTuple_GetItem(values, i));
    self->next = next == Py_None ? NULL : (Placer *)next;
    self->types[OUT] = (ItemType){is_signed ? SIGNED : UNSIGNED, (uint8_t)(8 * self->item_size), 1};
    if (wants_mask) self->types[MASK] = self->types[OUT];
    if (wants_positions) self->types[PLACES] = (ItemType){SIGNED, 64, 1};
    return !PyErr_Occurred() && read_rule(rule, &self->rule) && (objective == Py_None || read_objective(objective, self));
}

static PyObject *new_placer(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Placer *self = (Placer *)PyType_GenericAlloc(type, 0);
    if (self) self->arguments = Py_NewRef(args);
    if (self && !read_outputs(args, self)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void free_placer(Placer *self) {
    for (int which = 0; which < ARRAYS; which++) PyBuffer_Release(&self->arrays[which]);
    Py_DECREF(self->arguments);
    free_instance((PyObject *)self);
}

#define METHOD(name, function) {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL, NULL}
static PyMethodDef methods[] = {METHOD("place", place_tokens), METHOD("encode_short", encode_short), {NULL, NULL, 0, NULL}};
static PyType_Slot slots[] = {{Py_tp_new, new_placer}, {Py_tp_dealloc, free_placer}, {Py_tp_methods, methods}, {0, NULL}};
PyType_Spec placer_spec = {"gputok.kernels.native._native.Placer", sizeof(Placer), 0, Py_TPFLAGS_DEFAULT, slots};
