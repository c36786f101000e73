/* The loops that lay tokens out as rows, for loops.h. A cell is one place in the output, counted over all rows. */

/* The ordinary stores at the ends of a run stall a stream: rows of 1,000 lose a third, and rows of 4,000 gain. */
#define SHORTEST_STREAM 3072

TARGET INLINE void store_item(void *out, int64_t index, int64_t value, int item_size) {
    switch (item_size) {
    case 1: ((uint8_t *)out)[index] = (uint8_t)value; break;
    case 2: ((uint16_t *)out)[index] = (uint16_t)value; break;
    case 4: ((uint32_t *)out)[index] = (uint32_t)value; break;
    default: ((int64_t *)out)[index] = value;
    }
}

/* `count` items, at least a vector of them: the mapped `bytes`, or without a map the same vector throughout. */
TARGET INLINE void store_vectors(const Map *map, const uint8_t *bytes, int64_t count, char *out, int item_size,
                                 bool streams) {
#define STORE_AT(at, streams) \
    store_widened(out + (at) * item_size, map ? map_bytes(map, load_bytes(bytes + (at))) : same, item_size, streams)
    const Bytes same = load_bytes(bytes);
    /* A store that straddles two cache lines costs double, so after the first vector the rest are aligned. */
    int64_t at = (int64_t)(-(uintptr_t)out % LANES) / item_size;
    if (at) STORE_AT(0, false);
    if (streams && count >= SHORTEST_STREAM)
        for (; at < count - LANES; at += LANES) STORE_AT(at, true);
    for (; at < count - LANES; at += LANES) STORE_AT(at, false);
    STORE_AT(count - LANES, false);
#undef STORE_AT
}

TARGET INLINE void fill(const Placement *job, void *out, int64_t at, int64_t count, int64_t value, int item_size) {
    if (LANES == 1 || count < LANES || value >> 8) {
        for (int64_t i = 0; i < count; i++) store_item(out, at + i, value, item_size);
        return;
    }
    uint8_t same[LANES];
    memset(same, (int)value, LANES);
    store_vectors(NULL, same, count, (char *)out + at * item_size, item_size, job->streams);
}

/* The same for any item size, compiled once. */
TARGET static __attribute__((noinline)) void fill_any(const Placement *job, void *out, int64_t at, int64_t count, int64_t value) {
    if (job->item_size == 8) fill(job, out, at, count, value, 8);
    else if (job->item_size == 4) fill(job, out, at, count, value, 4);
    else if (job->item_size == 2) fill(job, out, at, count, value, 2);
    else fill(job, out, at, count, value, 1);
}

/* A walk along the rows. If it `clips`, it writes only the cells from `first` up to `last`. */
typedef struct { int64_t at, first, last; bool clips; } Cursor;
typedef struct { int64_t at, skip, count; } Cells;

TARGET INLINE Cells advance(Cursor *cursor, int64_t count) {
    int64_t at = cursor->at, begin = GREATER(at, cursor->first), end = LESSER(at + count, cursor->last);
    cursor->at += count;
    return cursor->clips ? (Cells){begin, begin - at, end - begin} : (Cells){at, 0, count};
}

TARGET INLINE void place_fixed(const Placement *job, Cursor *cursor, int64_t row_start, const int64_t *values,
                               int64_t count, int kind, int item_size) {
    Cells cells = advance(cursor, count);
    for (int64_t i = 0; i < cells.count; i++) {
        if (kind == OFFSETS) ((Span *)job->out)[cells.at + i] = (Span){0, 0};
        else store_item(job->out, cells.at + i, kind == POSITIONS ? cells.at + i - row_start : values[cells.skip + i], item_size);
        /* Keeps the compiler from setting up vector code for what is nearly always one token. */
        __asm__("");
    }
}

TARGET INLINE void place_text(const Placement *job, const Map *map, Cursor *cursor, int64_t row_start,
                              const int64_t *part, int64_t constant, int kind, int item_size) {
    const Text *text = &job->texts[part[FIRST_TEXT]];
    Cells cells = advance(cursor, part[FIRST_KEEP]);
    if (cells.count <= 0) return;
    int64_t from = part[FIRST_SKIP] + cells.skip;
    void *out = job->out;
    if (kind == CONSTANT) {
        fill(job, out, cells.at, cells.count, constant, item_size);
    } else if (kind == OFFSETS && !text->tokens.values) {
        for (int64_t i = 0; i < cells.count; i++) ((Span *)out)[cells.at + i] = (Span){from + i, from + i + 1};
    } else if (kind == OFFSETS) {
        memcpy((Span *)out + cells.at, text->tokens.spans + from, (size_t)cells.count * sizeof(Span));
    } else if (kind == POSITIONS) {
        for (int64_t i = 0; i < cells.count; i++) store_item(out, cells.at + i, cells.at + i - row_start, item_size);
    } else if (text->tokens.values) {
        const int32_t *restrict ids = text->tokens.values + from;
        for (int64_t i = 0; i < cells.count; i++) store_item(out, cells.at + i, ids[i], item_size);
    } else if (cells.count >= LANES && job->direct_map->fits_bytes) {
        store_vectors(map, text->bytes + from, cells.count, (char *)out + cells.at * item_size, item_size, job->streams);
    } else {
        const uint8_t *bytes = text->bytes + from;
        for (int64_t i = 0; i < cells.count; i++) store_item(out, cells.at + i, job->direct_map->wide[bytes[i] & 127], item_size);
    }
}

TARGET INLINE void place_padding(const Placement *job, Cursor *cursor, int64_t count, int64_t value, int kind,
                                 int item_size) {
    Cells cells = advance(cursor, count);
    if (cells.count <= 0) return;
    if (kind == OFFSETS) memset((Span *)job->out + cells.at, 0, (size_t)cells.count * sizeof(Span));
    else fill(job, job->out, cells.at, cells.count, kind == POSITIONS ? 0 : value, item_size);
}

TARGET INLINE int64_t padding_of(const Placement *job, const int64_t *plan) {
    return job->packed ? 0 : job->width - (job->before + job->between + job->after) - plan[FIRST_KEEP] - plan[SECOND_KEEP];
}

TARGET static int64_t row_holding(const Placement *job, int64_t cell) {
    if (!job->packed) return cell / job->width;
    int64_t low = 0, high = job->rows;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (job->plan[middle * PLAN_COLUMNS + ROW_END] <= cell) low = middle + 1; else high = middle;
    }
    return low;
}

/* A row's template and texts, without its padding. */
TARGET INLINE void place_row(const Placement *job, const Map *map, Cursor *cursor, const int64_t *plan, int kind,
                             int item_size) {
    const int64_t fixed = job->before + job->between + job->after, *values = job->values, start = cursor->at;
    place_fixed(job, cursor, start, values, job->before, kind, item_size);
    place_text(job, map, cursor, start, plan, values[fixed], kind, item_size);
    if (job->plan) {
        place_fixed(job, cursor, start, values + job->before, job->between, kind, item_size);
        place_text(job, map, cursor, start, plan + SECOND_TEXT, values[fixed + 1], kind, item_size);
    }
    place_fixed(job, cursor, start, values + fixed - job->after, job->after, kind, item_size);
}

TARGET INLINE int64_t pad_value(const Placement *job) { return job->values[job->before + job->between + job->after + 2]; }

TARGET INLINE void place_rows(const Placement *shared, Cursor cursor, int64_t row, int64_t end_row, bool is_plain,
                              int kind, int item_size) {
    /* A private copy, which the stores cannot alias, stays in registers. */
    Placement copy = *shared, *job = &copy;
    if (is_plain) copy.plan = NULL, copy.packed = false;
    const Map map = load_map(job->direct_map);
    for (cursor.at = start_of(job, row); row < end_row; row++) {
        int64_t implied[PLAN_COLUMNS] = {0};
        const int64_t *plan = plan_of(job, row, implied), padding = padding_of(job, plan);
        if (job->pad_left) place_padding(job, &cursor, padding, pad_value(job), kind, item_size);
        place_row(job, &map, &cursor, plan, kind, item_size);
        if (!job->pad_left) place_padding(job, &cursor, padding, pad_value(job), kind, item_size);
    }
}

/* The mask has a pass of its own, since one stream of stores runs faster than two, and rows without padding
 * then make a single run of ones. */
TARGET static void place_mask(const Placement *job, Cursor cursor, int64_t row, int64_t end_row) {
    for (cursor.at = start_of(job, row); cursor.at < cursor.last; row++) {
        int64_t implied[PLAN_COLUMNS] = {0}, padding = 0;
        while (row < end_row && !(padding = padding_of(job, plan_of(job, row, implied)))) row++;
        int64_t ones_end = padding ? row * job->width + (job->pad_left ? 0 : job->width - padding) : cursor.last;
        Cells ones = advance(&cursor, ones_end - cursor.at), zeros = advance(&cursor, padding);
        fill_any(job, job->mask, ones.at, ones.count, 1);
        fill_any(job, job->mask, zeros.at, zeros.count, 0);
    }
}
