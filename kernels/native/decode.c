/* Ids to text, by table.
 *
 * A token may be spelled differently first and last in its row. `bounds` is [4, V + 1]: where each token's
 * spelling begins in `spellings`, as an inner, first, last and only token. `shorts` is [V] of 8 bytes: an inner
 * spelling of up to seven bytes and then its size, or the size LONG, or all zeros where `kept` is zero.
 */
#include "binding.h"

#include <string.h>

enum { INNER, FIRST, LAST, LONG = 255, SHORT_SIZE = 8 };

#define IDS_BETWEEN_VECTORS 128
#define IDS_PER_TASK (1 << 16)
#define WAVE_BYTES_PER_THREAD ((size_t)4 << 20)

typedef struct {
    const uint8_t *kept, *shorts, *spellings;
    const int64_t *bounds;
    uint64_t count;
    const Isa *isa;
    /* The ids below 128 that are one byte inside a row, and those bytes. */
    const ByteSet *singles;
    const ByteMap *letters;
} Speller;

static size_t spell_token(const Speller *speller, int role, uint64_t id, uint8_t *out) {
    const int64_t *bounds = speller->bounds + role * (speller->count + 1) + id;
    size_t size = (size_t)(bounds[1] - bounds[0]);
    if (size) memcpy(out, speller->spellings + bounds[0], size);
    return size;
}

/* An id that indexes a table is read once, since another thread may be writing to the tensor.
 * `seen` collects the bits of those outside the vocabulary. */
static size_t spell_row(const Speller *shared, const volatile uint64_t *ids, size_t count, uint8_t *out, uint64_t *seen) {
    const Speller speller = *shared;
    uint64_t first = 0, last = 0, bits = 0;
    bool has_first = false, has_last = false;
    size_t at = 0, size = 0;
    for (; at < count && !has_first; bits |= first) has_first = (first = ids[at++]) < speller.count && speller.kept[first];
    for (; at < count && !has_last; bits |= last) has_last = (last = ids[--count]) < speller.count && speller.kept[last];
    if (has_first) size = spell_token(shared, has_last ? FIRST : FIRST | LAST, first, out);
    while (at < count) {
        size_t mapped = speller.isa->spell_prefix(speller.singles, speller.letters, (const uint64_t *)ids + at, count - at, out + size);
        at += mapped;
        size += mapped;
        for (size_t end = LESSER(at + IDS_BETWEEN_VECTORS, count); at < end; at++) {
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
    }
    *seen = bits;
    return has_last ? size + spell_token(shared, LAST, last, out + size) : size;
}

/* Rows that are spelled together, by several threads and without the GIL, before each becomes a str. */
typedef struct { size_t size; uint64_t seen; } Spelled;
typedef struct {
    const Speller *speller;
    const uint64_t *ids;
    const int64_t *ends;
    size_t longest_spelling, first, last, tasks;
    Spelled *rows;
    uint8_t *out;
} Wave;

INLINE size_t row_begin(const Wave *wave, size_t row) { return row ? (size_t)wave->ends[row - 1] : 0; }

static size_t room_before(const Wave *wave, size_t row) {
    return (row_begin(wave, row) - row_begin(wave, wave->first)) * wave->longest_spelling + (row - wave->first) * SHORT_SIZE;
}

static void spell_share(void *context, size_t task) {
    const Wave *wave = context;
    size_t count = wave->last - wave->first;
    for (size_t i = share_start(count, wave->tasks, task); i < share_start(count, wave->tasks, task + 1); i++) {
        size_t row = wave->first + i, begin = row_begin(wave, row);
        wave->rows[i].size = spell_row(wave->speller, wave->ids + begin, row_begin(wave, row + 1) - begin,
                                       wave->out + room_before(wave, row), &wave->rows[i].seen);
    }
}

static bool decode_wave(Wave *wave, int threads, PyObject *texts) {
    size_t count = wave->last - wave->first, ids = row_begin(wave, wave->last) - row_begin(wave, wave->first);
    Buffer buffer = take_buffer(count * sizeof(Spelled) + room_before(wave, wave->last));
    if (!buffer.memory) return PyErr_NoMemory() != NULL;
    wave->rows = buffer.memory;
    wave->out = (uint8_t *)(wave->rows + count);
    wave->tasks = LESSER(task_count(ids, IDS_PER_TASK, threads), count);
    PyThreadState *state = release_gil_for((int64_t)ids);
    run_tasks(spell_share, wave, wave->tasks, threads);
    regain_gil(state);
    bool ok = true;
    for (size_t row = wave->first; ok && row < wave->last; row++) {
        Spelled spelled = wave->rows[row - wave->first];
        const char *bytes = (const char *)wave->out + room_before(wave, row);
        PyObject *text = spelled.seen >> 32 ? PyErr_Format(PyExc_OverflowError,
                                                           "row %zu has an id below 0 or above 2**32 - 1; "
                                                           "replace ignored labels such as -100 before decoding", row)
                                            : PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)spelled.size, "replace");
        ok = text && !PyList_Append(texts, text);
        Py_XDECREF(text);
    }
    return_buffer(buffer);
    return ok;
}

PyObject *decode(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer views[6];
    Py_ssize_t longest_spelling;
    int threads;
    const Isa *isa;
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*nO&i", views, views + 1, views + 2, views + 3, views + 4, views + 5,
                          &longest_spelling, find_isa, &isa, &threads))
        return NULL;
    ByteSet singles = {{0}};
    ByteMap letters = {.fits_bytes = true};
    Speller speller = {views[2].buf, views[3].buf, views[4].buf, views[5].buf, (uint64_t)views[2].len, isa, &singles, &letters};
    for (size_t id = 0; id < LESSER(speller.count, 128); id++) {
        singles.rows[id & 15] |= (speller.shorts[SHORT_SIZE * id + SHORT_SIZE - 1] == 1) << (id >> 4);
        letters.narrow[id] = speller.shorts[SHORT_SIZE * id];
    }
    Wave wave = {.speller = &speller, .ids = views[0].buf, .ends = views[1].buf, .longest_spelling = (size_t)longest_spelling};
    size_t rows = (size_t)views[1].len / sizeof(int64_t);
    /* Other threads run meanwhile, and can reach the list through `gc`, so it never has an empty slot. */
    PyObject *texts = PyList_New(0);
    for (; texts && wave.first < rows; wave.first = wave.last) {
        while (wave.last < rows && room_before(&wave, wave.last) < WAVE_BYTES_PER_THREAD * GREATER(threads, 1)) wave.last++;
        if (!decode_wave(&wave, threads, texts)) Py_CLEAR(texts);
    }
    for (int i = 0; i < 6; i++) PyBuffer_Release(views + i);
    return texts;
}
