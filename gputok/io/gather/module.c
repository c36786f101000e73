/* The functions that Python calls: they check their arguments, and loop over the rows. */
#include "arguments.h"

/* A record's first T or U comes long before this. */
#define MOST_SEARCHED 65536
enum { UNKNOWN, DNA, RNA };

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
                                  FUNCTION(search_tables), FUNCTION(cut_rows),          FUNCTION(row_reader),
                                  {NULL, NULL, 0, NULL}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_types}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gputok.io.gather._gather", .m_methods = functions,
                                 .m_slots = slots};

PyMODINIT_FUNC PyInit__gather(void) { return PyModuleDef_Init(&definition); }
