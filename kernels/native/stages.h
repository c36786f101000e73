/* The stages of the native back end. None of them touches a Python object. */
#ifndef GPUTOK_STAGES_H
#define GPUTOK_STAGES_H

#include "row_reader.h"
#include "tables.h"

/* Symbols or ids, each with the bytes that it came from if `spans` is not NULL. */
typedef struct {
    int32_t *values;
    Span *spans;
    size_t count;
} Stream;

typedef struct {
    const uint8_t *bytes;
    size_t size;
    Stream tokens; /* `values` is NULL if the ids are direct_map of the bytes, each spanning its own */
    int32_t flags; /* the watched flags that the text raised */
} Text;

enum { POSITIONS = OFFSETS + 1 }; /* a kind of output that is no channel in the contract */

typedef struct { int32_t masked, replaced, chosen; } Thresholds;

#define UNWANTED 128

/* `Objective` of ../contract.py with its `Masking` and `Weights`, and where they write. */
typedef struct {
    const uint8_t *wanted; /* or NULL */
    const int32_t *replacements;
    const float *shares; /* or NULL */
    size_t wanted_count, replacement_count, share_count;
    ByteMap marks; /* for each id below 128: itself, with the bit UNWANTED unless it is wanted */
    uint32_t first_wanted, wanted_range; /* if the wanted ids are consecutive, as most are; else the range is 0 */
    const uint64_t *keys; /* NULL unless there is masking */
    bool has_rates;       /* each key is followed by its row's three thresholds */
    Thresholds thresholds;
    int64_t span;
    int32_t mask_id;
    bool shift;
    bool streams_all; /* where the labels are streamed, so are the mask and the positions */
    float lower_case;
    int64_t *labels;
    float *weights; /* or NULL */
    int64_t *positions; /* of packed rows, or NULL */
} Objective;

/* One output to write; ../contract.py explains the fields. */
typedef struct {
    Text *texts;
    const ByteMap *direct_map;
    int64_t rows, width, budget, before, between, after;
    bool keep_tail, pad_left, packed;
    const int64_t *plan; /* or NULL */
    int kind, item_size;
    const int64_t *values;
    void *out, *mask; /* `mask` may be NULL; both have items of `item_size` bytes */
    bool streams;     /* whether to store around the caches */
    const Objective *objective; /* or NULL */
    Extent next_text; /* to ask for, bit by bit, while a single row is written */
} Placement;

INLINE int64_t start_of(const Placement *job, int64_t row) {
    return job->packed && row ? job->plan[(row - 1) * PLAN_COLUMNS + ROW_END] : row * job->width;
}

/* The row's line of the plan, which is written to `implied` if there is no plan. */
INLINE const int64_t *plan_of(const Placement *job, int64_t row, int64_t *implied) {
    if (job->plan) return job->plan + row * PLAN_COLUMNS;
    int64_t count = (int64_t)job->texts[row].tokens.count;
    implied[FIRST_TEXT] = row;
    implied[FIRST_KEEP] = LESSER(count, job->budget);
    implied[FIRST_SKIP] = job->keep_tail ? count - implied[FIRST_KEEP] : 0;
    return implied;
}

/* The loops that are written once for each instruction set. */
typedef struct {
    const char *name;
    bool (*available)(void);
    bool (*all_in_set)(const ByteSet *set, const uint8_t *bytes, size_t size);
    /* Maps the longest prefix that lies in the set and returns its size. May write `size` values. */
    size_t (*map_prefix)(const ByteSet *set, const ByteMap *map, const uint8_t *bytes, size_t size,
                         int32_t *out);
    /* Copies `count` bytes that have one byte between each two. False unless they lie in the set, between spaces. */
    bool (*remove_spaces)(const ByteSet *set, const uint8_t *bytes, size_t count, uint8_t *out);
    /* Maps whole vectors of ids to `narrow` for as long as they lie in the set, and returns how many ids. */
    size_t (*spell_prefix)(const ByteSet *set, const ByteMap *map, const uint64_t *ids, size_t count, uint8_t *out);
    /* Writes ASCII bytes from last to first, each mapped to its `narrow` value. */
    void (*map_reversed)(const ByteMap *map, const uint8_t *bytes, size_t size, uint8_t *out);
    /* Writes `size` ids, at least one, as bytes. False if one is 128 or more, or if they are bytes already. */
    bool (*narrow)(const void *ids, size_t size, int item_size, uint8_t *out);
    /* Writes the cells from `first` up to `last`, counted over all rows. */
    void (*place)(const Placement *placement, int64_t first, int64_t last);
} Isa;

extern const Isa isa_scalar, isa_avx2, isa_avx512, isa_neon;

/* scan.c. `symbols` has room for one symbol a byte, or two if the tables expand.
 * Returns the watched flags that were raised. */
int32_t scan(const Tables *tables, const Isa *isa, const Text *text, int32_t watch, Stream *symbols);

/* split.c. Whitespace at the ends of each gap becomes separators, if the tokenizer strips it. */
void strip_gaps(const Tables *tables, Stream *symbols);
/* Runs split and the model, and may change `symbols`. `ids` has room for ids_per_symbol times as many. Returns
 * UNKNOWN if some letters became the unknown token, and LOST if some are in no word. */
int32_t join(const Tables *tables, Stream *symbols, Stream *ids);

/* shortcuts.c. `prepare_shortcuts` needs all the other tables, and returns false if memory ran out. */
bool prepare_shortcuts(Tables *tables);
/* If the text is letters with single spaces between them that are an id each, makes it the direct text of only those
 * letters, which it writes to `letters`. Its offsets are lost. */
bool make_spaced_direct(const Tables *tables, const Isa *isa, Text *text, uint8_t *letters);
/* Likewise for lines of letters that are an id each, where line feeds are dropped. */
bool make_wrapped_direct(const Tables *tables, const Isa *isa, Text *text, int32_t watch, uint8_t *letters);
/* Writes the ids of a text of bases under BPE, or returns false. `scratch` has room for one symbol a byte. */
bool merge_bases(const Tables *tables, const Isa *isa, Text *text, int32_t *scratch);
/* Writes all but the last few k-mers of a text of bases. Returns the rest, as a text of its own with the room left. */
Text take_kmers(const Tables *tables, const Isa *isa, const Text *text);

/* tokenize.c. The tokens of the texts live in the buffer put in `storage`. False if memory ran out. */
typedef struct { void *memory; size_t size; } Buffer;
typedef struct {
    const Tables *tables;
    const Isa *isa;
    int32_t watch;
    bool offsets;
    bool survey; /* find only the flags that scan raises, and how many symbols it gives */
    int threads;
} Job;
bool tokenize(const Job *job, Text *texts, size_t count, Buffer *storage, size_t *direct_count);
void gather_bytes(const Text *texts, size_t count, const int64_t *starts, uint8_t *out, int threads);

/* placing.c. Unread texts are read and tokenized only as their rows are placed. Only their counts of tokens are set. */
typedef struct {
    const RowReader *reader; /* NULL if the texts have been read */
    int item_size;           /* of stored ids, or 0 for text */
    const bool *minus;       /* these two may be NULL */
    const uint8_t *complement;
} Unread;
/* False if an unread text could not be read, raised a flag, or has another count. */
bool place(const Job *job, const Unread *unread, Placement *placement);

/* sources.c. Both put what they write in `storage`, and return false if memory ran out. */
/* Points each text with `minus` set at a copy of its reverse complement. `complement` has 256 entries. */
bool turn_minus_strands(const Isa *isa, Text *texts, size_t count, const bool *minus, const uint8_t *complement,
                        Buffer *storage);
/* Makes tokens of texts whose `bytes` are `size` ids of `item_size` bytes. They are placed with `same_ids`. */
bool adopt_ids(const Isa *isa, Text *texts, size_t count, int item_size, Buffer *storage);
extern const ByteMap same_ids;

/* buffers.c. `memory` is NULL if there is none to be had. */
Buffer take_buffer(size_t size);
void return_buffer(Buffer buffer);
void prepare_buffers_for_fork(void);

/* threads.c. Calls `task` once for each number below `count`, and returns when all have ended.
 * `count` is at most what `task_count` gave. */
void run_tasks(void (*task)(void *context, size_t number), void *context, size_t count, int threads);
void prepare_threads_for_fork(void);

#define MOST_THREADS 64
#define TASKS_PER_THREAD 8

INLINE size_t task_count(size_t work, size_t work_per_task, int threads) {
    return threads < 2 ? 1 : GREATER(1, LESSER(work / work_per_task, (size_t)LESSER(threads, MOST_THREADS) * TASKS_PER_THREAD));
}

INLINE size_t share_start(size_t total, size_t tasks, size_t task) {
    return total / tasks * task + LESSER(task, total % tasks);
}

typedef struct { int32_t value, length; } Match;

#endif
