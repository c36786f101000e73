/* Ids to text, by table.
 *
 * A token may be spelled differently first and last in its row. `bounds` is [4, V + 1]: where each token's
 * spelling begins in `spellings`, as an inner, first, last and only token. `shorts` is [V] of 8 bytes: an inner
 * spelling of up to seven bytes and then its size, or the size LONG, or all zeros where `kept` is zero.
 */
#include "binding.h"

#include <string.h>

enum { INNER, FIRST, LAST, LONG = 255, SHORT_SIZE = 8 };

typedef struct {
    const uint8_t *kept, *shorts, *spellings;
    const int64_t *bounds;
    uint64_t count;
} Speller;

static size_t spell_token(const Speller *speller, int role, uint64_t id, uint8_t *out) {
    const int64_t *bounds = speller->bounds + role * (speller->count + 1) + id;
    size_t size = (size_t)(bounds[1] - bounds[0]);
    if (size) memcpy(out, speller->spellings + bounds[0], size);
    return size;
}

/* Each id is read once, since another thread may be writing to the tensor. `seen` collects their bits. */
static size_t spell_row(const Speller *shared, const volatile uint64_t *ids, size_t count, uint8_t *out, uint64_t *seen) {
    const Speller speller = *shared;
    uint64_t first = 0, last = 0, bits = 0;
    bool has_first = false, has_last = false;
    size_t at = 0, size = 0;
    for (; at < count && !has_first; bits |= first) has_first = (first = ids[at++]) < speller.count && speller.kept[first];
    for (; at < count && !has_last; bits |= last) has_last = (last = ids[--count]) < speller.count && speller.kept[last];
    if (has_first) size = spell_token(shared, has_last ? FIRST : FIRST | LAST, first, out);
    for (; at < count; at++) {
        uint64_t id = ids[at];
        if (__builtin_expect(id >= speller.count, 0)) {
            bits |= id;
            continue;
        }
        const uint8_t *spelling = speller.shorts + SHORT_SIZE * id;
        size_t length = spelling[SHORT_SIZE - 1];
        memcpy(out + size, spelling, SHORT_SIZE);
        size += __builtin_expect(length == LONG, 0) ? spell_token(shared, INNER, id, out + size) : length;
    }
    *seen |= bits;
    return has_last ? size + spell_token(shared, LAST, last, out + size) : size;
}

static PyObject *decode_rows(const Speller *speller, const uint64_t *ids, const int64_t *ends, Py_ssize_t rows,
                             size_t longest_spelling) {
    size_t longest_row = 0;
    for (Py_ssize_t row = 0; row < rows; row++)
        longest_row = GREATER(longest_row, (size_t)(ends[row] - (row ? ends[row - 1] : 0)));
    Buffer buffer = take_buffer(longest_row * longest_spelling + SHORT_SIZE);
    PyObject *texts = buffer.memory ? PyList_New(rows) : PyErr_NoMemory();
    for (Py_ssize_t row = 0; texts && row < rows; row++) {
        int64_t begin = row ? ends[row - 1] : 0;
        uint64_t seen = 0;
        size_t size = spell_row(speller, ids + begin, (size_t)(ends[row] - begin), buffer.memory, &seen);
        PyObject *text = seen >> 32 ? PyErr_Format(PyExc_OverflowError,
                                                   "row %zd has an id below 0 or above 2**32 - 1; "
                                                   "replace ignored labels such as -100 before decoding", row)
                                    : PyUnicode_DecodeUTF8(buffer.memory, (Py_ssize_t)size, "replace");
        if (!text || PyList_SetItem(texts, row, text)) Py_CLEAR(texts);
    }
    return_buffer(buffer);
    return texts;
}

PyObject *decode(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer views[6];
    Py_ssize_t longest_spelling;
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*n", views, views + 1, views + 2, views + 3, views + 4, views + 5, &longest_spelling))
        return NULL;
    Speller speller = {views[2].buf, views[3].buf, views[4].buf, views[5].buf, (uint64_t)views[2].len};
    Py_ssize_t rows = views[1].len / (Py_ssize_t)sizeof(int64_t);
    PyObject *texts = decode_rows(&speller, views[0].buf, views[1].buf, rows, (size_t)longest_spelling);
    for (int i = 0; i < 6; i++) PyBuffer_Release(views + i);
    return texts;
}
