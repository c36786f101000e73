/* The arithmetic of the draws. _mixing.pyi describes the functions. */
#include <Python.h>

#include "mixing.h"

#define ROUNDS 8
/* So many values go through a round together, since each one's rounds wait for one another. */
#define AT_ONCE 256

static PyObject *scramble(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer view;
    unsigned long long key;
    if (!PyArg_ParseTuple(arguments, "w*K", &view, &key)) return NULL;
    uint64_t *values = view.buf;
    for (size_t at = 0; at < (size_t)view.len / sizeof *values; at++) values[at] = mixed(values[at], key);
    PyBuffer_Release(&view);
    Py_RETURN_NONE;
}

static PyObject *flip(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer counters, flags;
    unsigned long long key;
    double probability;
    if (!PyArg_ParseTuple(arguments, "y*Kdw*", &counters, &key, &probability, &flags)) return NULL;
    for (Py_ssize_t at = 0; at < Py_MIN(flags.len, counters.len / 8); at++)
        ((uint8_t *)flags.buf)[at] ^= flips(((uint64_t *)counters.buf)[at], key, probability);
    PyBuffer_Release(&counters);
    PyBuffer_Release(&flags);
    Py_RETURN_NONE;
}

/* A Feistel network permutes a power of four. Whatever lands at `count` or beyond goes round again.
 * `tables`, unless it is NULL, has the result of each round for each half. */
static void permute(uint64_t *values, size_t pending, uint64_t count, int half_bits, const unsigned long long *keys, const uint32_t *tables) {
    const uint64_t low = (UINT64_C(1) << half_bits) - 1;
    uint64_t halves[2][AT_ONCE];
    size_t places[AT_ONCE];
    for (size_t i = 0; i < pending; i++) places[i] = i, halves[0][i] = values[i] >> half_bits, halves[1][i] = values[i] & low;
    while (pending) {
        for (int round = 0; round < ROUNDS; round++)
            for (size_t i = 0; i < pending; i++) {
                const uint64_t other = halves[1 - round % 2][i];
                halves[round % 2][i] ^= (tables ? tables[other * ROUNDS + round] : mixed(other, keys[round])) & low;
            }
        size_t kept = 0;
        for (size_t i = 0; i < pending; i++) {
            const uint64_t value = values[places[i]] = halves[0][i] << half_bits | halves[1][i];
            places[kept] = places[i], halves[0][kept] = halves[0][i], halves[1][kept] = halves[1][i];
            kept += value >= count;
        }
        pending = kept;
    }
}

static PyObject *shuffle(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer view;
    unsigned long long count, keys[ROUNDS];
    if (!PyArg_ParseTuple(arguments, "w*K(KKKKKKKK)", &view, &count, keys, keys + 1, keys + 2, keys + 3, keys + 4, keys + 5, keys + 6, keys + 7))
        return NULL;
    uint64_t *values = view.buf;
    const size_t size = (size_t)view.len / sizeof *values;
    size_t inside = 0;
    /* One from outside might go round for ever. */
    while (inside < size && values[inside] < count) inside++;
    int half_bits = 2;
    while ((count - 1) >> half_bits >> half_bits) half_bits++;
    /* If a round has fewer inputs than there are values, it is quicker to look them up. */
    uint32_t *tables = size >> half_bits ? PyMem_Malloc(ROUNDS * sizeof *tables << half_bits) : NULL;
    for (size_t at = 0; tables && at < (size_t)ROUNDS << half_bits; at++) tables[at] = (uint32_t)mixed(at / ROUNDS, keys[at % ROUNDS]);
    for (size_t at = 0; inside == size && at < size; at += AT_ONCE) permute(values + at, Py_MIN(size - at, AT_ONCE), count, half_bits, keys, tables);
    PyMem_Free(tables);
    PyBuffer_Release(&view);
    return inside == size ? Py_NewRef(Py_None) : PyErr_Format(PyExc_IndexError, "a position lies outside range(%llu)", count);
}

static PyMethodDef functions[] = {{"scramble", scramble, METH_VARARGS, NULL}, {"flip", flip, METH_VARARGS, NULL},
                                  {"shuffle", shuffle, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gputok.data.draws._mixing", .m_methods = functions};

PyMODINIT_FUNC PyInit__mixing(void) { return PyModuleDef_Init(&definition); }
