/* Rows placed together with their objective, for loops.h. ../torch_objective.py states the same in tensor ops.
 *
 * A row goes through in blocks. Its ids are placed in a small int32 buffer that stays in the nearest cache, and the
 * objective reads that and writes the outputs, so each of them goes to memory once. The loops over a block are plain
 * C without branches, which the compiler turns into vector code for each instruction set.
 */

/* Blocks start at multiples of this in the output, so that their stores are aligned. */
#define BLOCK 512

typedef struct {
    int64_t at, position, count; /* the first cell, its place in its row, and how many cells */
    /* One token more than `count` where the labels are shifted. `wanted` is filled in whole vectors. */
    _Alignas(64) int32_t ids[BLOCK + 64];
    _Alignas(64) uint8_t wanted[BLOCK + 64];
} Block;

TARGET INLINE int32_t draw(uint32_t position, uint32_t first_key, uint32_t second_key) {
    uint32_t bits = position * 0x9E3779B9u + first_key;
    bits = (bits ^ bits >> 16) * 0x7FEB352Du + second_key;
    bits = (bits ^ bits >> 15) * 0x846CA68Bu;
    return (int32_t)(bits >> (32 - DRAW_BITS));
}

TARGET INLINE void find_wanted(const Objective *objective, Block *block, int64_t count) {
    uint8_t *restrict wanted = block->wanted;
    const int32_t *restrict ids = block->ids;
    if (!objective->wanted) {
        memset(wanted, 1, (size_t)count);
        return;
    }
    uint32_t all = 0;
    for (int64_t i = 0; i < count; i++) {
        all |= (uint32_t)ids[i];
        wanted[i] = (uint8_t)ids[i];
    }
    if (all < 128) {
        const Map map = load_map(&objective->wanted_map);
        for (int64_t i = 0; i < count; i += LANES) store_widened(wanted + i, map_bytes(&map, load_bytes(wanted + i)), 1, false);
        return;
    }
    for (int64_t i = 0; i < count; i++) wanted[i] = objective->wanted[LESSER((uint32_t)ids[i], objective->wanted_count - 1)];
}

/* Lowers each of `fates`, which hold the draws from `position` on, to the lowest of the `span` draws from its own. */
TARGET static void spread_fates(int32_t *restrict fates, int64_t count, int64_t position, int64_t span, uint32_t low,
                                uint32_t high) {
    int32_t draws[2 * BLOCK];
    for (int64_t step = 1; step < span; step += BLOCK) {
        int64_t steps = LESSER(span - step, BLOCK);
        for (uint32_t i = 0; i < (uint32_t)(count + steps - 1); i++) draws[i] = draw((uint32_t)(position + step) + i, low, high);
        for (int64_t ahead = 0; ahead < steps; ahead++)
            for (int64_t i = 0; i < count; i++) fates[i] = LESSER(fates[i], draws[ahead + i]);
    }
}

TARGET INLINE void mask_block(const Placement *job, const Block *block, uint64_t key, int item_size) {
    const Objective *objective = job->objective;
    const int32_t masked = objective->masked, replaced = objective->replaced, chosen = objective->chosen;
    const int32_t mask_id = objective->mask_id;
    const uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32), position = (uint32_t)block->position;
    const int64_t count = block->count;
    void *restrict out = (char *)job->out + block->at * item_size;
    int64_t *restrict labels = objective->labels + block->at;
    _Alignas(64) int32_t fates[BLOCK];
    _Alignas(64) uint8_t is_replaced[BLOCK];
    for (uint32_t i = 0; i < (uint32_t)count; i++) fates[i] = draw(position + i, low, high);
    if (objective->span > 1) spread_fates(fates, count, block->position, objective->span, low, high);
    for (int64_t i = 0; i < count; i++) {
        int32_t id = block->ids[i], own = fates[i], fate = block->wanted[i] ? own : chosen;
        labels[i] = fate < chosen ? id : IGNORED;
        store_item(out, i, fate < masked ? mask_id : id, item_size);
        is_replaced[i] = (uint32_t)(fate - masked) < (uint32_t)(replaced - masked);
    }
    /* So few tokens are replaced that finding them costs less than drawing a replacement for each. */
    for (const uint8_t *found = is_replaced; (found = memchr(found, 1, (size_t)(is_replaced + count - found))); found++) {
        uint64_t bits = (uint64_t)draw(position + (uint32_t)(found - is_replaced), high, low);
        store_item(out, found - is_replaced, objective->replacements[bits * objective->replacement_count >> DRAW_BITS], item_size);
    }
}

TARGET INLINE void label_block(const Placement *job, const Block *block, int item_size) {
    void *restrict out = (char *)job->out + block->at * item_size;
    int64_t *restrict labels = job->objective->labels + block->at;
    const int64_t count = block->count, shift = job->objective->shift;
    for (int64_t i = 0; i < count; i++) {
        int32_t next = block->ids[i + shift];
        store_item(out, i, block->ids[i], item_size);
        labels[i] = block->wanted[i + shift] ? next : IGNORED;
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
        for (int64_t i = first; i < end; i++) shares[i] = (float)((uint8_t)(bytes[from + i] - 'a') < 26);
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
    float *restrict weights = objective->weights + block->at, shares[BLOCK] = {0}, lower_case = objective->lower_case;
    if (objective->shares) {
        for (int64_t i = 0; i < count; i++)
            shares[i] = objective->shares[LESSER((uint32_t)block->ids[i + objective->shift], objective->share_count - 1)];
    } else {
        shares_in_text(job, plan, from, count, shares);
        shares_in_text(job, plan + SECOND_TEXT, from - plan[FIRST_KEEP] - job->between, count, shares);
    }
    for (int64_t i = 0; i < count; i++)
        weights[i] = ((1 - shares[i]) + shares[i] * lower_case) * (float)((int32_t)labels[i] != IGNORED);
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
    block->ids[count] = block->wanted[count] = 0;
    if (job->packed && !block->position && !objective->keys) block->wanted[0] = 0;
}

TARGET INLINE void place_unlabelled(const Placement *job, Cursor *cursor, int64_t count, int item_size) {
    Cursor copy = *cursor;
    Cells cells = advance(&copy, count);
    place_padding(job, cursor, count, pad_value(job), job->kind, item_size);
    if (!job->objective || cells.count <= 0) return;
    int64_t *restrict labels = job->objective->labels + cells.at;
    for (int64_t i = 0; i < cells.count; i++) labels[i] = IGNORED;
    if (job->objective->weights) memset(job->objective->weights + cells.at, 0, (size_t)cells.count * sizeof(float));
}

/* The padding after packed rows, from the cursor to the end. Its positions count as those of one more row. */
TARGET static void place_last_padding(const Placement *job, Cursor cursor, int item_size) {
    int64_t start = cursor.at, first = GREATER(start, cursor.first);
    if (job->mask) fill(job, job->mask, first, cursor.last - first, 0, item_size);
    if (job->kind != POSITIONS) place_unlabelled(job, &cursor, cursor.last - start, item_size);
    else for (int64_t at = first; at < cursor.last; at++) store_item(job->out, at, at - start, item_size);
}

TARGET INLINE void label_rows(const Placement *job, Cursor cursor, int64_t row, int64_t end_row, int item_size) {
    const Objective *objective = job->objective;
    Block block = {0};
    for (cursor.at = start_of(job, row); row < end_row; row++) {
        int64_t implied[PLAN_COLUMNS] = {0};
        const int64_t *plan = plan_of(job, row, implied), padding = padding_of(job, plan);
        const int64_t length = job->before + job->between + job->after + plan[FIRST_KEEP] + plan[SECOND_KEEP];
        if (job->pad_left) place_unlabelled(job, &cursor, padding, item_size);
        const Cells cells = advance(&cursor, length);
        for (int64_t done = 0; done < cells.count; done += block.count) {
            block.at = cells.at + done, block.position = cells.skip + done;
            block.count = LESSER(cells.count - done, BLOCK - block.at % BLOCK);
            read_block(job, &block, plan, length);
            if (objective->keys) mask_block(job, &block, objective->keys[row], item_size);
            else label_block(job, &block, item_size);
            if (objective->weights) weigh_block(job, &block, plan);
        }
        if (!job->pad_left) place_unlabelled(job, &cursor, padding, item_size);
    }
}
