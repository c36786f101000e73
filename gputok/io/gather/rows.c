/* Rows that each lie in one of several sources: copied all at once, or one by one as other C asks for them. */
#include "arguments.h"

/* Asking for a later row early makes reading short ones from all over a genome 1.6 times as fast. */
#define ROWS_AHEAD 2
#define CACHE_LINE 64

typedef struct {
    RowReader reader;
    Py_buffer starts, lengths, extra; /* `extra` has the rows' layouts or their values, if they have any */
    Py_ssize_t source_count;
    Py_buffer *sources;
} Rows;

static Source source_at(const Rows *rows, int64_t row) { return source_of(&rows->sources[rows->source_count == 1 ? 0 : row]); }
static int64_t start_at(const Rows *rows, int64_t row) { return ((const int64_t *)rows->starts.buf)[row]; }
static const Layout *layout_at(const Rows *rows, int64_t row) { return rows->extra.len ? (const Layout *)rows->extra.buf + row : NULL; }

static const uint8_t *read_row(const RowReader *reader, int64_t row, int64_t size, uint8_t *room) {
    const Rows *rows = (const Rows *)reader;
    const Source source = source_at(rows, row);
    const int64_t start = start_at(rows, row);
    if (rows->extra.len) return !size || copy_window(source, layout_at(rows, row), start, size, room) ? room : NULL;
    return !holds(source, start, size) ? NULL : size ? source.bytes + start : room;
}

static Extent find_in_rows(const RowReader *reader, int64_t row) {
    const Rows *rows = (const Rows *)reader;
    return find_row(source_at(rows, row), layout_at(rows, row), start_at(rows, row), reader->sizes[row]);
}

static inline __attribute__((always_inline)) void ask_for(const Rows *rows, int64_t row) {
    const Extent later = row < rows->reader.count ? find_in_rows(&rows->reader, row) : (Extent){0, 0};
    for (size_t at = 0; at < LESSER(later.size, PREFETCHED); at += CACHE_LINE) __builtin_prefetch((const void *)(later.address + at));
}

static PyObject *close_rows(Rows *rows, PyObject *result) {
    release(rows->sources, (size_t)rows->source_count, NULL);
    PyMem_Free(rows->sources);
    PyBuffer_Release(&rows->starts), PyBuffer_Release(&rows->lengths), PyBuffer_Release(&rows->extra);
    return result;
}

/* The caller has parsed the three arrays into `rows`, and closes it after a failure too. */
static bool open_rows(Rows *rows, PyObject *sources, size_t extra_size) {
    const Py_ssize_t count = count_spans(&rows->starts, &rows->lengths), given = PyList_Size(sources);
    if (count < 0 || !is_table(&rows->extra, count, extra_size) || !require(given == 1 || given == count, "give one source, or one for each row"))
        return false;
    rows->reader = (RowReader){count, rows->lengths.buf, read_row, find_in_rows};
    if (!(rows->sources = PyMem_Calloc((size_t)given + 1, sizeof(Py_buffer)))) return PyErr_NoMemory();
    for (; rows->source_count < given; rows->source_count++) {
        PyObject *item = PyList_GetItem(sources, rows->source_count);
        if (!item || PyObject_GetBuffer(item, &rows->sources[rows->source_count], PyBUF_SIMPLE)) return false;
    }
    return true;
}

static PyObject *copy_rows(PyObject *arguments, const char *format, size_t layout_size) {
    PyObject *sources;
    Rows rows = {0};
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, format, &PyList_Type, &sources, &rows.starts, &rows.lengths, &out, &rows.extra)) return NULL;
    if (!open_rows(&rows, sources, layout_size)) return release(&out, 1, close_rows(&rows, NULL));
    int64_t row = 0;
    bool fits = true;
    /* Pages may have to come from the disk. */
    Py_BEGIN_ALLOW_THREADS
    for (int64_t done = 0, size; row < rows.reader.count; row++, done += size) {
        size = rows.reader.sizes[row];
        if (!layout_size && !holds(source_at(&rows, row), start_at(&rows, row), size)) break;
        if (!(fits = holds(source_of(&out), done, size))) break;
        ask_for(&rows, row + ROWS_AHEAD);
        if (!size) continue;
        uint8_t *place = (uint8_t *)out.buf + done;
        const uint8_t *found = read_row(&rows.reader, row, size, place);
        if (!found) break;
        if (found != place) memmove(place, found, (size_t)size);
    }
    Py_END_ALLOW_THREADS
    release(&out, 1, close_rows(&rows, NULL));
    return require(fits, "a length is negative, or the output is too short") ? PyLong_FromLongLong(row) : NULL;
}

PyObject *copy_spans(PyObject *Py_UNUSED(module), PyObject *arguments) { return copy_rows(arguments, "O!y*y*w*", 0); }
PyObject *copy_windows(PyObject *Py_UNUSED(module), PyObject *arguments) { return copy_rows(arguments, "O!y*y*w*y*", sizeof(Layout)); }

/* Writes the start of a reverse complement, faster than a table would, up to a letter other than A, C, G and T.
 * Returns how many it wrote. */
static int64_t turn_bases(const uint8_t *letters, int64_t length, uint8_t *out) {
    typedef int8_t Letters __attribute__((vector_size(16), aligned(1), may_alias));
    typedef uint64_t Halves __attribute__((vector_size(16), aligned(1), may_alias));
    int64_t at = 0;
    for (; at + 16 <= length; at += 16) {
        const Letters given = *(const Letters *)(letters + length - 16 - at), lower = given | LOWER_CASE_BIT;
        const Letters is_weak = (lower == 'a') | (lower == 't'), is_strong = (lower == 'c') | (lower == 'g');
        const Halves known = (Halves)(is_weak | is_strong), paired = (Halves)(given ^ (is_weak & ('A' ^ 'T')) ^ (is_strong & ('C' ^ 'G')));
        if (~(known[0] & known[1])) break;
        *(Halves *)(out + at) = (Halves){__builtin_bswap64(paired[1]), __builtin_bswap64(paired[0])};
    }
    return at;
}

/* Writes each row to its place, by way of `room` if it is to be turned. Returns how many it could read. */
static int64_t write_rows(const Rows *rows, const uint8_t *minus, const uint8_t *complement, uint8_t *const *places, uint8_t *room) {
    for (int64_t row = 0; row < rows->reader.count; row++) {
        ask_for(rows, row + ROWS_AHEAD);
        const int64_t size = rows->reader.sizes[row];
        uint8_t *out = places[row];
        const uint8_t *found = read_row(&rows->reader, row, size, minus[row] ? room : out);
        if (!found) return row;
        if (minus[row]) for (int64_t at = turn_bases(found, size, out); at < size; at++) out[at] = complement[found[size - 1 - at]];
        else if (found != out) memcpy(out, found, (size_t)size);
    }
    return rows->reader.count;
}

PyObject *cut_rows(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources, *texts = NULL;
    Rows rows = {0};
    Py_buffer views[2], *minus = views, *table = views + 1;
    if (!PyArg_ParseTuple(arguments, "O!y*y*z*y*y*", &PyList_Type, &sources, &rows.starts, &rows.lengths, &rows.extra, minus, table)) return NULL;
    if (open_rows(&rows, sources, rows.extra.obj ? sizeof(Layout) : 0) && require(minus->len == rows.reader.count, "the strands do not fit the rows") &&
        require(table->len == 256 && ((char *)table->buf)['A'] == 'T', "the complement must be that of DNA"))
        texts = PyList_New(rows.reader.count);
    int64_t count = rows.reader.count, longest = 0;
    for (int64_t row = 0; texts && row < count; row++) {
        const int64_t size = rows.reader.sizes[row];
        PyObject *text = require(size >= 0, "a length is negative") ? PyBytes_FromStringAndSize(NULL, size) : NULL;
        if (!text || PyList_SetItem(texts, row, text)) Py_CLEAR(texts);
        longest = GREATER(longest, size);
    }
    uint8_t **places = texts ? PyMem_Malloc((size_t)count * sizeof *places + (size_t)longest) : NULL;
    if (places) {
        for (int64_t row = 0; row < count; row++) places[row] = (uint8_t *)PyBytes_AsString(PyList_GetItem(texts, row));
        Py_BEGIN_ALLOW_THREADS
        count = write_rows(&rows, minus->buf, table->buf, places, (uint8_t *)(places + count));
        Py_END_ALLOW_THREADS
    }
    if (texts && (places ? PyList_SetSlice(texts, count, PY_SSIZE_T_MAX, NULL) : !PyErr_NoMemory())) Py_CLEAR(texts);
    PyMem_Free(places);
    return release(views, COUNT(views), close_rows(&rows, texts));
}

static void free_reader(PyObject *capsule) {
    Rows *rows = PyCapsule_GetPointer(capsule, ROW_READER);
    close_rows(rows, NULL);
    PyMem_Free(rows);
}

PyObject *row_reader(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources, *capsule = NULL;
    Rows *rows = PyMem_Calloc(1, sizeof(Rows));
    if (!rows) return PyErr_NoMemory();
    if (PyArg_ParseTuple(arguments, "O!y*y*z*", &PyList_Type, &sources, &rows->starts, &rows->lengths, &rows->extra) &&
        open_rows(rows, sources, rows->extra.obj ? sizeof(Layout) : 0))
        capsule = PyCapsule_New(rows, ROW_READER, free_reader);
    if (!capsule) close_rows(rows, NULL), PyMem_Free(rows);
    return capsule;
}

/* How many of the ascending little-endian int64 in `table`, which need not be aligned, are below `value`. */
static int64_t count_below(const uint8_t *table, int64_t count, int64_t value) {
    int64_t low = 0;
    for (int64_t high = count, entry; low < high;) {
        int64_t middle = (low + high) / 2;
        memcpy(&entry, table + middle * sizeof entry, sizeof entry);
        if (entry < value) low = middle + 1;
        else high = middle;
    }
    return low;
}

PyObject *search_tables(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources;
    Rows rows = {0};
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, "O!y*y*w*y*", &PyList_Type, &sources, &rows.starts, &rows.lengths, &out, &rows.extra)) return NULL;
    if (!open_rows(&rows, sources, sizeof(int64_t)) || !is_table(&out, rows.reader.count, sizeof(int64_t)))
        return release(&out, 1, close_rows(&rows, NULL));
    int64_t row = 0;
    Py_BEGIN_ALLOW_THREADS
    for (; row < rows.reader.count; row++) {
        const Source source = source_at(&rows, row);
        const int64_t start = start_at(&rows, row), size = rows.reader.sizes[row];
        if (!holds(source, start, size)) break;
        ((int64_t *)out.buf)[row] = count_below(source.bytes + start, size / 8, ((const int64_t *)rows.extra.buf)[row]);
    }
    Py_END_ALLOW_THREADS
    return release(&out, 1, close_rows(&rows, PyLong_FromLongLong(row)));
}
