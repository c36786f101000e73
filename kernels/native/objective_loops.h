/* Rows placed together with their objective, for loops.h. ../torch_objective.py states the same in tensor ops.
 *
 * A row goes through in blocks. Its ids are placed in a small int32 buffer that stays in the nearest cache. One loop
 * then reads that, draws, and writes ids, labels and mask, so that the arithmetic runs while the stores drain. The
 * loops over a block are plain C without branches, which the compiler vectorizes for each instruction set.
 */

/* A longer row starts with a short block, so that the others start at whole turns of the output, and are aligned. */
#define BLOCK 1024
/* Loops take this many cells at a turn, and none has a scalar rest, which would double the time of a short row. */
#define TURN 64

typedef struct {
    int64_t at, position, count; /* the first cell, its place in its row, and how many cells */
    /* One token more than `count` where the labels are shifted. Nothing after them is wanted. */
    _Alignas(64) int32_t ids[BLOCK + 2 * TURN];
    _Alignas(64) uint8_t wanted[BLOCK + 2 * TURN];
    _Alignas(64) int32_t fates[BLOCK]; /* only for spans */
    _Alignas(64) uint8_t is_replaced[BLOCK];
    _Alignas(64) int64_t labels[BLOCK];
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

/* Fills `fates`: for each cell, the lowest of the `span` draws from its own on. */
TARGET static void draw_spans(Block *block, int64_t span, uint64_t key) {
    _Alignas(64) int32_t draws[2 * BLOCK];
    const int64_t count = whole_turns(block->count);
    for (int64_t i = 0; i < count; i++) block->fates[i] = INT32_MAX;
    for (int64_t done = 0; done < span; done += BLOCK) {
        const int64_t steps = LESSER(span - done, BLOCK);
        uint32_t position = (uint32_t)(block->position + done);
        for (int64_t i = 0; i < whole_turns(count + steps); i++) draws[i] = draw(position++, (uint32_t)key, (uint32_t)(key >> 32));
        for (int64_t step = 0; step < steps; step++)
            for (int64_t i = 0; i < count; i++) block->fates[i] = LESSER(block->fates[i], draws[step + i]);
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

enum { CAUSAL, MASKED_TOKENS, MASKED_SPANS };

/* The TURN cells from `first` in the block. */
TARGET INLINE void label_turn(const Objective *objective, Block *restrict block, int64_t first, uint64_t key,
                              int64_t *restrict out, int64_t *restrict mask, int way) {
    uint32_t position = (uint32_t)(block->position + first);
    const int32_t *ids = block->ids + first, *fates = block->fates + first;
    const uint8_t *wanted = block->wanted + first;
    int64_t *labels = block->labels + first;
    uint8_t *is_replaced = block->is_replaced + first;
    for (int64_t i = 0; i < TURN; i++, position++) {
        mask[i] = 1;
        if (way == CAUSAL) {
            out[i] = ids[i];
            labels[i] = choose(-wanted[i + objective->shift], ids[i + objective->shift], IGNORED);
            continue;
        }
        const int32_t drawn = way == MASKED_SPANS ? fates[i] : draw(position, (uint32_t)key, (uint32_t)(key >> 32));
        const int32_t id = ids[i], fate = choose(-wanted[i], drawn, objective->chosen);
        out[i] = choose(is_below(fate, objective->masked), objective->mask_id, id);
        labels[i] = choose(is_below(fate, objective->chosen), id, IGNORED);
        is_replaced[i] = is_below(fate, objective->replaced) & ~is_below(fate, objective->masked) & 1;
    }
}

/* Ids and mask of `count` cells, in the output's own type. */
TARGET static __attribute__((noinline)) void copy_narrowed(const Placement *job, const int64_t *restrict ids, int64_t at, int64_t count) {
    void *out = job->out;
    for (int64_t i = 0, item_size = job->item_size; i < count; i++) store_item(out, at + i, ids[i], (int)item_size);
    if (job->mask) fill_any(job, job->mask, at, count, 1);
}

/* Writes ids, labels and mask. The last turn runs on into later cells, if they lie before `last`. */
TARGET INLINE void write_turns(const Placement *job, Block *block, uint64_t key, int64_t last, int way) {
    /* Copies, which the stores cannot alias, stay in registers. */
    const Objective *shared = job->objective;
    const Objective objective = {.masked = shared->masked, .replaced = shared->replaced, .chosen = shared->chosen,
                                 .mask_id = shared->mask_id, .shift = shared->shift, .labels = shared->labels};
    /* Streamed and ordinary stores to one cache line stall each other, which a short row would do too often. */
    const bool streams = job->streams && block->at % TURN == 0 && (block->position || block->count % TURN == 0);
    _Alignas(64) int64_t spare_ids[TURN], spare_mask[TURN];
    for (int64_t first = 0, at = block->at; first < block->count; first += TURN, at += TURN) {
        const int64_t count = LESSER(block->count - first, TURN);
        const bool is_in_place = job->item_size == sizeof(int64_t) && at + TURN <= last;
        label_turn(&objective, block, first, key, is_in_place ? (int64_t *)job->out + at : spare_ids,
                   is_in_place && job->mask ? (int64_t *)job->mask + at : spare_mask, way);
        const uint8_t *labels = (const uint8_t *)(block->labels + first);
        uint8_t *out = (uint8_t *)(objective.labels + at);
        if (LANES > 1 && streams && count == TURN)
            for (size_t i = 0; i < TURN * sizeof(int64_t); i += LANES) store_widened(out + i, load_bytes(labels + i), 1, true);
        else if (LANES > 1 && at + TURN <= last)
            for (size_t i = 0; i < TURN * sizeof(int64_t); i += LANES) store_widened(out + i, load_bytes(labels + i), 1, false);
        else
            memcpy(out, labels, (size_t)count * sizeof(int64_t));
        if (!is_in_place) copy_narrowed(job, spare_ids, at, count);
    }
}

TARGET static void write_block(const Placement *job, Block *block, int64_t row, int64_t last) {
    const Objective *objective = job->objective;
    if (!objective->keys) {
        write_turns(job, block, 0, last, CAUSAL);
        return;
    }
    const uint64_t key = objective->keys[row];
    if (objective->span == 1) {
        write_turns(job, block, key, last, MASKED_TOKENS);
    } else {
        draw_spans(block, objective->span, key);
        write_turns(job, block, key, last, MASKED_SPANS);
    }
    /* So few tokens are replaced that finding them costs less than drawing a replacement for each. */
    int found[BLOCK + 4];
    for (int i = 0, total = find_ones(block->is_replaced, block->count, found); i < total; i++) {
        const uint64_t bits = (uint64_t)draw((uint32_t)(block->position + found[i]), (uint32_t)(key >> 32), (uint32_t)key);
        const int32_t other = objective->replacements[bits * objective->replacement_count >> DRAW_BITS];
        store_item(job->out, block->at + found[i], other, job->item_size);
    }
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
        weights[i] = ((1 - shares[i]) + shares[i] * lower_case) * (float)(1 + is_below((int32_t)block->labels[i], 0));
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
    Block block;
    memset(block.ids, 0, sizeof block.ids);
    for (cursor.at = start_of(job, row); row < end_row; row++) {
        int64_t implied[PLAN_COLUMNS] = {0};
        const int64_t *plan = plan_of(job, row, implied), padding = padding_of(job, plan);
        const int64_t length = job->before + job->between + job->after + plan[FIRST_KEEP] + plan[SECOND_KEEP];
        if (padding && job->pad_left) place_unlabelled(job, &cursor, padding);
        const Cells cells = advance(&cursor, length);
        for (int64_t done = 0; done < cells.count; done += block.count) {
            block.at = cells.at + done, block.position = cells.skip + done;
            block.count = cells.count <= BLOCK ? cells.count : LESSER(cells.count - done, block.at % TURN ? -block.at & (TURN - 1) : BLOCK);
            read_block(job, &block, plan, length);
            write_block(job, &block, row, cursor.last);
            if (job->objective->weights) weigh_block(job, &block, plan);
        }
        if (padding && !job->pad_left) place_unlabelled(job, &cursor, padding);
    }
}
