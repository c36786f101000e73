/* `Placer`: the outputs of a request, read from Python once, and then written for any layout of any tokens. */
#include "binding.h"

#include <string.h>

#define MOST_VALUES 67 /* a template's 64 tokens, the two texts and padding */
/* From this many cells on, a batch is shared among threads, and tokenizing it in a call of its own costs little. */
#define MOST_SHORT_CELLS (1 << 16)
#define MOST_SHORT_TEXTS 256

enum { OUT, MASK, PLACES, LABELS, WEIGHTS, OUTPUTS };
enum { WANTED, REPLACEMENTS, SHARES, ARRAYS };
enum { SIGNED, UNSIGNED, FLOAT }; /* DLPack's codes */

typedef struct Placer {
    PyObject_HEAD
    PyObject *arguments; /* keeps the next five alive */
    PyObject *names, *bound_names, *make_dict, *from_capsule;
    const struct Placer *next; /* writes more outputs for the same layout; or NULL */
    Rule rule;
    int kind, item_size;
    int64_t values[MOST_VALUES], value_count;
    ItemType types[OUTPUTS]; /* with 0 bits for an output that is not wanted */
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
    self->types[LABELS] = (ItemType){SIGNED, 64, 1}, self->types[WEIGHTS] = (ItemType){FLOAT, has_weights ? 32 : 0, 1};
    return true;
}

static bool read_outputs(PyObject *args, Placer *self) {
    PyObject *values, *objective, *rule, *next;
    int is_signed, wants_mask, wants_positions;
    if (!PyArg_ParseTuple(args, "iO!ipppOO!O!OOOO", &self->kind, &PyTuple_Type, &values, &self->item_size, &is_signed, &wants_mask, &wants_positions,
                          &objective, &PyTuple_Type, &self->names, &PyTuple_Type, &self->bound_names, &self->make_dict, &self->from_capsule, &rule, &next) ||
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

/* Takes the capsule over. */
static PyObject *tensor_of(const Placer *self, PyObject *capsule) {
    PyObject *tensor = PyObject_CallFunctionObjArgs(self->from_capsule, capsule, NULL);
    Py_DECREF(capsule);
    return tensor;
}

/* Takes the value over, which is NULL after an error, and puts it under `count` of the names. */
static bool put(PyObject *named, PyObject *names, Py_ssize_t first, Py_ssize_t count, PyObject *value) {
    bool ok = value;
    for (PyObject *name; ok && count--; first++) ok = (name = PyTuple_GetItem(names, first)) && !PyDict_SetItem(named, name, value);
    Py_XDECREF(value);
    return ok;
}

/* Puts empty tensors in `named`, and their memory in `memory`. */
static bool add_outputs(const Placer *self, const Placement *job, PyObject *named, void **memory) {
    const int64_t shape[] = {job->packed ? 1 : job->rows, job->width, 2};
    PyObject *capsules[OUTPUTS] = {NULL};
    bool ok = true;
    /* A batch frees its outputs in order, and the pool gives the newest first. So backward, each gets its own buffer
     * again, and ids that are in the cache do not trade places with labels that were streamed around it. */
    for (int which = OUTPUTS - 1; ok && which >= 0; which--)
        if (self->types[which].bits) ok = (capsules[which] = new_capsule(self->types[which], 2 + (self->kind == OFFSETS), shape, &memory[which]));
    for (int which = 0; which < OUTPUTS; which++) {
        if (ok && capsules[which]) ok = put(named, self->names, which, 1, tensor_of(self, capsules[which]));
        else Py_XDECREF(capsules[which]);
    }
    return ok;
}

static bool add_bounds(const Placer *self, const Placement *job, PyObject *named) {
    void *bounds;
    PyObject *capsule = new_capsule((ItemType){SIGNED, 32, 1}, 1, (int64_t[]){count_bounds(job)}, &bounds);
    const int64_t longest = capsule ? write_bounds(job, bounds) : 0;
    return capsule && put(named, self->bound_names, 0, 2, tensor_of(self, capsule)) && put(named, self->bound_names, 2, 2, PyLong_FromLongLong(longest));
}

/* False if an unread row was not as expected. */
static bool write_outputs(const Placer *self, const Job *job, const Unread *unread, Placement main, const void *keys, void **memory) {
    Objective objective = self->objective;
    Placement counting = main;
    counting.kind = POSITIONS, counting.item_size = sizeof(int64_t), counting.out = memory[PLACES], counting.values = self->values;
    main.kind = self->kind, main.item_size = self->item_size, main.values = self->values, main.out = memory[OUT], main.mask = memory[MASK];
    if (memory[LABELS]) {
        main.objective = &objective, objective.labels = memory[LABELS], objective.weights = memory[WEIGHTS];
        if (objective.span) objective.keys = keys;
        if (main.packed) objective.positions = counting.out, counting.out = NULL;
    }
    PyThreadState *state = release_gil_for(unread->reader ? INT64_MAX : main.packed ? main.width : main.rows * main.width);
    const bool is_placed = place(job, unread, &main);
    /* Positions follow from the counts alone. */
    if (is_placed && counting.out) place(job, &(Unread){0}, &counting);
    regain_gil(state);
    return is_placed;
}

/* The rows' keys start at number `first_key` of the array. */
static PyObject *new_batch(const Placer *self, const Job *job, Unread unread, const Placement *layout, PyObject *key_array, int64_t first_key) {
    const int64_t key_size = (self->objective.has_rates ? 4 : 1) * (int64_t)sizeof(uint64_t);
    const bool reads_offsets = self->kind == OFFSETS || (self->types[WEIGHTS].bits && !self->objective.shares);
    Py_buffer keys = {0};
    PyObject *named = NULL;
    if (view_of(key_array, &keys) && require(!self->objective.span || keys.len >= (first_key + layout->rows) * key_size, "the keys do not fit the rows") &&
        require(!job->survey && (job->offsets || !reads_offsets), "these tokens were not kept"))
        named = PyObject_CallNoArgs(self->make_dict);
    /* Those that come next write only constants, and so read no row. */
    for (const Placer *placer = self; named && named != Py_None && placer; placer = placer->next, unread.reader = NULL) {
        void *memory[OUTPUTS] = {NULL};
        const bool is_made = require(placer->value_count == layout->before + layout->between + layout->after + 3, "the values do not fit the template") &&
                             add_outputs(placer, layout, named, memory);
        if (is_made && write_outputs(placer, job, &unread, *layout, keys.buf ? (char *)keys.buf + first_key * key_size : NULL, memory)) continue;
        Py_DECREF(named);
        named = is_made ? Py_NewRef(Py_None) : NULL;
    }
    PyBuffer_Release(&keys);
    return named;
}

static PyObject *new_batch_by_rule(const Placer *self, const Job *job, Unread unread, Placement *rows, PyObject *keys, int64_t first_key) {
    Buffer plan = {0};
    PyObject *named = lay_out(&self->rule, rows, &plan) ? new_batch(self, job, unread, rows, keys, first_key) : Py_NewRef(Py_None);
    if (named && named != Py_None && rows->packed && !add_bounds(self, rows, named)) Py_CLEAR(named);
    return_buffer(plan);
    return named;
}

/* The arguments are the tokens, a layout or a number of rows, the keys, the first text, and the reader. */
static PyObject *place_tokens(Placer *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 5 || Py_TYPE(args[0]) != tokens_type) return PyErr_Format(PyExc_TypeError, "place takes Tokens and four more arguments");
    const Tokens *tokens = (Tokens *)args[0];
    const Py_ssize_t first = PyLong_AsSsize_t(args[3]);
    const bool by_rule = PyLong_CheckExact(args[1]);
    Placement job = {.direct_map = tokens->direct_map, .rows = by_rule ? PyLong_AsLongLong(args[1]) : 0};
    Unread unread = tokens->unread;
    Py_buffer plan = {0};
    PyObject *named = NULL;
    if (args[4] != Py_None) unread.reader = PyCapsule_GetPointer(args[4], ROW_READER);
    if (!PyErr_Occurred() && (by_rule || read_layout(args[1], &job, &plan)) &&
        require(tokens->is_unread ? unread.reader && unread.reader->count == job.rows : !unread.reader, "the reader does not fit the rows") &&
        require(first >= 0 && (job.plan && !unread.reader ? 0 : job.rows) <= tokens->count - first, "no such texts")) {
        job.texts = tokens->texts + first;
        if (unread.minus) unread.minus += first;
        named = by_rule ? new_batch_by_rule(self, &tokens->job, unread, &job, args[2], first) : new_batch(self, &tokens->job, unread, &job, args[2], 0);
    }
    PyBuffer_Release(&plan);
    return named;
}

/* False unless the text is a str or bytes of at most `most` bytes, each of which is one id. */
static bool read_direct(const TablesObject *owner, PyObject *source, long watch, int64_t most, Text *text) {
    char *bytes = NULL;
    Py_ssize_t size;
    if (PyUnicode_CheckExact(source)) bytes = (char *)PyUnicode_AsUTF8AndSize(source, &size);
    else if (PyBytes_CheckExact(source)) PyBytes_AsStringAndSize(source, &bytes, &size);
    if (!bytes) {
        PyErr_Clear();
        return false;
    }
    *text = (Text){(const uint8_t *)bytes, (size_t)size, {NULL, NULL, (size_t)size}, 0};
    const ByteSet *direct = &owner->tables.direct_sets[watch >> WATCH_SHIFT & (WATCH_COMBINATIONS - 1)];
    return size <= most && owner->isa->all_in_set(direct, text->bytes, text->size);
}

/* The arguments are the tables, a tuple of texts, the flags to watch, and the keys. */
static PyObject *encode_short(Placer *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 4 || Py_TYPE(args[0]) != tables_type) return PyErr_Format(PyExc_TypeError, "encode_short takes Tables and three more arguments");
    const TablesObject *owner = (TablesObject *)args[0];
    Text texts[MOST_SHORT_TEXTS];
    Placement job = {.texts = texts, .direct_map = &owner->tables.direct_map, .rows = PyTuple_Size(args[1])};
    const long watch = PyLong_AsLong(args[2]);
    if (PyErr_Occurred()) return NULL;
    if (job.rows > MOST_SHORT_TEXTS || job.rows * self->rule.width > MOST_SHORT_CELLS) Py_RETURN_NONE;
    for (int64_t row = 0; row < job.rows; row++)
        if (!read_direct(owner, PyTuple_GetItem(args[1], row), watch, MOST_SHORT_CELLS / job.rows, &texts[row])) Py_RETURN_NONE;
    /* A direct text's offsets take no room. */
    return new_batch_by_rule(self, &(Job){&owner->tables, owner->isa, .offsets = true, .threads = 1}, (Unread){0}, &job, args[3], 0);
}

#define METHOD(name, function) {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL, NULL}
static PyMethodDef methods[] = {METHOD("place", place_tokens), METHOD("encode_short", encode_short), {NULL, NULL, 0, NULL}};
static PyType_Slot slots[] = {{Py_tp_new, new_placer}, {Py_tp_dealloc, free_placer}, {Py_tp_methods, methods}, {0, NULL}};
PyType_Spec placer_spec = {"gputok.kernels.native._native.Placer", sizeof(Placer), 0, Py_TPFLAGS_DEFAULT, slots};
