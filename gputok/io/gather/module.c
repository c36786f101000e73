/* The functions that Python calls: they check their arguments, and loop over the rows. */
#include "gather.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
/* A record's first T or U comes long before this. */
#define MOST_SEARCHED 65536
enum { UNKNOWN, DNA, RNA };

static Source source_of(const Py_buffer *view) { return (Source){view->buf, view->len}; }

static PyObject *release(Py_buffer *views, size_t count, PyObject *result) {
    while (count) PyBuffer_Release(&views[--count]);
    return result;
}

static bool require(bool condition, const char *message) {
    if (!condition) PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

static bool is_table(const Py_buffer *view, Py_ssize_t rows, size_t row_size) {
    bool is_aligned = !rows || (uintptr_t)view->buf % sizeof(int64_t) == 0;
    return require(view->len == rows * (Py_ssize_t)row_size && is_aligned, "each array needs int64 for every row");
}

/* The number of spans, or -1 with an exception set. */
static Py_ssize_t count_spans(const Py_buffer *starts, const Py_buffer *lengths) {
    Py_ssize_t rows = starts->len / (Py_ssize_t)sizeof(int64_t);
    return is_table(starts, rows, sizeof(int64_t)) && is_table(lengths, rows, sizeof(int64_t)) ? rows : -1;
}

/* Copies row after row into `out`: windows if there are layouts, and plain spans if not. */
static PyObject *copy_rows(PyObject *sources, const Py_buffer *starts, const Py_buffer *lengths,
                           const Py_buffer *out, const Py_buffer *layouts) {
    Py_ssize_t rows = count_spans(starts, lengths), count = PyList_Size(sources), held = 0, row = 0;
    if (rows < 0 || (layouts && !is_table(layouts, rows, sizeof(Layout)))) return NULL;
    if (!require(count == 1 || count == rows, "give one source, or one for each row")) return NULL;
    Py_buffer *views = PyMem_Calloc((size_t)count + 1, sizeof(Py_buffer));
    if (!views) return PyErr_NoMemory();
    for (PyObject *item; held < count; held++)
        if (!(item = PyList_GetItem(sources, held)) || PyObject_GetBuffer(item, &views[held], PyBUF_SIMPLE)) break;

    int64_t done = 0;
    bool has_room = true;
    if (held == count) {
        /* Pages may have to come from the disk. */
        Py_BEGIN_ALLOW_THREADS
        for (; row < rows; row++) {
            Source source = source_of(&views[count == 1 ? 0 : row]);
            int64_t start = ((int64_t *)starts->buf)[row], length = ((int64_t *)lengths->buf)[row];
            if (!(has_room = holds(source_of(out), done, length))) break;
            if (!length) continue;
            uint8_t *place = (uint8_t *)out->buf + done;
            if (layouts) {
                if (!copy_window(source, (Layout *)layouts->buf + row, start, length, place)) break;
            } else {
                if (!holds(source, start, length)) break;
                memmove(place, source.bytes + start, (size_t)length);
            }
            done += length;
        }
        Py_END_ALLOW_THREADS
    }
    bool is_done = held == count && require(has_room, "a length is negative, or the output is too short");
    release(views, (size_t)held, NULL);
    PyMem_Free(views);
    return is_done ? PyLong_FromSsize_t(row) : NULL;
}

static PyObject *copy_spans(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources;
    Py_buffer views[3], *starts = views, *lengths = views + 1, *out = views + 2;
    if (!PyArg_ParseTuple(arguments, "O!y*y*w*", &PyList_Type, &sources, starts, lengths, out)) return NULL;
    return release(views, COUNT(views), copy_rows(sources, starts, lengths, out, NULL));
}

static PyObject *copy_windows(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources;
    Py_buffer views[4], *layouts = views, *starts = views + 1, *lengths = views + 2, *out = views + 3;
    if (!PyArg_ParseTuple(arguments, "O!y*y*y*w*", &PyList_Type, &sources, layouts, starts, lengths, out)) return NULL;
    return release(views, COUNT(views), copy_rows(sources, starts, lengths, out, layouts));
}

/* Like count_spans, for spans that must lie inside `data`. */
static Py_ssize_t count_spans_in(const Py_buffer *data, const Py_buffer *starts, const Py_buffer *lengths) {
    Py_ssize_t rows = count_spans(starts, lengths);
    for (Py_ssize_t row = 0; row < rows; row++) {
        int64_t start = ((int64_t *)starts->buf)[row], length = ((int64_t *)lengths->buf)[row];
        if (!require(holds(source_of(data), start, length), "a span lies outside the data")) return -1;
    }
    return rows;
}

static uint8_t molecule_of(const uint8_t *letters, int64_t count) {
    uint8_t has_t = 0, has_u = 0;
    for (int64_t first = 0; first < count && !has_t; first += 64)
        for (int64_t at = first; at < LESSER(first + 64, count); at++) {
            has_t |= (letters[at] | LOWER_CASE_BIT) == 't';
            has_u |= (letters[at] | LOWER_CASE_BIT) == 'u';
        }
    return has_t ? DNA : has_u ? RNA : UNKNOWN;
}

static PyObject *find_molecules(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer views[4], *data = views, *starts = views + 1, *lengths = views + 2, *out = views + 3;
    if (!PyArg_ParseTuple(arguments, "y*y*y*w*", data, starts, lengths, out)) return NULL;
    Py_ssize_t rows = count_spans_in(data, starts, lengths);
    if (rows < 0 || !require(out->len == rows, "the output needs a byte for every row"))
        return release(views, COUNT(views), NULL);
    for (Py_ssize_t row = 0; row < rows; row++) {
        const uint8_t *letters = (uint8_t *)data->buf + ((int64_t *)starts->buf)[row];
        ((uint8_t *)out->buf)[row] = molecule_of(letters, LESSER(((int64_t *)lengths->buf)[row], MOST_SEARCHED));
    }
    return release(views, COUNT(views), Py_NewRef(Py_None));
}

static PyObject *reverse_spans(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer views[4], *data = views, *starts = views + 1, *lengths = views + 2, *table = views + 3;
    if (!PyArg_ParseTuple(arguments, "w*y*y*y*", data, starts, lengths, table)) return NULL;
    Py_ssize_t rows = count_spans_in(data, starts, lengths);
    if (rows < 0 || !require(table->len == 256, "the table needs 256 bytes")) return release(views, COUNT(views), NULL);
    const uint8_t *complement = table->buf;
    for (Py_ssize_t row = 0; row < rows; row++) {
        uint8_t *letters = (uint8_t *)data->buf + ((int64_t *)starts->buf)[row];
        for (int64_t left = 0, right = ((int64_t *)lengths->buf)[row] - 1; left <= right; left++, right--) {
            uint8_t first = letters[left];
            letters[left] = complement[letters[right]];
            letters[right] = complement[first];
        }
    }
    return release(views, COUNT(views), Py_NewRef(Py_None));
}

static PyObject *find_tidy_contigs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer views[7], *data = views, *afters = views + 1, *layouts = views + 2, *names = views + 3;
    Py_buffer *starts = views + 4, *lengths = views + 5, *out = views + 6;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*y*y*w*", data, afters, layouts, names, starts, lengths, out)) return NULL;
    Py_ssize_t rows = count_spans_in(names, starts, lengths);
    if (rows < 0 || !is_table(afters, rows, sizeof(int64_t)) || !is_table(layouts, rows, sizeof(Layout)) ||
        !require(out->len == rows, "the output needs a byte for every row"))
        return release(views, COUNT(views), NULL);
    for (Py_ssize_t row = 0; row < rows; row++) {
        Source name = {(uint8_t *)names->buf + ((int64_t *)starts->buf)[row], ((int64_t *)lengths->buf)[row]};
        int64_t after = ((int64_t *)afters->buf)[row];
        ((uint8_t *)out->buf)[row] = is_tidy_contig(source_of(data), after, name, (Layout *)layouts->buf + row);
    }
    return release(views, COUNT(views), Py_NewRef(Py_None));
}

static PyObject *find_byte(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer data;
    char byte;
    Py_ssize_t start;
    if (!PyArg_ParseTuple(arguments, "y*cn", &data, &byte, &start)) return NULL;
    const char *bytes = data.buf, *found = NULL;
    if (start >= 0 && start < data.len) found = memchr(bytes + start, byte, (size_t)(data.len - start));
    return release(&data, 1, PyLong_FromSsize_t(found ? found - bytes : data.len));
}

static int add_types(PyObject *module) {
    PyObject *type = new_mapping_type();
    int status = PyModule_AddObjectRef(module, "Mapping", type);
    Py_XDECREF(type);
    return status;
}

#define FUNCTION(name) {#name, name, METH_VARARGS, NULL}
static PyMethodDef functions[] = {FUNCTION(copy_spans),    FUNCTION(copy_windows),      FUNCTION(find_molecules),
                                  FUNCTION(reverse_spans), FUNCTION(find_tidy_contigs), FUNCTION(find_byte),
                                  {NULL, NULL, 0, NULL}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_types}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gputok.io.gather._gather", .m_methods = functions,
                                 .m_slots = slots};

PyMODINIT_FUNC PyInit__gather(void) { return PyModuleDef_Init(&definition); }
