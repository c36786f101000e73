/* Makes `Tokens` from strs, bytes or spans, and answers questions about them. */
#include "binding.h"

#include <string.h>
#include <structmember.h>

static void free_tokens(Tokens *self) {
    return_buffer(self->text_buffer);
    return_buffer(self->turned);
    return_buffer(self->storage);
    PyBuffer_Release(&self->data);
    Py_XDECREF(self->sources);
    Py_XDECREF(self->rescans);
    Py_XDECREF((PyObject *)self->owner);
    free_instance((PyObject *)self);
}

static Tokens *new_tokens(TablesObject *owner, Py_ssize_t count, int watch, int offsets, int survey, int threads) {
    Tokens *self = (Tokens *)PyType_GenericAlloc(tokens_type, 0);
    if (!self) return NULL;
    self->owner = (TablesObject *)Py_NewRef((PyObject *)owner);
    watch &= (WATCH_COMBINATIONS - 1) << WATCH_SHIFT;
    self->job = (Job){&owner->tables, owner->isa, watch, offsets, survey, threads};
    self->direct_map = &owner->tables.direct_map;
    self->count = count;
    self->text_buffer = take_buffer((size_t)count * sizeof(Text));
    if ((self->texts = self->text_buffer.memory)) return self;
    Py_DECREF(self);
    return (Tokens *)PyErr_NoMemory();
}

static PyObject *out_of_memory(Tokens *self) {
    PyErr_Format(PyExc_MemoryError, "no memory to tokenize %zd bytes at once", self->bytes);
    Py_DECREF(self);
    return NULL;
}

/* `minus` and `complement` may be NULL. */
static PyObject *run(Tokens *self, const bool *minus, const uint8_t *complement) {
    size_t direct = 0, count = (size_t)self->count;
    PyThreadState *state = release_gil_for(self->bytes);
    bool ok = (!minus || turn_minus_strands(self->job.isa, self->texts, count, minus, complement, &self->turned)) &&
              tokenize(&self->job, self->texts, count, &self->storage, &direct);
    regain_gil(state);
    if (!ok) return out_of_memory(self);
    self->scanned = self->count - (Py_ssize_t)direct;
    for (Py_ssize_t i = 0; self->scanned && i < self->count; i++) self->flags |= self->texts[i].flags;
    return (PyObject *)self;
}

static bool read_text(PyObject *source, Py_ssize_t index, const char **bytes, Py_ssize_t *size) {
    if (PyUnicode_CheckExact(source) || PyUnicode_Check(source)) {
        if ((*bytes = PyUnicode_AsUTF8AndSize(source, size))) return true;
        if (PyErr_ExceptionMatches(PyExc_UnicodeEncodeError))
            PyErr_Format(PyExc_ValueError, "text %zd holds a lone surrogate, which is not a character; pass it as bytes", index);
        return false;
    }
    if (PyBytes_Check(source)) return !PyBytes_AsStringAndSize(source, (char **)bytes, size);
    PyErr_Format(PyExc_TypeError, "text %zd is neither str nor bytes", index);
    return false;
}

PyObject *tokenize_texts(TablesObject *owner, PyObject *args) {
    PyObject *sources;
    int watch, offsets, survey, threads;
    if (!PyArg_ParseTuple(args, "O!ippi", &PyTuple_Type, &sources, &watch, &offsets, &survey, &threads)) return NULL;
    Tokens *self = new_tokens(owner, PyTuple_Size(sources), watch, offsets, survey, threads);
    if (!self) return NULL;
    self->sources = Py_NewRef(sources);
    for (Py_ssize_t i = 0; i < self->count; i++) {
        const char *bytes;
        Py_ssize_t size;
        if (!read_text(PyTuple_GetItem(sources, i), i, &bytes, &size)) {
            Py_DECREF(self);
            return NULL;
        }
        self->texts[i].bytes = (const uint8_t *)bytes;
        self->texts[i].size = (size_t)size;
        self->bytes += size;
    }
    return run(self, NULL, NULL);
}

/* Texts that are spans of `data`, counted in its items. Takes over all three buffers. */
static Tokens *read_spans(TablesObject *owner, Py_buffer *data, Py_buffer *starts, Py_buffer *lengths, Py_ssize_t longest,
                          int watch, int offsets, int survey, int threads) {
    Py_ssize_t count = (starts->buf ? LESSER(starts->len, lengths->len) : lengths->len) / (Py_ssize_t)sizeof(int64_t);
    Py_ssize_t items = data->len / data->itemsize;
    Tokens *self = new_tokens(owner, count, watch, offsets, survey, threads);
    for (Py_ssize_t i = 0; self && i < count; i++) {
        /* Each number is read once, since another thread may be writing to the tensors. */
        int64_t start = starts->buf ? ((const volatile int64_t *)starts->buf)[i] : i * longest;
        int64_t size = ((const volatile int64_t *)lengths->buf)[i];
        start = LESSER(GREATER(start, 0), items);
        size = GREATER(LESSER(size, LESSER(longest, items - start)), 0);
        self->texts[i].bytes = size ? (const uint8_t *)data->buf + start * data->itemsize : NULL;
        self->texts[i].size = (size_t)size;
        self->bytes += size;
    }
    PyBuffer_Release(starts);
    PyBuffer_Release(lengths);
    if (self) self->data = *data; else PyBuffer_Release(data);
    return self;
}

/* After a failure, `self` is gone. */
static bool require_strands(Tokens *self, const char *minus, Py_ssize_t minus_size, Py_ssize_t complement_size) {
    if (!minus || (minus_size == self->count && complement_size == 256)) return true;
    PyErr_SetString(PyExc_ValueError, "the strands do not fit the spans");
    Py_DECREF(self);
    return false;
}

PyObject *tokenize_spans(TablesObject *owner, PyObject *args) {
    Py_buffer data, starts, lengths;
    const char *minus, *complement;
    Py_ssize_t longest, minus_size, complement_size;
    int watch, offsets, survey, threads;
    if (!PyArg_ParseTuple(args, "y*z*y*nz#z#ippi", &data, &starts, &lengths, &longest, &minus, &minus_size, &complement,
                          &complement_size, &watch, &offsets, &survey, &threads))
        return NULL;
    Tokens *self = read_spans(owner, &data, &starts, &lengths, longest, watch, offsets, survey, threads);
    if (!self || !require_strands(self, minus, minus_size, complement_size)) return NULL;
    return run(self, (const bool *)minus, (const uint8_t *)complement);
}

PyObject *adopt_spans(TablesObject *owner, PyObject *args) {
    Py_buffer data, starts, lengths;
    Py_ssize_t longest;
    int threads;
    if (!PyArg_ParseTuple(args, "y*z*y*ni", &data, &starts, &lengths, &longest, &threads)) return NULL;
    Tokens *self = read_spans(owner, &data, &starts, &lengths, longest, 0, false, false, threads);
    if (!self) return NULL;
    self->direct_map = &same_ids;
    PyThreadState *state = release_gil_for(self->bytes);
    bool ok = adopt_ids(owner->isa, self->texts, (size_t)self->count, (int)self->data.itemsize, &self->storage);
    regain_gil(state);
    return ok ? (PyObject *)self : out_of_memory(self);
}

PyObject *expect_rows(TablesObject *owner, PyObject *args) {
    Py_buffer counts;
    const char *minus, *complement;
    Py_ssize_t minus_size, complement_size;
    int item_size, watch, offsets, threads;
    if (!PyArg_ParseTuple(args, "y*iz#z#ipi", &counts, &item_size, &minus, &minus_size, &complement, &complement_size, &watch, &offsets, &threads))
        return NULL;
    Tokens *self = new_tokens(owner, counts.len / (Py_ssize_t)sizeof(int64_t), watch, offsets, false, threads);
    for (Py_ssize_t i = 0; self && i < self->count; i++) self->texts[i] = (Text){.tokens.count = (size_t)((const int64_t *)counts.buf)[i]};
    PyBuffer_Release(&counts);
    if (!self || !require_strands(self, minus, minus_size, complement_size)) return NULL;
    self->sources = Py_NewRef(args);
    self->is_unread = true, self->unread = (Unread){NULL, item_size, (const bool *)minus, (const uint8_t *)complement};
    if (item_size) self->direct_map = &same_ids;
    return (PyObject *)self;
}

static PyObject *extremes(Tokens *self, PyObject *Py_UNUSED(args)) {
    size_t fewest = self->count ? SIZE_MAX : 0, most = 0;
    for (Py_ssize_t i = 0; i < self->count; i++) {
        fewest = LESSER(fewest, self->texts[i].tokens.count);
        most = GREATER(most, self->texts[i].tokens.count);
    }
    return Py_BuildValue("nn", (Py_ssize_t)fewest, (Py_ssize_t)most);
}

static PyObject *describe(Tokens *self, PyObject *Py_UNUSED(args)) {
    void *memory;
    PyObject *block = new_block(3 * (size_t)self->count * sizeof(int64_t), &memory);
    int64_t *table = memory;
    for (Py_ssize_t i = 0; block && i < self->count; i++) {
        table[i] = (int64_t)self->texts[i].tokens.count;
        table[self->count + i] = self->texts[i].flags;
        table[2 * self->count + i] = (int64_t)self->texts[i].size;
    }
    return block;
}

static Text *text_at(Tokens *self, Py_ssize_t index) {
    if (0 <= index && index < self->count) return &self->texts[index];
    PyErr_SetString(PyExc_IndexError, "no such text");
    return NULL;
}

static PyObject *text_bytes(Tokens *self, PyObject *args) {
    Py_ssize_t index;
    const Text *text = PyArg_ParseTuple(args, "n", &index) ? text_at(self, index) : NULL;
    return text ? PyBytes_FromStringAndSize((const char *)text->bytes, (Py_ssize_t)text->size) : NULL;
}

static bool rejoin(Tokens *self, Text *text, Stream symbols) {
    const Tables *tables = self->job.tables;
    size_t room = symbols.count * ids_per_symbol(tables);
    void *memory;
    if (!self->rescans && !(self->rescans = PyList_New(0))) return false;
    PyObject *block = new_block(room * (sizeof(Span) + sizeof(int32_t)), &memory);
    bool ok = block && !PyList_Append(self->rescans, block);
    Py_XDECREF(block);
    if (!ok) return false;
    text->tokens = (Stream){(int32_t *)((Span *)memory + room), memory, symbols.count};
    if (tables->model.kind != CHARACTERS) {
        text->flags |= join(tables, &symbols, &text->tokens) & self->job.watch;
        self->flags |= text->flags;
    } else if (symbols.count) {
        memcpy(text->tokens.values, symbols.values, symbols.count * sizeof(int32_t));
        memcpy(text->tokens.spans, symbols.spans, symbols.count * sizeof(Span));
    }
    return true;
}

static PyObject *rescan(Tokens *self, PyObject *args) {
    Py_ssize_t index;
    Py_buffer symbols, spans;
    if (!PyArg_ParseTuple(args, "nw*w*", &index, &symbols, &spans)) return NULL;
    Text *text = text_at(self, index);
    bool ok = text && rejoin(self, text, (Stream){symbols.buf, spans.buf, (size_t)symbols.len / sizeof(int32_t)});
    PyBuffer_Release(&symbols);
    PyBuffer_Release(&spans);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *gather(Tokens *self, PyObject *args) {
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "w*", &out)) return NULL;
    int64_t *table = out.buf, start = 3 * self->count * (int64_t)sizeof(int64_t);
    bool fits = out.len >= start + self->bytes;
    for (Py_ssize_t i = 0; fits && i < self->count; start += table[i++]) {
        table[i] = (int64_t)self->texts[i].size;
        table[self->count + i] = start;
        table[2 * self->count + i] = 0;
    }
    if (fits) {
        PyThreadState *state = release_gil_for(self->bytes);
        gather_bytes(self->texts, (size_t)self->count, table + self->count, out.buf, self->job.threads);
        regain_gil(state);
    }
    PyBuffer_Release(&out);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the texts do not fit the buffer");
}

static PyMethodDef methods[] = {{"extremes", (PyCFunction)extremes, METH_NOARGS, NULL},
                                {"describe", (PyCFunction)describe, METH_NOARGS, NULL},
                                {"text_bytes", (PyCFunction)text_bytes, METH_VARARGS, NULL},
                                {"rescan", (PyCFunction)rescan, METH_VARARGS, NULL},
                                {"gather", (PyCFunction)gather, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};
static PyMemberDef members[] = {{"count", T_PYSSIZET, offsetof(Tokens, count), READONLY, NULL},
                                {"byte_count", T_PYSSIZET, offsetof(Tokens, bytes), READONLY, NULL},
                                {"scanned", T_PYSSIZET, offsetof(Tokens, scanned), READONLY, NULL},
                                {"flags", T_INT, offsetof(Tokens, flags), READONLY, NULL},
                                {NULL, 0, 0, 0, NULL}};
static PyType_Slot slots[] = {{Py_tp_dealloc, free_tokens}, {Py_tp_methods, methods}, {Py_tp_members, members}, {0, NULL}};
PyType_Spec tokens_spec = {"gputok.kernels.native._native.Tokens", sizeof(Tokens), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
