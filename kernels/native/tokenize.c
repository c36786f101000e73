/* Runs the stages before place over a batch, in shares that threads take. */
#include <stdatomic.h>
#include <string.h>

#include "stages.h"

/* About 15 microseconds of work each, which is what waking a helper costs. */
#define CHECKED_BYTES_PER_TASK (1 << 19)
#define SCANNED_BYTES_PER_TASK (1 << 15)

typedef struct {
    const Job *job;
    Text *texts;
    size_t count, tasks;
    atomic_bool out_of_memory;
} Batch;

/* Until a text has storage, this count marks it as needing a scan. */
#define NOT_DIRECT SIZE_MAX

static void find_direct(void *context, size_t task) {
    const Batch *batch = context;
    const Job *job = batch->job;
    const ByteSet *direct = &job->tables->direct_sets[job->watch >> WATCH_SHIFT];
    size_t end = share_start(batch->count, batch->tasks, task + 1);
    for (size_t i = share_start(batch->count, batch->tasks, task); i < end; i++) {
        Text *text = &batch->texts[i];
        bool is_direct = job->isa->all_in_set(direct, text->bytes, text->size);
        text->tokens = (Stream){NULL, NULL, is_direct || !text->size ? text->size : NOT_DIRECT};
        text->flags = 0;
    }
}

static void scan_and_join(void *context, size_t task) {
    Batch *batch = context;
    const Job *job = batch->job;
    const Tables *tables = job->tables;
    size_t first = share_start(batch->count, batch->tasks, task), longest = 0;
    size_t end = share_start(batch->count, batch->tasks, task + 1);
    if (job->survey || tables->model.kind != CHARACTERS)
        for (size_t i = first; i < end; i++)
            if (batch->texts[i].tokens.count == NOT_DIRECT) longest = GREATER(longest, batch->texts[i].size << tables->scan.expands);
    /* Spans, then symbols. */
    size_t span_count = job->offsets ? longest : 0;
    Buffer workspace = take_buffer(span_count * sizeof(Span) + longest * sizeof(int32_t));
    if (!workspace.memory) {
        batch->out_of_memory = true;
        return;
    }
    Stream symbols = {(int32_t *)((Span *)workspace.memory + span_count), span_count ? workspace.memory : NULL, 0};
    uint8_t *after_direct = NULL;
    for (size_t i = first; i < end; i++) {
        Text *text = &batch->texts[i];
        if (text->tokens.count != NOT_DIRECT) continue;
        /* Spaced or wrapped texts in a row share their room, so that the stores make one stream. */
        uint8_t *letters = after_direct ? after_direct : (uint8_t *)text->tokens.values;
        after_direct = NULL;
        if (job->survey) {
            const ByteSet *ordinary = &tables->symbol_sets[job->watch >> WATCH_SHIFT];
            symbols.count = text->size;
            if (!job->isa->all_in_set(ordinary, text->bytes, text->size))
                text->flags = scan(tables, job->isa, text, job->watch, &symbols);
            text->tokens.count = symbols.count;
        } else if (!job->offsets && (make_spaced_direct(tables, job->isa, text, letters) ||
                                     make_wrapped_direct(tables, job->isa, text, job->watch, letters))) {
            after_direct = letters + text->size;
        } else if (tables->model.kind == CHARACTERS) {
            text->flags = scan(tables, job->isa, text, job->watch, &text->tokens);
        } else if (!merge_bases(tables, job->isa, text, symbols.values)) {
            Text rest = take_kmers(tables, job->isa, text);
            text->flags = scan(tables, job->isa, &rest, job->watch, &symbols);
            text->flags |= join(tables, &symbols, &rest.tokens) & job->watch;
            text->tokens.count = (size_t)(rest.tokens.values - text->tokens.values) + rest.tokens.count;
        }
    }
    return_buffer(workspace);
}

bool tokenize(const Job *job, Text *texts, size_t count, Buffer *storage, size_t *direct_count) {
    size_t bytes = 0, scanned_bytes = 0, overlap = ids_per_byte(job->tables);
    for (size_t i = 0; i < count; i++) bytes += texts[i].size;
    Batch batch = {job, texts, count, LESSER(task_count(bytes, CHECKED_BYTES_PER_TASK, job->threads), count), false};
    run_tasks(find_direct, &batch, batch.tasks, job->threads);
    *direct_count = count;
    for (size_t i = 0; i < count; i++)
        if (texts[i].tokens.count == NOT_DIRECT) {
            scanned_bytes += texts[i].size;
            --*direct_count;
        }
    if (!scanned_bytes) return true;
    if (!job->survey) {
        /* The spans of all texts, then their ids. */
        size_t token_size = sizeof(int32_t) + (job->offsets ? sizeof(Span) : 0), at = 0;
        if (scanned_bytes > SIZE_MAX / overlap / token_size) return false;
        *storage = take_buffer(scanned_bytes * overlap * token_size);
        if (!storage->memory) return false;
        Span *spans = storage->memory;
        int32_t *ids = (int32_t *)(spans + (job->offsets ? scanned_bytes * overlap : 0));
        for (size_t i = 0; i < count; i++)
            if (texts[i].tokens.count == NOT_DIRECT) {
                texts[i].tokens = (Stream){ids + at, job->offsets ? spans + at : NULL, NOT_DIRECT};
                at += texts[i].size * overlap;
            }
    }
    size_t bytes_per_task = SCANNED_BYTES_PER_TASK;
    if (job->tables->model.kind == BPE && !job->survey) bytes_per_task /= job->tables->bpe_automaton.steps ? 4 : 16;
    batch.tasks = LESSER(task_count(scanned_bytes, bytes_per_task, job->threads), count);
    run_tasks(scan_and_join, &batch, batch.tasks, job->threads);
    return !batch.out_of_memory;
}

typedef struct {
    const Text *texts;
    const int64_t *starts;
    uint8_t *out;
    size_t count, tasks;
} Gathering;

static void gather_share(void *context, size_t task) {
    const Gathering *gathering = context;
    size_t end = share_start(gathering->count, gathering->tasks, task + 1);
    for (size_t i = share_start(gathering->count, gathering->tasks, task); i < end; i++)
        if (gathering->texts[i].size)
            memcpy(gathering->out + gathering->starts[i], gathering->texts[i].bytes, gathering->texts[i].size);
}

void gather_bytes(const Text *texts, size_t count, const int64_t *starts, uint8_t *out, int threads) {
    size_t bytes = count ? (size_t)starts[count - 1] + texts[count - 1].size : 0;
    Gathering gathering = {texts, starts, out, count, LESSER(task_count(bytes, CHECKED_BYTES_PER_TASK, threads), count)};
    run_tasks(gather_share, &gathering, gathering.tasks, threads);
}
