/* `Tokens.place`: reads a layout and its outputs from Python, and gives the filled blocks. */
#include "binding.h"

#include <string.h>

#define MOST_VALUES 67 /* a template's 64 tokens, the two texts and padding */

enum { OUT, MASK, PLACES, LABELS, WEIGHTS, OUTPUTS };
enum { WANTED, REPLACEMENTS, KEYS, SHARES, ARRAYS };

static bool read_values(PyObject *tuple, const Placement *job, int64_t *values) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count > MOST_VALUES || count != job->before + job->between + job->after + 3) {
        PyErr_SetString(PyExc_ValueError, "the values do not fit the template");
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++) values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred();
}

static void summarize_wanted(Objective *objective) {
    const uint8_t *wanted = objective->wanted;
    uint8_t *restrict marks = objective->marks.narrow;
    /* The last entry stands for all later ids. */
    memset(marks, !wanted || wanted[objective->wanted_count - 1], 128);
    if (wanted) memcpy(marks, wanted, LESSER(objective->wanted_count, 128));
    for (uint8_t id = 0; id < 128; id++) marks[id] = marks[id] ? id : id | UNWANTED;
    if (!wanted) return;
    const uint8_t *end = wanted + objective->wanted_count;
    const uint8_t *first = memchr(wanted, 1, objective->wanted_count), *after = first ? memchr(first, 0, (size_t)(end - first)) : NULL;
    if (after && !memchr(after, 1, (size_t)(end - after)))
        objective->first_wanted = (uint32_t)(first - wanted), objective->wanted_range = (uint32_t)(after - first);
}

/* From the tuple that `_flat` in backend.py makes. The caller has read the keys, and releases `arrays`. */
static bool read_objective(PyObject *tuple, int64_t rows, Objective *objective, Py_buffer *arrays, int *has_weights) {
    long long span;
    int shift, has_rates;
    Thresholds *shared = &objective->thresholds;
    if (!PyArg_ParseTuple(tuple, "z*ppL(iii)iz*pfz*", &arrays[WANTED], &shift, &has_rates, &span,
                          &shared->masked, &shared->replaced, &shared->chosen, &objective->mask_id, &arrays[REPLACEMENTS], has_weights,
                          &objective->lower_case, &arrays[SHARES]))
        return false;
    objective->span = span, objective->shift = shift, objective->keys = span ? arrays[KEYS].buf : NULL, objective->has_rates = has_rates;
    objective->wanted = arrays[WANTED].buf, objective->wanted_count = (size_t)arrays[WANTED].len;
    objective->shares = arrays[SHARES].buf, objective->share_count = (size_t)arrays[SHARES].len / sizeof(float);
    objective->replacements = arrays[REPLACEMENTS].buf;
    objective->replacement_count = (size_t)arrays[REPLACEMENTS].len / sizeof(int32_t);
    summarize_wanted(objective);
#ifdef __x86_64__
    /* On a busy Zen 3, whose cores share their last cache, this makes a large batch a third faster. */
    objective->streams_all = __builtin_cpu_is("amd");
#endif
    if (!objective->keys || arrays[KEYS].len == rows * (has_rates ? 4 : 1) * (Py_ssize_t)sizeof(uint64_t)) return true;
    PyErr_SetString(PyExc_ValueError, "the keys do not fit the rows");
    return false;
}

/* Puts a block for every cell of the layout in the tuple, or None if `cell_size` is 0. */
static bool add_output(PyObject *outputs, int which, const Placement *job, size_t cell_size, void **memory) {
    size_t size;
    if (!cell_size) return !PyTuple_SetItem(outputs, which, Py_NewRef(Py_None));
    if (__builtin_mul_overflow(cell_size, job->packed ? 1 : job->rows, &size) || __builtin_mul_overflow(size, job->width, &size))
        return PyErr_NoMemory();
    PyObject *block = new_block(size, memory);
    return block && !PyTuple_SetItem(outputs, which, block);
}

static PyObject *write_outputs(const Tokens *tokens, Placement *job, Objective *objective, const size_t *cell_sizes) {
    void *memory[OUTPUTS] = {NULL};
    PyObject *outputs = PyTuple_New(OUTPUTS);
    /* A batch frees its outputs in order, and the pool gives the newest first. So backward, each gets its own buffer
     * again, and ids that are in the cache do not trade places with labels that were streamed around it. */
    for (int which = OUTPUTS - 1; outputs && which >= 0; which--)
        if (!add_output(outputs, which, job, cell_sizes[which], &memory[which])) Py_CLEAR(outputs);
    if (!outputs) return NULL;
    Placement counting = *job;
    counting.kind = POSITIONS, counting.item_size = sizeof(int64_t), counting.out = memory[PLACES];
    job->out = memory[OUT], job->mask = memory[MASK], job->objective = objective;
    if (objective) objective->labels = memory[LABELS], objective->weights = memory[WEIGHTS];
    if (objective && job->packed) objective->positions = counting.out, counting.out = NULL;
    PyThreadState *state = release_gil_for(job->packed ? job->width : job->rows * job->width);
    place(tokens->job.isa, job, tokens->job.threads);
    if (counting.out) place(tokens->job.isa, &counting, tokens->job.threads);
    regain_gil(state);
    return outputs;
}

PyObject *place_tokens(Tokens *self, PyObject *args) {
    long long rows, width, budget, before, between, after;
    int keep_tail, pad_left, packed, kind, item_size, wants_mask, wants_positions, has_weights = false;
    int64_t values[MOST_VALUES];
    PyObject *value_tuple, *flat_objective, *outputs = NULL;
    Py_buffer plan, arrays[ARRAYS] = {{0}};
    Objective objective = {0};
    if (!PyArg_ParseTuple(args, "LLLppLLLz*p(iO!ippO)z*", &rows, &width, &budget, &keep_tail, &pad_left, &before, &between,
                          &after, &plan, &packed, &kind, &PyTuple_Type, &value_tuple, &item_size, &wants_mask, &wants_positions,
                          &flat_objective, &arrays[KEYS]))
        return NULL;
    Placement job = {self->texts, self->direct_map, rows, width, budget, before, between, after,
                     keep_tail, pad_left, packed, plan.buf, kind, item_size, values, NULL, NULL, false, NULL};
    const bool has_labels = flat_objective != Py_None;
    if (read_values(value_tuple, &job, values) &&
        (!has_labels || read_objective(flat_objective, rows, &objective, arrays, &has_weights))) {
        const size_t cell_sizes[OUTPUTS] = {[OUT] = kind == OFFSETS ? sizeof(Span) : (size_t)item_size,
                                            [MASK] = (size_t)(wants_mask * item_size),
                                            [PLACES] = (size_t)wants_positions * sizeof(int64_t),
                                            [LABELS] = has_labels * sizeof(int64_t),
                                            [WEIGHTS] = (size_t)has_weights * sizeof(float)};
        const bool reads_offsets = kind == OFFSETS || (has_weights && !objective.shares);
        if (self->job.survey || (reads_offsets && !self->job.offsets)) PyErr_SetString(PyExc_ValueError, "these tokens were not kept");
        else outputs = write_outputs(self, &job, has_labels ? &objective : NULL, cell_sizes);
    }
    for (int which = 0; which < ARRAYS; which++) PyBuffer_Release(&arrays[which]);
    PyBuffer_Release(&plan);
    return outputs;
}
