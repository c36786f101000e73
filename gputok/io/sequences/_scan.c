/* The byte loops of the file readers. They find lines and records; Python says what is wrong with a file.
 * _scan.pyi describes the functions. ../fasta_syntax.py states the rules that they follow. */
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef const uint8_t *Cursor;

/* Appends to a bytearray, which is longer than `used` until `finish`. */
typedef struct {
    PyObject *array;
    uint8_t *memory;
    Py_ssize_t used, capacity;
} Sink;

static Sink sink_for(PyObject *array) {
    Py_ssize_t size = PyByteArray_Size(array);
    return (Sink){array, (uint8_t *)PyByteArray_AsString(array), size, size};
}

static bool reserve(Sink *sink, Py_ssize_t size) {
    if (size <= sink->capacity - sink->used) return true;
    Py_ssize_t capacity = sink->used + size + (1 << 14);
    if (PyByteArray_Resize(sink->array, capacity)) return false;
    sink->memory = (uint8_t *)PyByteArray_AsString(sink->array);
    sink->capacity = capacity;
    return true;
}

static bool append(Sink *sink, const void *bytes, Py_ssize_t size) {
    if (!reserve(sink, size)) return false;
    memcpy(sink->memory + sink->used, bytes, (size_t)size);
    sink->used += size;
    return true;
}

static bool finish(Sink *sink) { return !PyByteArray_Resize(sink->array, sink->used); }

/* A scanner gives a count for its caller, or -1 with an exception set. */
typedef Py_ssize_t Scanner(Cursor begin, Cursor end, Sink *sinks);

/* `arguments` are a chunk and `count` bytearrays. */
static PyObject *scan(Scanner *scanner, PyObject *arguments, const char *format, int count) {
    Py_buffer chunk;
    PyObject *arrays[3] = {NULL};
    Sink sinks[3];
    if (!PyArg_ParseTuple(arguments, format, &chunk, &arrays[0], &arrays[1], &arrays[2])) return NULL;
    Py_ssize_t result = 0;
    for (int i = 0; i < count; i++) {
        sinks[i] = sink_for(arrays[i]);
        if (arrays[i] != arrays[(i + 1) % 3]) continue;
        PyErr_SetString(PyExc_ValueError, "each output needs a bytearray of its own");
        result = -1;
    }
    if (!result) result = scanner(chunk.buf, (Cursor)chunk.buf + chunk.len, sinks);
    for (int i = 0; i < count && result >= 0; i++)
        if (!finish(&sinks[i])) result = -1;
    PyBuffer_Release(&chunk);
    return result < 0 ? NULL : PyLong_FromSsize_t(result);
}

static Cursor line_end(Cursor at, Cursor end) {
    Cursor found = at < end ? memchr(at, '\n', (size_t)(end - at)) : NULL;
    return found ? found : end;
}

static Cursor next_line(Cursor stop, Cursor end) { return stop + (stop < end); }

static Cursor after_indent(Cursor at, Cursor end) {
    while (at < end && *at <= ' ' && *at != '\n') at++;
    return at;
}

static Py_ssize_t scan_lines(Cursor begin, Cursor end, Sink *table) {
    Py_ssize_t line = 0;
    for (Cursor at = begin; at < end; line++) {
        Cursor first = after_indent(at, end), stop = line_end(first, end);
        at = next_line(stop, end);
        while (stop > first && stop[-1] <= ' ') stop--;
        if (stop == first || *first == ';') continue;
        int64_t row[] = {line, first - begin, stop - begin};
        if (!append(table, row, sizeof row)) return -1;
    }
    return line;
}

/* Every letter has bit 6, and neither a blank nor '>' does, so this tests eight bytes at once. */
static bool are_letters(Cursor at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return !(~word & 0x4040404040404040u);
}

static Py_ssize_t scan_fasta(Cursor begin, Cursor end, Sink *sinks) {
    Sink *sequence = &sinks[0], *table = &sinks[1];
    if (!reserve(sequence, end - begin)) return -1;
    uint8_t *base = sequence->memory, *out = base + sequence->used;
    Py_ssize_t line = 0;
    for (Cursor at = begin; at < end; at = next_line(at, end), line++) {
        Cursor first = at = after_indent(at, end);
        if (at == end) continue;
        int64_t from = out - base;
        bool is_marked = *first == '>' || *first == '@' || *first == '#';
        if (is_marked || *first == ';') at = line_end(at, end);
        while (at < end && *at != '\n') {
            for (; end - at >= 8 && are_letters(at); at += 8, out += 8) memcpy(out, at, 8);
            /* The end of the line, or eight bytes that hold something else. */
            for (int left = 8; left && at < end && *at != '\n'; left--, at++) {
                is_marked |= *at == '>';
                *out = *at;
                out += *at > ' ';
            }
        }
        if (!is_marked) continue;
        int64_t row[] = {line, first - begin, at - begin, from, out - base};
        if (!append(table, row, sizeof row)) return -1;
    }
    sequence->used = out - base;
    return line;
}

static bool has_blank(Cursor letters, Cursor qualities, Py_ssize_t length) {
    uint8_t least = UINT8_MAX;
    for (Py_ssize_t i = 0; i < length; i++) {
        uint8_t lower = letters[i] < qualities[i] ? letters[i] : qualities[i];
        least = lower < least ? lower : least;
    }
    return least <= ' ';
}

static Py_ssize_t scan_fastq(Cursor begin, Cursor end, Sink *sinks) {
    Sink *headers = &sinks[0], *sequences = &sinks[1], *lengths = &sinks[2];
    /* At once, since each growth may move the letters. They are at most half of a record. */
    if (!reserve(sequences, (end - begin) / 2)) return -1;
    Cursor at = begin;
    while (at < end && *at == '@') {
        Cursor letters = next_line(line_end(at, end), end), stop = line_end(letters, end);
        int64_t length = stop - letters;
        if (end - stop < 3 || stop[1] != '+') break;
        if (*letters == '@' || *letters == '+' || *letters == ';' || *letters == '>') break;
        Cursor qualities = stop[2] == '\n' ? stop + 3 : next_line(line_end(stop + 2, end), end);
        if (end - qualities <= length || qualities[length] != '\n') break;
        if (has_blank(letters, qualities, length)) break;
        if (!append(headers, at, letters - at) || !append(sequences, letters, length)) return -1;
        if (!append(lengths, &length, sizeof length)) return -1;
        at = qualities + length + 1;
    }
    return at - begin;
}

static PyObject *trim_lines(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return scan(scan_lines, arguments, "y*Y", 1);
}

static PyObject *squeeze_fasta(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return scan(scan_fasta, arguments, "y*YY", 2);
}

static PyObject *take_tidy_fastq(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return scan(scan_fastq, arguments, "y*YYY", 3);
}

static PyMethodDef functions[] = {{"trim_lines", trim_lines, METH_VARARGS, NULL},
                                  {"squeeze_fasta", squeeze_fasta, METH_VARARGS, NULL},
                                  {"take_tidy_fastq", take_tidy_fastq, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gputok.io.sequences._scan", .m_methods = functions};

PyMODINIT_FUNC PyInit__scan(void) { return PyModuleDef_Init(&definition); }
