/* `Placer`: the outputs of a request, read from Python once, and then written for any layout of any tokens. */
#include "binding.h"

#include <string.h>

#define MOST_VALUES 67 /* a template's 64 tokens, the two texts and padding */

enum { OUT, MASK, PLACES, LABELS, WEIGHTS, OUTPUTS };
enum { PLAN = 8, LAYOUT_FIELDS = 10 };
enum { WANTED, REPLACEMENTS, SHARES, ARRAYS };

typedef struct {
    PyObject_HEAD
    PyObject *arguments; /* keeps the next five alive */
    PyObject *names, *dtypes, *make_dict, *make_array, *make_tensor;
    int kind, item_size;
    int64_t values[MOST_VALUES], value_count;
    size_t cell_sizes[OUTPUTS]; /* 0 for an output that is not wanted */
    Objective objective;
    Py_buffer arrays[ARRAYS];
} Placer;

static bool require(bool condition, const char *message) {
    if (!condition) PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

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
    /* On a busy Zen 3, whose cores share their last cache, this makes a large batch a third faster. */
    objective->streams_all = __builtin_cpu_is("amd");
#endif
    self->cell_sizes[LABELS] = sizeof(int64_t), self->cell_sizes[WEIGHTS] = (size_t)has_weights * sizeof(float);
    return true;
}

static bool read_outputs(PyObject *args, Placer *self) {
    PyObject *values, *objective;
    int wants_mask, wants_positions;
    if (!PyArg_ParseTuple(args, "iO!ippOO!O!OOO", &self->kind, &PyTuple_Type, &values, &self->item_size, &wants_mask, &wants_positions,
                          &objective, &PyTuple_Type, &self->names, &PyTuple_Type, &self->dtypes, &self->make_dict, &self->make_array,
                          &self->make_tensor) ||
        !require((self->value_count = PyTuple_Size(values)) <= MOST_VALUES, "the values do not fit the template") ||
        !require(PyTuple_Size(self->names) >= OUTPUTS && PyTuple_Size(self->dtypes) >= OUTPUTS, "an output has no name or type"))
        return false;
    for (Py_ssize_t i = 0; i < self->value_count; i++) self->values[i] = PyLong_AsLongLong(PyTuple_GetItem(values, i));
    self->cell_sizes[OUT] = self->kind == OFFSETS ? sizeof(Span) : (size_t)self->item_size;
    self->cell_sizes[MASK] = (size_t)(wants_mask * self->item_size), self->cell_sizes[PLACES] = (size_t)wants_positions * sizeof(int64_t);
    return !PyErr_Occurred() && (objective == Py_None || read_objective(objective, self));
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

/* Puts the block in `named`, as a tensor. */
static bool add_tensor(const Placer *self, PyObject *named, int which, PyObject *shape, PyObject *block) {
    PyObject *array = PyObject_CallFunctionObjArgs(self->make_array, shape, PyTuple_GetItem(self->dtypes, which), block, NULL);
    PyObject *tensor = array ? PyObject_CallFunctionObjArgs(self->make_tensor, array, NULL) : NULL;
    const bool ok = tensor && !PyDict_SetItem(named, PyTuple_GetItem(self->names, which), tensor);
    Py_XDECREF(array);
    Py_XDECREF(tensor);
    return ok;
}

/* A dict of empty tensors, whose memory is put in `memory`. */
static PyObject *new_outputs(const Placer *self, const Placement *job, void **memory) {
    const long long rows = job->packed ? 1 : job->rows, width = job->width;
    PyObject *blocks[OUTPUTS] = {NULL}, *shape = Py_BuildValue(self->kind == OFFSETS ? "(LLi)" : "(LL)", rows, width, 2);
    PyObject *named = shape ? PyObject_CallNoArgs(self->make_dict) : NULL;
    /* A batch frees its outputs in order, and the pool gives the newest first. So backward, each gets its own buffer
     * again, and ids that are in the cache do not trade places with labels that were streamed around it. */
    for (int which = OUTPUTS - 1; named && which >= 0; which--) {
        size_t size = self->cell_sizes[which];
        if (!size) continue;
        if (__builtin_mul_overflow(size, rows, &size) || __builtin_mul_overflow(size, width, &size)) PyErr_NoMemory();
        else blocks[which] = new_block(size, &memory[which]);
        if (!blocks[which]) Py_CLEAR(named);
    }
    for (int which = 0; which < OUTPUTS; which++) {
        if (named && blocks[which] && !add_tensor(self, named, which, shape, blocks[which])) Py_CLEAR(named);
        Py_XDECREF(blocks[which]);
    }
    Py_XDECREF(shape);
    return named;
}

static PyObject *write_outputs(const Placer *self, const Job *job, const Unread *unread, Placement *main, Objective *objective) {
    void *memory[OUTPUTS] = {NULL};
    PyObject *named = new_outputs(self, main, memory);
    if (!named) return NULL;
    Placement counting = *main;
    counting.kind = POSITIONS, counting.item_size = sizeof(int64_t), counting.out = memory[PLACES];
    main->out = memory[OUT], main->mask = memory[MASK], main->objective = objective;
    if (objective) objective->labels = memory[LABELS], objective->weights = memory[WEIGHTS];
    if (objective && main->packed) objective->positions = counting.out, counting.out = NULL;
    PyThreadState *state = release_gil_for(unread->reader ? INT64_MAX : main->packed ? main->width : main->rows * main->width);
    const bool is_placed = place(job, unread, main);
    /* Positions follow from the counts alone. */
    if (is_placed && counting.out) place(job, &(Unread){0}, &counting);
    regain_gil(state);
    if (!is_placed) PyDict_Clear(named);
    return named;
}

/* From a `Layout`, but for its plan. Parsing it by a format would take a thirtieth of a small batch's time. */
static bool read_layout(PyObject *layout, Placement *job) {
    int64_t fields[LAYOUT_FIELDS] = {0};
    for (int i = 0; i < LAYOUT_FIELDS; i++) {
        PyObject *item = PyTuple_GetItem(layout, i);
        if (!item || (i != PLAN && (fields[i] = PyLong_AsLongLong(item)) == -1 && PyErr_Occurred())) return false;
    }
    job->rows = fields[0], job->width = fields[1], job->budget = fields[2], job->keep_tail = fields[3], job->pad_left = fields[4];
    job->before = fields[5], job->between = fields[6], job->after = fields[7], job->packed = fields[9];
    return true;
}

static bool read_array(PyObject *array, Py_buffer *view) { return array == Py_None || !PyObject_GetBuffer(array, view, PyBUF_SIMPLE); }

static bool find_reader(PyObject *capsule, int64_t rows, Unread *unread) {
    return capsule == Py_None || ((unread->reader = PyCapsule_GetPointer(capsule, ROW_READER)) &&
                                  require(unread->reader->count == rows, "the reader does not fit the rows"));
}

static PyObject *place_tokens(Placer *self, PyObject *args) {
    Tokens *tokens;
    PyObject *layout, *key_array, *reader = Py_None, *named = NULL;
    Py_ssize_t first;
    if (!PyArg_ParseTuple(args, "O!OOn|O", tokens_type, &tokens, &layout, &key_array, &first, &reader)) return NULL;
    Placement job = {.direct_map = tokens->direct_map, .kind = self->kind, .item_size = self->item_size, .values = self->values};
    Objective objective = self->objective;
    Unread unread = tokens->unread;
    Py_buffer plan = {0}, keys = {0};
    const int64_t key_size = (objective.has_rates ? 4 : 1) * (int64_t)sizeof(uint64_t);
    const bool reads_offsets = self->kind == OFFSETS || (self->cell_sizes[WEIGHTS] && !objective.shares);
    if (read_layout(layout, &job) && read_array(PyTuple_GetItem(layout, PLAN), &plan) && read_array(key_array, &keys) &&
        find_reader(reader, job.rows, &unread) &&
        require(self->value_count == job.before + job.between + job.after + 3, "the values do not fit the template") &&
        require(first >= 0 && first + (plan.buf && !unread.reader ? 0 : job.rows) <= tokens->count, "no such texts") &&
        require(!objective.span || keys.len == job.rows * key_size, "the keys do not fit the rows") &&
        require(!tokens->job.survey && (tokens->job.offsets || !reads_offsets) && tokens->is_unread == (unread.reader != NULL), "these tokens were not kept")) {
        job.texts = tokens->texts + first, job.plan = plan.buf;
        if (objective.span) objective.keys = keys.buf;
        if (unread.minus) unread.minus += first;
        named = write_outputs(self, &tokens->job, &unread, &job, self->cell_sizes[LABELS] ? &objective : NULL);
    }
    PyBuffer_Release(&keys);
    PyBuffer_Release(&plan);
    return named;
}

static PyMethodDef methods[] = {{"place", (PyCFunction)place_tokens, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyType_Slot slots[] = {{Py_tp_new, new_placer}, {Py_tp_dealloc, free_placer}, {Py_tp_methods, methods}, {0, NULL}};
PyType_Spec placer_spec = {"gputok.kernels.native._native.Placer", sizeof(Placer), 0, Py_TPFLAGS_DEFAULT, slots};
