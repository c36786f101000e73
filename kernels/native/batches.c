/* A `Placer` at work: from tokens, or a few texts, to a dict of tensors. */
#include "placer.h"

/* From this many cells on, a batch is shared among threads, and tokenizing it in a call of its own costs little. */
#define MOST_SHORT_CELLS (1 << 16)
#define MOST_SHORT_TEXTS 256

enum { BOUNDS, LONGEST = 2, LENGTHS = 4 }; /* places in `ROW_NAMES` of ../contract.py */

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
    return capsule && put(named, self->row_names, BOUNDS, 2, tensor_of(self, capsule)) && put(named, self->row_names, LONGEST, 2, PyLong_FromLongLong(longest));
}

static bool add_lengths(const Placer *self, const Placement *job, PyObject *named) {
    void *lengths;
    PyObject *capsule = new_capsule((ItemType){SIGNED, 64, 1}, 1, &job->rows, &lengths);
    for (int64_t row = 0; capsule && row < job->rows; row++) ((int64_t *)lengths)[row] = start_of(job, row + 1) - start_of(job, row);
    return capsule && put(named, self->row_names, LENGTHS, 1, tensor_of(self, capsule));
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

/* The array must have `count` keys, and the rows' own start at number `first`. */
typedef struct { PyObject *array; int64_t first, count; } Keys;

static PyObject *new_batch(const Placer *self, const Job *job, Unread unread, const Placement *layout, Keys given) {
    const int64_t key_size = (self->objective.has_rates ? 4 : 1) * (int64_t)sizeof(uint64_t);
    const bool reads_offsets = self->kind == OFFSETS || (self->types[WEIGHTS].bits && !self->objective.shares);
    Py_buffer keys = {0};
    PyObject *named = NULL;
    if (view_of(given.array, &keys) && require(!self->objective.span || keys.len == given.count * key_size, "the keys do not fit the rows") &&
        require(!job->survey && (job->offsets || !reads_offsets), "these tokens were not kept"))
        named = PyObject_CallNoArgs(self->make_dict);
    /* Those that come next write only constants, and so read no row. */
    for (const Placer *placer = self; named && named != Py_None && placer; placer = placer->next, unread.reader = NULL) {
        void *memory[OUTPUTS] = {NULL};
        const bool is_made = require(placer->value_count == layout->before + layout->between + layout->after + 3, "the values do not fit the template") &&
                             add_outputs(placer, layout, named, memory);
        if (is_made && write_outputs(placer, job, &unread, *layout, keys.buf ? (char *)keys.buf + given.first * key_size : NULL, memory)) continue;
        Py_DECREF(named);
        named = is_made ? Py_NewRef(Py_None) : NULL;
    }
    PyBuffer_Release(&keys);
    return named;
}

static PyObject *new_batch_by_rule(const Placer *self, const Job *job, Unread unread, Placement *rows, Keys keys) {
    Buffer plan = {0};
    PyObject *named = lay_out(&self->rule, rows, &plan) ? new_batch(self, job, unread, rows, keys) : Py_NewRef(Py_None);
    if (named && named != Py_None && ((rows->packed && !add_bounds(self, rows, named)) || (self->rule.lengths && !add_lengths(self, rows, named))))
        Py_CLEAR(named);
    return_buffer(plan);
    return named;
}

/* The arguments are the tokens, a layout or a number of rows, the keys, the first text, and the reader. */
PyObject *place_tokens(Placer *self, PyObject *const *args, Py_ssize_t count) {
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
        named = by_rule ? new_batch_by_rule(self, &tokens->job, unread, &job, (Keys){args[2], first, tokens->count})
                        : new_batch(self, &tokens->job, unread, &job, (Keys){args[2], 0, job.rows});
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
PyObject *encode_short(Placer *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 4 || Py_TYPE(args[0]) != tables_type) return PyErr_Format(PyExc_TypeError, "encode_short takes Tables and three more arguments");
    const TablesObject *owner = (TablesObject *)args[0];
    Text texts[MOST_SHORT_TEXTS];
    Placement job = {.texts = texts, .direct_map = &owner->tables.direct_map, .rows = PyTuple_Size(args[1])};
    const long watch = PyLong_AsLong(args[2]);
    if (PyErr_Occurred()) return NULL;
    if (!self->rule.multiple || job.rows > MOST_SHORT_TEXTS || job.rows * self->rule.width > MOST_SHORT_CELLS) Py_RETURN_NONE;
    for (int64_t row = 0; row < job.rows; row++)
        if (!read_direct(owner, PyTuple_GetItem(args[1], row), watch, MOST_SHORT_CELLS / job.rows, &texts[row])) Py_RETURN_NONE;
    return new_batch_by_rule(self, &(Job){&owner->tables, owner->isa, .threads = 1}, (Unread){0}, &job, (Keys){args[3], 0, job.rows});
}
