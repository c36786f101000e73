/* Rows placed together with their objective, for loops.h. ../torch_objective.py states the same in tensor ops.
 *
 * A row goes through in blocks. Its ids are placed in a small int32 buffer that stays in the nearest cache. One loop
 * then reads that, draws, and writes ids, labels and mask, so that the arithmetic runs while the stores drain. The
 * loops over a block are plain C without branches, which the compiler vectorizes for each instruction set.
 */

/* After a row's first block, the others start at whole turns of the output, so that their stores are aligned. */
#define BLOCK 1024
/* The cells of one turn of the widest vector loop. */
#define TURN 64

typedef struct {
    int64_t at, position, count; /* the first cell, its place in its row, and how many cells */
    /* `count` rounded up to whole turns, if the cells after the block are still to be written. A scalar loop for the
     * rest of a short row would take as long as the vector loop. */
    int64_t written;
    /* One token more than `count` where the labels are shifted. Nothing after them is wanted. */
    _Alignas(64) int32_t ids[BLOCK + 2 * TURN];
    _Alignas(64) uint8_t wanted[BLOCK + 2 * TURN];
} Block;

INLINE int64_t whole_turns(int64_t count) { return (count + TURN - 1) & -TURN; }

TARGET INLINE int32_t draw(uint32_t position, uint32_t first_key, uint32_t second_key) {
    uint32_t bits = position * 0x9E3779B9u + first_key;
    bits = (bits ^ bits >> 16) * 0x7FEB352Du + second_key;
    bits = (bits ^ bits >> 15) * 0x846CA68Bu;
    return (int32_t)(bits >> (32 - DRAW_BITS));
}

/* Conditions are all ones or all zeros. From `?:`, a compiler may make branches that it then cannot vectorize. */
TARGET INLINE int32_t is_below(int32_t value, int32_t limit) { return (value - limit) >> 31; }
TARGET INLINE int32_t choose(int32_t condition, int32_t yes, int32_t no) { return no ^ ((yes ^ no) & condition); }

TARGET INLINE void find_wanted(const Objective *objective, Block *block, int64_t count) {
    uint32_t all = 0;
    if (!objective->wanted) {
        memset(block->wanted, 1, (size_t)count);
        return;
    }
    for (int64_t i = 0; i < whole_turns(count); i++) {
        all |= (uint32_t)block->ids[i];
        block->wanted[i] = (uint8_t)block->ids[i];
    }
    if (all < 128) {
        const Map map = load_map(&objective->wanted_map);
        for (uint8_t *at = block->wanted; at < block->wanted + count; at += LANES)
            store_widened(at, map_bytes(&map, load_bytes(at)), 1, false);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        block->wanted[i] = objective->wanted[LESSER((uint32_t)block->ids[i], objective->wanted_count - 1)];
}

/* For each cell, the lowest of the `span` draws from its own on. */
TARGET static void draw_spans(const Block *block, int64_t span, uint64_t key, int32_t *restrict fates) {
    _Alignas(64) int32_t draws[2 * BLOCK];
    for (int64_t i = 0; i < block->written; i++) fates[i] = INT32_MAX;
    for (int64_t done = 0; done < span; done += BLOCK) {
        const int64_t steps = LESSER(span - done, BLOCK), count = whole_turns(block->written + steps);
        uint32_t position = (uint32_t)(block->position + done);
        for (int64_t i = 0; i < count; i++) draws[i] = draw(position++, (uint32_t)key, (uint32_t)(key >> 32));
        for (int64_t step = 0; step < steps; step++)
            for (int64_t i = 0; i < block->written; i++) fates[i] = LESSER(fates[i], draws[step + i]);
    }
}

/* Writes where `flags` are 1, and returns how many are. `found` has room for four more. Hardly any branch here
 * depends on the flags, which are random. */
TARGET INLINE int find_ones(const uint8_t *flags, int64_t count, int *found) {
    int total = 0;
    for (int first = 0; first < count; first += TURN) {
        uint64_t bits = 0;
        for (int part = 0; part < TURN; part += LANES) bits |= ones_of(load_bytes(flags + first + part)) << part;
        int *next = found + total;
        total += __builtin_popcountll(bits);
        do for (int i = 0; i < 4; i++, bits &= bits - 1) *next++ = first + __builtin_ctzll(bits | 1ull << 63);
        while (bits);
    }
    return total;
}

/* Without `fates`, each cell's own draw decides. */
TARGET INLINE void mask_cells(const Objective *objective, const Block *restrict block, uint64_t key,
                              const int32_t *restrict fates, int64_t *restrict out, int64_t *restrict labels,
                              int64_t *restrict mask, uint8_t *restrict is_replaced) {
    const int32_t masked = objective->masked, replaced = objective->replaced, chosen = objective->chosen;
    const int32_t mask_id = objective->mask_id;
    const int64_t count = block->written;
    uint32_t position = (uint32_t)block->position;
    for (int64_t i = 0; i < count; i++, position++) {
        const int32_t drawn = fates ? fates[i] : draw(position, (uint32_t)key, (uint32_t)(key >> 32));
        const int32_t id = block->ids[i], fate = choose(-block->wanted[i], drawn, chosen);
        labels[i] = choose(is_below(fate, chosen), id, IGNORED);
        out[i] = choose(is_below(fate, masked), mask_id, id);
        mask[i] = 1;
        is_replaced[i] = is_below(fate, replaced) & ~is_below(fate, masked) & 1;
    }
}

TARGET static void write_masked(const Objective *objective, const Block *block, uint64_t key, int64_t *out, int64_t *mask) {
    _Alignas(64) uint8_t is_replaced[BLOCK];
    _Alignas(64) int32_t fates[BLOCK];
    int64_t *labels = objective->labels + block->at;
    memset(is_replaced + whole_turns(block->count) - TURN, 0, TURN);
    if (objective->span == 1) {
        mask_cells(objective, block, key, NULL, out, labels, mask, is_replaced);
    } else {
        draw_spans(block, objective->span, key, fates);
        mask_cells(objective, block, key, fates, out, labels, mask, is_replaced);
    }
    /* So few tokens are replaced that finding them costs less than drawing a replacement for each. */
    int found[BLOCK + 4];
    for (int i = 0, total = find_ones(is_replaced, block->count, found); i < total; i++) {
        uint64_t bits = (uint64_t)draw((uint32_t)(block->position + found[i]), (uint32_t)(key >> 32), (uint32_t)key);
        out[found[i]] = objective->replacements[bits * objective->replacement_count >> DRAW_BITS];
    }
}

TARGET static void write_causal(const Block *restrict block, bool shift, int64_t *restrict out, int64_t *restrict labels,
                                int64_t *restrict mask) {
    for (int64_t i = 0, count = block->written; i < count; i++) {
        labels[i] = choose(-block->wanted[i + shift], block->ids[i + shift], IGNORED);
        out[i] = block->ids[i];
        mask[i] = 1;
    }
}

/* The loops above write int64. Narrower ids and masks, and a mask that nobody wants, go to a buffer first. */
TARGET INLINE void write_block(const Placement *job, const Block *block, int64_t row) {
    const Objective *objective = job->objective;
    const int item_size = job->item_size;
    _Alignas(64) int64_t wide_ids[BLOCK], unused[BLOCK];
    int64_t *out = item_size == 8 ? (int64_t *)job->out + block->at : wide_ids;
    int64_t *mask = item_size == 8 && job->mask ? (int64_t *)job->mask + block->at : unused;
    if (objective->keys) write_masked(objective, block, objective->keys[row], out, mask);
    else write_causal(block, objective->shift, out, objective->labels + block->at, mask);
    if (item_size == 8) return;
    void *narrow = job->out;
    for (int64_t i = 0, at = block->at, count = block->count; i < count; i++) store_item(narrow, at + i, wide_ids[i], item_size);
    if (job->mask) fill_any(job, job->mask, block->at, block->count, 1);
}

/* Writes the share of lower case in each of `count` tokens of one text of a row, from `shares[0]` on. `from` counts
 * from the first token that the row keeps of it, and may lie outside the text. */
TARGET INLINE void shares_in_text(const Placement *job, const int64_t *part, int64_t from, int64_t count, float *shares) {
    int64_t first = GREATER(-from, 0), end = LESSER(count, part[FIRST_KEEP] - from);
    if (end <= first) return;
    const Text *text = &job->texts[part[FIRST_TEXT]];
    const uint8_t *bytes = text->bytes;
    from += part[FIRST_SKIP];
    if (!text->tokens.values) {
        for (int64_t i = first; i < end; i++) shares[i] = (float)-is_below((uint8_t)(bytes[from + i] - 'a'), 26);
        return;
    }
    for (int64_t i = first; i < end; i++) {
        Span span = text->tokens.spans[from + i];
        int64_t lower = 0;
        for (int64_t at = span.begin; at < span.end; at++) lower += (uint8_t)(bytes[at] - 'a') < 26;
        shares[i] = (float)lower / (float)GREATER(span.end - span.begin, 1);
    }
}

TARGET static void weigh_block(const Placement *job, const Block *block, const int64_t *plan) {
    const Objective *objective = job->objective;
    const int64_t count = block->count, from = block->position + objective->shift - job->before;
    const int64_t *restrict labels = objective->labels + block->at;
    float *restrict weights = objective->weights + block->at, shares[BLOCK], lower_case = objective->lower_case;
    memset(shares, 0, (size_t)count * sizeof(float));
    if (objective->shares) {
        for (int64_t i = 0; i < count; i++)
            shares[i] = objective->shares[LESSER((uint32_t)block->ids[i + objective->shift], objective->share_count - 1)];
    } else {
        shares_in_text(job, plan, from, count, shares);
        shares_in_text(job, plan + SECOND_TEXT, from - plan[FIRST_KEEP] - job->between, count, shares);
    }
    for (int64_t i = 0; i < count; i++)
        weights[i] = ((1 - shares[i]) + shares[i] * lower_case) * (float)(1 + is_below((int32_t)labels[i], 0));
}

/* Fills the block's `ids` and `wanted`. */
TARGET static void read_block(const Placement *job, Block *block, const int64_t *plan, int64_t length) {
    const Objective *objective = job->objective;
    const Map map = load_map(job->direct_map);
    const int64_t count = LESSER(block->count + objective->shift, length - block->position);
    Placement into_block = *job;
    into_block.out = block->ids, into_block.streams = false;
    place_row(&into_block, &map, &(Cursor){-block->position, 0, count, true}, plan, IDS, sizeof(int32_t));
    find_wanted(objective, block, count);
    /* No token follows the last of a row, and none leads up to the first of a packed one. */
    memset(block->wanted + count, 0, TURN);
    if (job->packed && !block->position && !objective->keys) block->wanted[0] = 0;
}

/* Padding in every output. */
TARGET static void place_unlabelled(const Placement *job, Cursor *cursor, int64_t count) {
    const Cells cells = advance(cursor, count);
    if (cells.count <= 0) return;
    if (job->kind == OFFSETS) memset((Span *)job->out + cells.at, 0, (size_t)cells.count * sizeof(Span));
    else fill_any(job, job->out, cells.at, cells.count, pad_value(job));
    if (job->mask) fill_any(job, job->mask, cells.at, cells.count, 0);
    if (!job->objective) return;
    int64_t *restrict labels = job->objective->labels + cells.at;
    for (int64_t i = 0; i < cells.count; i++) labels[i] = IGNORED;
    if (job->objective->weights) memset(job->objective->weights + cells.at, 0, (size_t)cells.count * sizeof(float));
}

/* The padding after packed rows, from the cursor to the end. Its positions count as those of one more row. */
TARGET static void place_last_padding(const Placement *job, Cursor cursor) {
    const int64_t start = cursor.at;
    if (job->kind != POSITIONS) place_unlabelled(job, &cursor, cursor.last - start);
    else for (int64_t at = GREATER(start, cursor.first); at < cursor.last; at++) ((int64_t *)job->out)[at] = at - start;
}

TARGET static void label_rows(const Placement *job, Cursor cursor, int64_t row, int64_t end_row) {
    Block block = {0};
    for (cursor.at = start_of(job, row); row < end_row; row++) {
        int64_t implied[PLAN_COLUMNS] = {0};
        const int64_t *plan = plan_of(job, row, implied), padding = padding_of(job, plan);
        const int64_t length = job->before + job->between + job->after + plan[FIRST_KEEP] + plan[SECOND_KEEP];
        if (padding && job->pad_left) place_unlabelled(job, &cursor, padding);
        const Cells cells = advance(&cursor, length);
        for (int64_t done = 0; done < cells.count; done += block.count) {
            block.at = cells.at + done, block.position = cells.skip + done;
            block.count = cells.count - done <= BLOCK ? cells.count - done : BLOCK - block.at % TURN;
            block.written = LESSER(whole_turns(block.count), cursor.last - block.at);
            read_block(job, &block, plan, length);
            write_block(job, &block, row);
            if (job->objective->weights) weigh_block(job, &block, plan);
        }
        if (padding && !job->pad_left) place_unlabelled(job, &cursor, padding);
    }
}
