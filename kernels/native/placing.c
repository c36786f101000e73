/* Writes a batch's rows, in shares that threads take. */
#include <stdatomic.h>

#include "stages.h"

/* About 15 microseconds of work, which is what waking a helper costs. */
#define PLACED_CELLS_PER_TASK (1 << 15)
/* Streaming stores run at half the speed of ordinary ones while the outputs fit a cache, and at twice beyond. */
#define SMALLEST_STREAMED_BYTES (24 << 20)
/* A training loop holds one batch while the next is written, and two large ones overflow a cache. Streaming just the
 * labels keeps the rest in it, and uses the paths to cache and to memory at once: 64 x 8,192 take half the time. */
#define FEWEST_STREAMED_LABELS (3 << 17)

typedef struct {
    const Job *job;
    const Unread *unread;
    const Placement *placement;
    size_t units, unit_cells, tasks;
    atomic_bool has_failed;
} Placing;

/* Makes the text ready where it lies or in `buffers`, which the caller returns. */
static bool read_text(const Placing *placing, int64_t row, Text *text, Buffer buffers[3]) {
    const Unread *unread = placing->unread;
    const size_t size = (size_t)GREATER(unread->reader->sizes[row], 0), item_size = (size_t)GREATER(unread->item_size, 1);
    Job alone = *placing->job;
    size_t direct_count;
    alone.threads = 1, text->size = size / item_size, buffers[0] = take_buffer(size);
    if (!buffers[0].memory || !(text->bytes = unread->reader->read(unread->reader, row, (int64_t)size, buffers[0].memory))) return false;
    if (unread->item_size) return (uintptr_t)text->bytes % item_size == 0 && adopt_ids(alone.isa, text, 1, unread->item_size, &buffers[1]);
    if (unread->minus && unread->minus[row] && !turn_minus_strands(alone.isa, text, 1, unread->minus + row, unread->complement, &buffers[1]))
        return false;
    return tokenize(&alone, text, 1, &buffers[2], &direct_count);
}

/* Its buffers go back at once for the next row, so the texts pass through the nearest caches. */
static bool place_unread_row(const Placing *placing, int64_t row) {
    const RowReader *reader = placing->unread->reader;
    Placement own = *placing->placement;
    Text *text = &own.texts[row];
    const Text expected = *text;
    Buffer buffers[3] = {{0}};
    const bool is_expected = read_text(placing, row, text, buffers) && !text->flags && text->tokens.count == expected.tokens.count;
    const bool is_last = row + 1 == own.rows;
    const int64_t first = start_of(&own, row), last = is_last && own.packed ? own.width : start_of(&own, row + 1);
    if (!is_last) own.next_text = reader->find(reader, row + 1);
    if (is_expected && first < last) placing->job->isa->place(&own, first, last);
    *text = expected;
    for (int which = 3; which--;) return_buffer(buffers[which]);
    return is_expected;
}

static void place_share(void *context, size_t task) {
    Placing *placing = context;
    const int64_t first = (int64_t)share_start(placing->units, placing->tasks, task), unit = (int64_t)placing->unit_cells;
    const int64_t end = (int64_t)share_start(placing->units, placing->tasks, task + 1);
    if (!placing->unread->reader) placing->job->isa->place(placing->placement, first * unit, end * unit);
    else for (int64_t row = first; row < end && !placing->has_failed; row++)
        if (!place_unread_row(placing, row)) placing->has_failed = true;
#ifdef __x86_64__
    /* Streamed stores are not ordered with the store that tells another thread of them. */
    __builtin_ia32_sfence();
#endif
}

bool place(const Job *job, const Unread *unread, Placement *placement) {
    size_t rows = placement->packed ? 1 : (size_t)placement->rows, cells = rows * (size_t)placement->width;
    if (!cells) return !unread->reader;
    placement->streams = placement->objective ? cells >= FEWEST_STREAMED_LABELS
                                              : cells * (size_t)placement->item_size * (placement->mask ? 2 : 1) >= SMALLEST_STREAMED_BYTES;
    /* Whole rows are placed faster, so rows are cut only if there are too few to share evenly. */
    size_t tasks = task_count(cells, PLACED_CELLS_PER_TASK, job->threads), units = rows >= tasks ? rows : cells;
    if (unread->reader) units = (size_t)placement->rows, tasks = LESSER(tasks, units);
    Placing placing = {job, unread, placement, units, cells / units, tasks, false};
    run_tasks(place_share, &placing, tasks, job->threads);
    return !placing.has_failed;
}
