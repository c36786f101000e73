/* A small batch from texts to rows in one call. Planning it in Python would take longer than all the work.
 * Whatever is not plain, every error included, is left to the general path. */
#include "binding.h"

/* Beyond these, the general path's few microseconds do not matter, and its threads may. */
#define MOST_TEXTS 256
#define MOST_CELLS (1 << 15)

/* `ShortCall.of` in backend.py explains the fields. */
typedef struct {
    int64_t width, multiple, longest, can_pad, pad_left, before, after, mask, item_size, values[];
} Rule;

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

PyObject *encode_short(TablesObject *owner, PyObject *const *args, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "encode_short takes three arguments");
    const Py_ssize_t rows = PyTuple_Size(args[0]);
    const long watch = PyLong_AsLong(args[1]);
    const Rule *rule = (const Rule *)PyBytes_AsString(args[2]);
    if (PyErr_Occurred()) return NULL;
    if (!rows || rows > MOST_TEXTS) Py_RETURN_NONE;

    Text texts[MOST_TEXTS];
    const int64_t fixed = rule->before + rule->after, widest = MOST_CELLS / rows;
    int64_t fewest = INT64_MAX, most = 0;
    for (Py_ssize_t row = 0; row < rows; row++) {
        if (!read_direct(owner, PyTuple_GetItem(args[0], row), watch, LESSER(rule->longest, widest) - fixed, &texts[row]))
            Py_RETURN_NONE;
        fewest = LESSER(fewest, fixed + (int64_t)texts[row].size);
        most = GREATER(most, fixed + (int64_t)texts[row].size);
    }
    const int64_t width = rule->width < 0 ? (most + rule->multiple - 1) / rule->multiple * rule->multiple : rule->width;
    if (!width || width > widest || most > width || (fewest < width && !rule->can_pad)) Py_RETURN_NONE;

    Placement job = {.texts = texts, .direct_map = &owner->tables.direct_map, .rows = rows, .width = width, .budget = width,
                     .before = rule->before, .after = rule->after, .pad_left = rule->pad_left, .kind = IDS,
                     .item_size = (int)rule->item_size, .values = rule->values};
    const size_t size = (size_t)(rows * width * rule->item_size);
    PyObject *ids = new_block(size, &job.out);
    PyObject *mask = ids && rule->mask ? new_block(size, &job.mask) : Py_NewRef(Py_None);
    if (ids && mask) owner->isa->place(&job, 0, rows * width);
    /* This takes over both blocks, and fails if either is missing. */
    return Py_BuildValue("(nL)NN", rows, (long long)width, ids, mask);
}
