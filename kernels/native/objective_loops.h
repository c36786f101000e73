/* Rows placed together with their objective, for loops.h. ../torch_objective.py states the same in tensor ops.
 *
 * A row goes through in blocks. One loop reads a block's ids, draws, and writes ids, labels and mask, so that the
 * arithmetic runs while the stores drain. It reads the inside of a long direct text where it lies, and all else from a
 * copy in the nearest cache. Ids below 128 stay bytes until they are stored, four times as many to a vector. The loops
 * over a block are C without branches, which the compiler turns into each instruction set's vectors.
 */

/* A longer row starts with a short block, so that the others start at a cache line of the output. */
#define BLOCK 2048
/* Loops take this many cells at a turn, and none has a scalar rest, which would double the time of a short row. */
#define TURN 64
#define LINE 8 /* the cells in a cache line */
/* How many cells ahead the outputs' cache lines are asked for. Three streams at once outrun the CPU's own guesses. */
#define AHEAD 256
#define TEXT_AHEAD 1024 /* bytes */

typedef struct {
    int64_t at, position, count; /* the first cell, its place in its row, and how many cells */
    uint64_t key;                /* these two are the row's, under masking */
    Thresholds thresholds;
    /* Its ids with their marks are `map` of `bytes`, for whole turns and one more cell where the labels are shifted.
     * Without `bytes`, the ids are in `wide`, and the marks in `narrow`. */
    const uint8_t *bytes;
    const ByteMap *map;
    uintptr_t ahead; /* text to ask for, from here on, `ahead_step` bytes at each turn */
    size_t ahead_step;
    uint16_t replaced[BLOCK + TURN]; /* the cells whose tokens are still to be replaced */
    size_t replaced_count;
    _Alignas(64) int32_t wide[BLOCK + 2 * TURN];
    _Alignas(64) uint8_t narrow[BLOCK + 2 * TURN];
    _Alignas(64) uint8_t fates[BLOCK];
} Block;

INLINE int64_t whole_turns(int64_t count) { return (count + TURN - 1) & -TURN; }

TARGET INLINE int32_t is_below(int32_t value, int32_t limit) { return (value - limit) >> 31; }

TARGET INLINE Lanes look_up(const Map *map, const uint8_t *bytes) {
    Lanes found;
    for (int i = 0; i < WIDTH; i += LANES) store_widened((int8_t *)&found + i, map_bytes(map, load_bytes(bytes + i)), 1, false);
    return found;
}

TARGET INLINE void mark_unwanted(const Objective *objective, const int32_t *ids, int64_t count, uint8_t *restrict marks) {
    const uint32_t first = objective->first_wanted, range = objective->wanted ? objective->wanted_range : UINT32_MAX;
    if (range) for (int64_t i = 0; i < whole_turns(count); i++) marks[i] = UNWANTED * ((uint32_t)ids[i] - first >= range);
    else for (int64_t i = 0; i < count; i++) marks[i] = UNWANTED * !objective->wanted[LESSER((uint32_t)ids[i], objective->wanted_count - 1)];
}

/* Gives each cell the highest fate of the `span` cells from it on, which is that of their lowest draw. */
TARGET static void draw_spans(Block *block, int64_t span) {
    uint8_t own[2 * BLOCK + TURN];
    const int64_t count = whole_turns(block->count);
    memset(block->fates, UNCHOSEN, (size_t)count);
    for (int64_t done = 0; done < span; done += BLOCK) {
        const int64_t steps = LESSER(span - done, BLOCK);
        Words next = first_bits(block->position + done, block->key);
        for (int64_t i = 0; i < count + steps; i += WIDTH) *(Lanes *)(own + i) = as_bytes(draw_fates(&next, block->key, block->thresholds));
        for (int64_t step = 0; step < steps; step++)
            for (int64_t i = 0; i < count; i++) block->fates[i] = GREATER(block->fates[i], own[step + i]);
    }
}

/* So few tokens are replaced that listing them costs less than drawing a replacement for each. */
TARGET INLINE uint16_t *list_cells(uint16_t *list, uint64_t cells, int64_t first) {
    /* Three cover most turns without a branch on the fates, which are random and would often be mispredicted. */
    do
        for (int i = 0; i < 3; i++, cells &= cells - 1) *list = (uint16_t)(first + __builtin_ctzll(cells | 1ull << 63)), list += cells != 0;
    while (cells);
    return list;
}

TARGET INLINE void replace_tokens(const Placement *job, Block *block, int item_size) {
    const int32_t *replacements = job->objective->replacements;
    const uint64_t count = job->objective->replacement_count, key = block->key;
    const uint32_t position = (uint32_t)block->position;
    char *out = (char *)job->out + block->at * item_size;
    size_t end = block->replaced_count;
    /* The last turn may run on into another row. */
    while (end && block->replaced[end - 1] >= block->count) end--;
    for (size_t i = 0; i < end; i++) {
        uint32_t bits = (position + block->replaced[i]) * DRAW_STEP + (uint32_t)(key >> 32);
        store_item(out, block->replaced[i], replacements[SCRAMBLE(bits, (uint32_t)key) * count >> DRAW_BITS], item_size);
    }
}

/* Where the first cell of a run of turns goes. All are int64, and the last two may be NULL. */
typedef struct { int64_t *ids, *labels, *mask, *positions; } Targets;

TARGET INLINE void prefetch_turn(const int64_t *cells) {
    for (int i = 0; i < TURN; i += LINE) __builtin_prefetch((void *)((uintptr_t)(cells + i) + AHEAD * sizeof *cells), 1);
}

TARGET INLINE void count_up(int64_t *out, int64_t from, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = from + i;
}

TARGET INLINE void write_counting(int64_t *out, int64_t from, int64_t step, bool streams) {
    _Alignas(64) int64_t spare[TURN];
    if (LANES > 1 && streams) {
        for (int i = 0; i < TURN; i++) spare[i] = from + i * step;
        stream_cells(out, spare, TURN);
    } else {
        prefetch_turn(out);
        for (int i = 0; i < TURN; i++) out[i] = from + i * step;
    }
}

TARGET INLINE void write_narrow(const int8_t *shown, const int8_t *hidden, int64_t *out, int64_t *labels, bool streams) {
    for (int i = 0; i < TURN; i += LANES) store_signed(out + i, shown + i, false);
    if (streams) for (int i = 0; i < TURN; i += LANES) store_signed(labels + i, hidden + i, true);
    else for (int i = 0; i < TURN; i += LANES) store_signed(labels + i, hidden + i, false);
}

TARGET INLINE void write_wide(const int32_t *ids, Fates fate, bool shift, int32_t mask_id, int64_t *out, int64_t *labels, bool streams) {
    store_chosen(out, ids, ~fate.masked, mask_id, false);
    if (streams) store_chosen(labels, ids + shift, fate.chosen, IGNORED, true);
    else store_chosen(labels, ids + shift, fate.chosen, IGNORED, false);
}

/* Writes the block's turns from `first` up to `end`. If it `draws`, it finds their fates on the way. */
TARGET INLINE void write_turns_of(const Objective *objective, Block *block, int64_t first, int64_t end, Targets to, bool streams,
                                  bool draws, bool is_narrow) {
    /* Copies, which the stores cannot alias, stay in registers. */
    const Thresholds thresholds = block->thresholds;
    const uint64_t key = block->key;
    const int64_t position = block->position;
    const int32_t mask_id = objective->mask_id;
    const bool shift = !draws && objective->shift, has_spans = !draws && objective->keys, has_weights = objective->weights;
    const bool streams_all = streams && objective->streams_all;
    const uint8_t *bytes = block->bytes;
    const size_t ahead_step = block->ahead_step;
    uintptr_t ahead = block->ahead + (size_t)first / TURN * ahead_step;
    const Map map = load_map(block->map);
    uint16_t *list = block->replaced + block->replaced_count;
    Words next = first_bits(position + first, key);
    for (int64_t at = 0; first < end; first += TURN, at += TURN) {
        _Alignas(64) int8_t shown[TURN], hidden[TURN];
        uint8_t *fates = block->fates + first;
        uint64_t replaced = 0;
        prefetch_turn(to.ids + at);
        for (; ahead < block->ahead + (size_t)(first + TURN) / TURN * ahead_step; ahead += LINE * sizeof(int64_t))
            __builtin_prefetch((void *)ahead);
        for (int i = 0; i < TURN; i += WIDTH) {
            Lanes given = ALL(KEPT);
            if (has_spans) given = *(Lanes *)(fates + i);
            Fates fate = {BYTES_ABOVE(given, UNCHOSEN), BYTES_ABOVE(given, KEPT), BYTES_ABOVE(given, REPLACED)};
            if (draws) fate = draw_fates(&next, key, thresholds);
            Lanes own = ALL(0), label;
            if (is_narrow) label = own = look_up(&map, bytes + first + i);
            else label = *(const Lanes *)(block->narrow + first + i + shift);
            if (is_narrow && shift) label = look_up(&map, bytes + first + i + 1);
            const Flags wanted = BYTES_ABOVE(label, -1);
            fate = (Fates){fate.chosen & wanted, fate.changed & wanted, fate.masked & wanted};
            if (is_narrow) {
                *(Lanes *)(shown + i) = CHOOSE_BYTES(fate.masked, ALL(mask_id), own & (UNWANTED - 1));
                *(Lanes *)(hidden + i) = CHOOSE_BYTES(fate.chosen, label, ALL(IGNORED));
            } else {
                write_wide(block->wide + first + i, fate, shift, mask_id, to.ids + at + i, to.labels + at + i, streams);
            }
            if (has_weights) *(Lanes *)(fates + i) = as_bytes(fate);
            replaced |= bits_of(fate.changed & ~fate.masked) << i;
        }
        if (draws || has_spans) list = list_cells(list, replaced, first);
        /* Widening from memory takes one instruction a vector, and from a register two or three. */
        if (is_narrow) __asm__("" : "+m"(shown), "+m"(hidden));
        if (is_narrow) write_narrow(shown, hidden, to.ids + at, to.labels + at, streams);
        if (to.mask) write_counting(to.mask + at, 1, 0, streams_all);
        if (to.positions) write_counting(to.positions + at, position + first, 1, streams_all);
    }
    block->replaced_count = (size_t)(list - block->replaced);
}

TARGET static __attribute__((noinline)) void write_turns(const Objective *objective, Block *block, int64_t first, int64_t end, Targets to, bool streams) {
    const bool draws = objective->keys && objective->span == 1;
    if (draws && block->bytes) write_turns_of(objective, block, first, end, to, streams, true, true);
    else if (draws) write_turns_of(objective, block, first, end, to, streams, true, false);
    else if (block->bytes) write_turns_of(objective, block, first, end, to, streams, false, true);
    else write_turns_of(objective, block, first, end, to, streams, false, false);
}

INLINE int64_t *cell_of(void *output, int64_t at) { return output ? (int64_t *)output + at : NULL; }

TARGET INLINE void store_cell(int64_t *out, int64_t value, bool streams) {
#ifdef __x86_64__
    if (streams) return __builtin_ia32_movnti64((long long *)out, value);
#endif
    (void)streams, *out = value;
}

/* For cells that cannot be written in place: of a narrower type, in part of a streamed line, or near the end of the share. */
TARGET static __attribute__((noinline)) void write_through_spares(const Placement *job, Block *block, int64_t first, bool streams) {
    const Objective *objective = job->objective;
    const int64_t at = block->at + first, position = block->position + first, count = block->count - first;
    _Alignas(64) int64_t ids[BLOCK], labels[BLOCK];
    int64_t *hidden = objective->labels + at, *mask = cell_of(job->mask, at), *positions = cell_of(objective->positions, at);
    const bool streams_all = streams && objective->streams_all;
    const int item_size = job->item_size;
    void *out = job->out;
    write_turns(objective, block, first, block->count, (Targets){ids, labels, NULL, NULL}, false);
    for (int64_t i = 0; i < count; i++) store_item(out, at + i, ids[i], item_size);
    for (int64_t i = 0; i < count; i++) store_cell(hidden + i, labels[i], streams);
    if (mask && !streams_all) fill_any(job, job->mask, at, count, 1);
    else if (mask) for (int64_t i = 0; i < count; i++) store_cell(mask + i, 1, true);
    if (positions) for (int64_t i = 0; i < count; i++) store_cell(positions + i, position + i, streams_all);
}

/* Writes ids, labels, mask and positions. Unless it streams, the last turn runs on into later cells before `last`. */
TARGET static void write_block(const Placement *job, Block *block, int64_t last, bool streams) {
    const Objective *objective = job->objective;
    if (objective->span > 1) draw_spans(block, objective->span);
    block->replaced_count = 0;
    const int64_t at = block->at, room = !streams ? last - at : at % LINE ? 0 : block->count;
    const int64_t in_place = job->item_size == sizeof(int64_t) ? LESSER(block->count, room & -TURN) : 0;
    const Targets to = {cell_of(job->out, at), objective->labels + at, cell_of(job->mask, at), cell_of(objective->positions, at)};
    if (in_place) write_turns(objective, block, 0, in_place, to, streams);
    if (in_place < block->count) write_through_spares(job, block, in_place, streams);
    if (job->item_size == sizeof(int64_t)) replace_tokens(job, block, sizeof(int64_t));
    else replace_tokens(job, block, job->item_size);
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
        for (int64_t i = 0, next = objective->shift; i < count; i++, next++) {
            const uint32_t id = block->bytes ? block->map->narrow[block->bytes[next] & 127] % UNWANTED : (uint32_t)block->wide[next];
            shares[i] = objective->shares[LESSER(id, objective->share_count - 1)];
        }
    } else {
        shares_in_text(job, plan, from, count, shares);
        shares_in_text(job, plan + SECOND_TEXT, from - plan[FIRST_KEEP] - job->between, count, shares);
    }
    for (int64_t i = 0; i < count; i++)
        weights[i] = ((1 - shares[i]) + shares[i] * lower_case) * (float)(1 + is_below(block->fates[i], KEPT));
}

/* The bits of the ids that a row of direct texts can hold, and of the mask's. */
TARGET static uint32_t bits_of_direct_ids(const Placement *job) {
    uint32_t bits = (uint32_t)job->objective->mask_id;
    for (int byte = 0; byte < 128; byte++) bits |= (uint32_t)job->direct_map->wide[byte];
    for (int64_t i = 0; i < job->before + job->between + job->after; i++) bits |= (uint32_t)job->values[i];
    return bits;
}

/* Copies `count` ids from the block's first on, with zeros after them. With `is_narrow`, they are known to be below 128. */
TARGET static void copy_ids(const Placement *job, Block *block, const int64_t *plan, int64_t count, bool is_narrow) {
    const Map map = load_map(job->direct_map);
    Placement into_block = *job;
    Cursor cursor = {-block->position, 0, count, true};
    into_block.streams = false;
    if (is_narrow) {
        into_block.out = block->narrow;
        place_row(&into_block, &map, &cursor, plan, IDS, 1);
    } else {
        into_block.out = block->wide;
        place_row(&into_block, &map, &cursor, plan, IDS, sizeof(int32_t));
        memset(block->wide + count, 0, TURN * sizeof(int32_t));
        /* One id tells of most large vocabularies that there is no use in trying. */
        uint32_t bits = (uint32_t)(job->objective->mask_id | block->wide[count / 2]);
        for (int64_t i = 0, end = bits < 128 ? whole_turns(count) : 0; i < end; i++) bits |= (uint32_t)block->wide[i], block->narrow[i] = (uint8_t)block->wide[i];
        if (!(is_narrow = bits < 128)) mark_unwanted(job->objective, block->wide, count, block->narrow);
    }
    memset(block->narrow + count, 0, TURN);
    block->bytes = is_narrow ? block->narrow : NULL, block->map = &job->objective->marks;
}

/* Memory is read while the stores drain: the next row's text, `step` bytes a turn, or else more of this one's. */
INLINE void aim_ahead(Block *block, uintptr_t next_text, size_t step, int64_t done, bool is_in_place) {
    block->ahead = step ? next_text + (size_t)done * step / TURN : (uintptr_t)block->bytes + TEXT_AHEAD;
    block->ahead_step = step ? step : is_in_place ? TURN : 0;
}

TARGET INLINE void remove_label(const Objective *objective, Block *block, int64_t cell, bool streams) {
    store_cell(objective->labels + block->at + cell, IGNORED, streams), block->fates[cell] = UNCHOSEN;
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
    const int64_t start = cursor.at, first = GREATER(start, cursor.first);
    int64_t *positions = job->kind == POSITIONS ? job->out : job->objective ? job->objective->positions : NULL;
    if (positions) count_up(positions + first, first - start, cursor.last - first);
    if (job->kind != POSITIONS) place_unlabelled(job, &cursor, cursor.last - start);
}

TARGET static void label_rows(const Placement *job, Cursor cursor, int64_t row, int64_t end_row) {
    const Objective *objective = job->objective;
    Block block;
    block.key = 0, block.thresholds = objective->thresholds;
    const bool has_narrow_map = bits_of_direct_ids(job) < 128;
    /* From the bytes of a direct text to its ids with their marks. */
    ByteMap letters;
    const Map marks = load_map(&objective->marks);
    for (int byte = 0; byte < 128; byte += WIDTH) *(Lanes *)(letters.narrow + byte) = look_up(&marks, job->direct_map->narrow + byte);
    for (cursor.at = start_of(job, row); row < end_row; row++) {
        int64_t implied[PLAN_COLUMNS] = {0};
        const int64_t *plan = plan_of(job, row, implied), padding = padding_of(job, plan);
        const int64_t length = job->before + job->between + job->after + plan[FIRST_KEEP] + plan[SECOND_KEEP];
        const bool is_narrow = has_narrow_map && !job->texts[plan[FIRST_TEXT]].tokens.values &&
                               !(plan[SECOND_KEEP] && job->texts[plan[SECOND_TEXT]].tokens.values);
        if (objective->keys) {
            const uint64_t *own = objective->keys + row * (objective->has_rates ? 4 : 1);
            block.key = own[0];
            if (objective->has_rates) block.thresholds = (Thresholds){(int32_t)own[1], (int32_t)own[2], (int32_t)own[3]};
        }
        if (padding && job->pad_left) place_unlabelled(job, &cursor, padding);
        const Cells cells = advance(&cursor, length);
        /* Streamed and ordinary stores to one cache line stall each other, and a short row has too few lines of its own. */
        const bool is_long = cells.count > BLOCK, is_in_lines = cells.at % LINE == 0 && cells.count % TURN == 0;
        const bool streams = job->streams && job->item_size == sizeof(int64_t) && (is_long || is_in_lines);
        const size_t next_step = job->next_text.size ? job->next_text.size * TURN / (size_t)GREATER(cells.count, TURN) + 1 : 0;
        for (int64_t done = 0; done < cells.count; done += block.count) {
            block.at = cells.at + done, block.position = cells.skip + done;
            const int64_t left = cells.count - done, from = block.position - job->before;
            /* How many cells, in whole turns, need only the bytes of the first text. */
            const int64_t inside = LESSER(left, plan[FIRST_KEEP] - from - objective->shift) & -TURN;
            if (is_long && is_narrow && from >= 0 && inside > 0 && block.at % LINE == 0) {
                block.count = LESSER(inside, BLOCK);
                block.bytes = job->texts[plan[FIRST_TEXT]].bytes + plan[FIRST_SKIP] + from, block.map = &letters;
            } else {
                block.count = LESSER(left, is_long && !done ? (streams ? LINE : TURN) - block.at % LINE : BLOCK);
                copy_ids(job, &block, plan, LESSER(block.count + objective->shift, length - block.position), is_narrow);
            }
            aim_ahead(&block, job->next_text.address, next_step, done, block.map == &letters);
            write_block(job, &block, cursor.last, streams);
            /* No token follows the last of a row, and none leads up to the first of a packed one. */
            if (objective->shift && block.position + block.count == length) remove_label(objective, &block, block.count - 1, streams);
            if (job->packed && !block.position && !objective->keys && !objective->shift) remove_label(objective, &block, 0, streams);
            if (objective->weights) weigh_block(job, &block, plan);
        }
        if (padding && !job->pad_left) place_unlabelled(job, &cursor, padding);
    }
}
