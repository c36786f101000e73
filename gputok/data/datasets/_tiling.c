/* Where numbered windows lie. In NumPy this takes longer than reading a few dozen of them. _tiling.pyi describes it. */
#include <Python.h>

#include "../draws/mixing.h"

enum { WINDOWS, RUN_FIRSTS, RUN_SKIPS, FIRSTS, CONTIGS, STARTS, ENDS, MINUS, CONTIG_LENGTHS, FOUND, FOUND_MINUS, ARRAYS };

/* The last of the ascending numbers that is at most `value`, or the first if none is. */
static int64_t last_up_to(const Py_buffer *numbers, int64_t value) {
    int64_t low = 0;
    for (int64_t size = numbers->len / 8; size > 1; size -= size / 2) low += ((const int64_t *)numbers->buf)[low + size / 2] <= value ? size / 2 : 0;
    return low;
}

static PyObject *locate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer views[ARRAYS];
    long long count, length, stride, max_shift;
    unsigned long long shift_key, strand_key;
    int moves_back;
    double flip_probability;
    /* Nested tuples would be neater, but CPython has no room to track so many buffers in them. */
    if (!PyArg_ParseTuple(arguments, "y*" "Ly*y*" "LLpy*y*y*y*y*y*" "LKdK" "w*w*", views, &count, views + RUN_FIRSTS, views + RUN_SKIPS, &length, &stride,
                          &moves_back, views + FIRSTS, views + CONTIGS, views + STARTS, views + ENDS, views + MINUS, views + CONTIG_LENGTHS, &max_shift,
                          &shift_key, &flip_probability, &strand_key, views + FOUND, views + FOUND_MINUS))
        return NULL;
#define AT(array, index) ((int64_t *)views[array].buf)[index]
    const Py_ssize_t rows = views[WINDOWS].len / 8;
    if (views[FOUND].len != 4 * 8 * rows || views[FOUND_MINUS].len != rows) PyErr_SetString(PyExc_ValueError, "the outputs do not fit the windows");
    else for (Py_ssize_t row = 0; row < rows; row++) {
        const long long given = AT(WINDOWS, row), window = given < 0 ? given + count : given;
        if (window < 0 || window >= count) {
            PyErr_Format(PyExc_IndexError, "index %lld is out of range for %lld samples", given, count);
            break;
        }
        const int64_t tile = window + AT(RUN_SKIPS, last_up_to(views + RUN_FIRSTS, window)), interval = last_up_to(views + FIRSTS, tile);
        const int64_t contig = AT(CONTIGS, interval);
        int64_t start = AT(STARTS, interval) + (tile - AT(FIRSTS, interval)) * stride, limit = AT(ENDS, interval);
        if (moves_back) start = Py_MIN(start, limit - length);
        if (max_shift) {
            /* A padded window still ends where its interval does, and keeps at least one base. */
            const bool is_padded = length > limit - start;
            if (!is_padded) limit = AT(CONTIG_LENGTHS, contig);
            const int64_t back = Py_MIN(max_shift, start), on = Py_MIN(max_shift, limit - start - (is_padded ? 1 : length));
            start += below((uint64_t)window, shift_key, Py_MAX(back + on + 1, 1)) - back;
        }
        AT(FOUND, row) = contig, AT(FOUND, rows + row) = start, AT(FOUND, 2 * rows + row) = start + Py_MIN(length, limit - start);
        AT(FOUND, 3 * rows + row) = interval;
        ((bool *)views[FOUND_MINUS].buf)[row] = ((bool *)views[MINUS].buf)[interval] != flips((uint64_t)window, strand_key, flip_probability);
    }
    for (int which = 0; which < ARRAYS; which++) PyBuffer_Release(views + which);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {{"locate", locate, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gputok.data.datasets._tiling", .m_methods = functions};

PyMODINIT_FUNC PyInit__tiling(void) { return PyModuleDef_Init(&definition); }
