/* Where the rows of a batch go: as Python has planned it, or by a rule. Planning a small batch in Python would take
 * longer than all its work. Whatever the rule does not cover, every error and warning included, is left to Python. */
#include "placer.h"

#include <string.h>

enum { PLAN = 8, LAYOUT_FIELDS = 10 };

bool read_layout(PyObject *layout, Placement *job, Py_buffer *plan) {
    int64_t fields[LAYOUT_FIELDS] = {0};
    for (int i = 0; i < LAYOUT_FIELDS; i++) {
        PyObject *item = PyTuple_GetItem(layout, i);
        if (!item || (i == PLAN ? !view_of(item, plan) : (fields[i] = PyLong_AsLongLong(item)) == -1 && PyErr_Occurred())) return false;
    }
    job->rows = fields[0], job->width = fields[1], job->budget = fields[2], job->keep_tail = fields[3], job->pad_left = fields[4];
    job->before = fields[5], job->between = fields[6], job->after = fields[7], job->plan = plan->buf, job->packed = fields[9];
    return true;
}

bool read_rule(PyObject *tuple, Rule *rule) {
    return tuple == Py_None || PyArg_ParseTuple(tuple, "LLLLLLLppppp", &rule->width, &rule->multiple, &rule->budget, &rule->longest, &rule->most_cells,
                                                &rule->before, &rule->after, &rule->keep_tail, &rule->pad_left, &rule->can_pad, &rule->packed, &rule->lengths);
}

static int64_t rounded_up(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

static void pack(const Rule *rule, Placement *job, int64_t *plan) {
    int64_t end = 0;
    for (int64_t row = 0; row < job->rows; row++) {
        int64_t *line = memset(plan + row * PLAN_COLUMNS, 0, PLAN_COLUMNS * sizeof *plan);
        plan_of(job, row, line);
        line[ROW_END] = end += rule->before + line[FIRST_KEEP] + rule->after;
    }
    job->plan = plan, job->packed = true, job->width = rounded_up(end, rule->multiple);
}

bool lay_out(const Rule *rule, Placement *job, Buffer *plan) {
    if (!rule->multiple || job->rows <= 0) return false;
    int64_t fewest = INT64_MAX, most = 0;
    for (int64_t row = 0; row < job->rows; row++) {
        const int64_t count = (int64_t)job->texts[row].tokens.count;
        fewest = LESSER(fewest, count), most = GREATER(most, count);
    }
    if (most > rule->longest) return false;
    job->budget = rule->budget, job->keep_tail = rule->keep_tail, job->pad_left = rule->pad_left;
    job->before = rule->before, job->after = rule->after;
    if (rule->packed) {
        *plan = take_buffer((size_t)job->rows * PLAN_COLUMNS * sizeof(int64_t));
        if (plan->memory) pack(rule, job, plan->memory);
        return plan->memory && job->width <= rule->most_cells;
    }
    const int64_t fixed = rule->before + rule->after;
    const int64_t shortest = fixed + LESSER(fewest, rule->budget), longest = fixed + LESSER(most, rule->budget);
    job->width = rule->width < 0 ? rounded_up(longest, rule->multiple) : rule->width;
    return longest <= job->width && (shortest == job->width || rule->can_pad) && job->width <= rule->most_cells / job->rows;
}

int64_t count_bounds(const Placement *job) { return job->rows + 1 + (start_of(job, job->rows) < job->width); }

int64_t write_bounds(const Placement *job, int32_t *bounds) {
    int64_t longest = 0;
    for (int64_t at = 0; at < count_bounds(job); at++) {
        bounds[at] = (int32_t)(at <= job->rows ? start_of(job, at) : job->width);
        if (at) longest = GREATER(longest, bounds[at] - bounds[at - 1]);
    }
    return longest;
}
