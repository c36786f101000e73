/* The loops of an `Isa`, written once. The file that includes this defines:
 *
 *   TARGET                         the attribute that enables its instructions
 *   LANES, Bytes                   a vector of bytes and its size
 *   load_bytes(bytes)
 *   Set, load_set(set), first_outside(set, vector)       LANES if every byte is inside
 *   Map, load_map(map), map_bytes(map, vector)
 *   store_widened(out, vector, item_size)
 *
 * No loop reads or writes outside its arguments: the last vector of a run overlaps the one before it.
 */
#include <string.h>

#include "stages.h"

TARGET static bool all_in_set(const ByteSet *set, const uint8_t *bytes, size_t size) {
    if (size < LANES) {
        bool all = true;
        for (size_t at = 0; at < size; at++) all &= in_set(set, bytes[at]);
        return all;
    }
    Set members = load_set(set);
    for (size_t at = 0; at < size - LANES; at += LANES)
        if (first_outside(members, load_bytes(bytes + at)) < LANES) return false;
    return first_outside(members, load_bytes(bytes + size - LANES)) == LANES;
}

TARGET static size_t map_prefix(const ByteSet *set, const ByteMap *map, const uint8_t *bytes, size_t size,
                                int32_t *out) {
    size_t at = 0;
    if (map->fits_bytes) {
        Set members = load_set(set);
        Map values = load_map(map);
        for (; at + LANES <= size; at += LANES) {
            Bytes vector = load_bytes(bytes + at);
            store_widened(out + at, map_bytes(&values, vector), 4);
            size_t inside = first_outside(members, vector);
            if (inside < LANES) return at + inside;
        }
    }
    for (; at < size && in_set(set, bytes[at]); at++) out[at] = map->wide[bytes[at] & 127];
    return at;
}

TARGET INLINE void store_item(void *out, int64_t index, int64_t value, int item_size) {
    switch (item_size) {
    case 1: ((uint8_t *)out)[index] = (uint8_t)value; break;
    case 2: ((uint16_t *)out)[index] = (uint16_t)value; break;
    case 4: ((uint32_t *)out)[index] = (uint32_t)value; break;
    default: ((int64_t *)out)[index] = value;
    }
}

TARGET INLINE void fill(void *out, int64_t at, int64_t count, int64_t value, int item_size) {
    for (int64_t i = 0; i < count; i++) store_item(out, at + i, value, item_size);
}

TARGET INLINE void store_direct(const ByteMap *map, const Map *values, const uint8_t *bytes, int64_t count,
                                char *out, int item_size) {
    if (count < LANES || !map->fits_bytes) {
        for (int64_t i = 0; i < count; i++) store_item(out, i, map->wide[bytes[i] & 127], item_size);
        return;
    }
    /* A store that straddles two cache lines costs double, so after the first vector the rest are aligned. */
    int64_t at = (int64_t)(-(uintptr_t)out % LANES) / item_size;
    if (at) store_widened(out, map_bytes(values, load_bytes(bytes)), item_size);
    for (; at < count - LANES; at += LANES)
        store_widened(out + at * item_size, map_bytes(values, load_bytes(bytes + at)), item_size);
    at = count - LANES;
    store_widened(out + at * item_size, map_bytes(values, load_bytes(bytes + at)), item_size);
}

/* A walk along one row that writes only the cells from `first` up to `last`. */
typedef struct { int64_t at, first, last; } Cursor;
typedef struct { int64_t at, skip, count; } Cells;

TARGET INLINE Cells advance(Cursor *cursor, int64_t count) {
    int64_t begin = GREATER(cursor->at, cursor->first), end = LESSER(cursor->at + count, cursor->last);
    Cells cells = {begin, begin - cursor->at, end - begin};
    cursor->at += count;
    return cells;
}

TARGET INLINE void place_fixed(const Placement *job, Cursor *cursor, int64_t row_start, const int64_t *values,
                               int64_t count, int kind, int item_size) {
    Cells cells = advance(cursor, count);
    for (int64_t i = 0; i < cells.count; i++) {
        if (kind == OFFSETS) ((Span *)job->out)[cells.at + i] = (Span){0, 0};
        else store_item(job->out, cells.at + i, kind == POSITIONS ? cells.at + i - row_start : values[cells.skip + i], item_size);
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
        fill(out, cells.at, cells.count, constant, item_size);
    } else if (kind == OFFSETS) {
        memcpy((Span *)out + cells.at, text->tokens.spans + from, (size_t)cells.count * sizeof(Span));
    } else if (kind == POSITIONS) {
        for (int64_t i = 0; i < cells.count; i++) store_item(out, cells.at + i, cells.at + i - row_start, item_size);
    } else if (text->tokens.values) {
        const int32_t *restrict ids = text->tokens.values + from;
        for (int64_t i = 0; i < cells.count; i++) store_item(out, cells.at + i, ids[i], item_size);
    } else {
        store_direct(job->direct_map, map, text->bytes + from, cells.count, (char *)out + cells.at * item_size, item_size);
    }
}

TARGET INLINE void place_padding(const Placement *job, Cursor *cursor, int64_t count, int64_t value, int kind,
                                 int item_size) {
    Cells cells = advance(cursor, count);
    if (cells.count <= 0) return;
    if (kind == OFFSETS) memset((Span *)job->out + cells.at, 0, (size_t)cells.count * sizeof(Span));
    else fill(job->out, cells.at, cells.count, value, item_size);
    if (job->mask) memset((char *)job->mask + cells.at * item_size, 0, (size_t)(cells.count * item_size));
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

TARGET INLINE void place_cells(const Placement *shared, int64_t first, int64_t last, int kind, int item_size) {
    /* A private copy, which the stores cannot alias, stays in registers. */
    const Placement copy = *shared, *job = &copy;
    const Map map = load_map(job->direct_map);
    const int64_t fixed = job->before + job->between + job->after, *values = job->values;
    int64_t row = row_holding(job, first);
    Cursor cursor = {row * job->width, first, last};
    if (job->packed) cursor.at = row ? job->plan[(row - 1) * PLAN_COLUMNS + ROW_END] : 0;
    for (; cursor.at < last; row++) {
        int64_t implied[PLAN_COLUMNS] = {row};
        const int64_t *plan = job->plan ? job->plan + row * PLAN_COLUMNS : implied;
        if (!job->plan) {
            int64_t count = (int64_t)job->texts[row].tokens.count;
            implied[FIRST_KEEP] = LESSER(count, job->budget);
            implied[FIRST_SKIP] = job->keep_tail ? count - implied[FIRST_KEEP] : 0;
        }
        int64_t length = fixed + plan[FIRST_KEEP] + plan[SECOND_KEEP];
        int64_t padding = job->packed ? 0 : job->width - length;
        if (job->pad_left) place_padding(job, &cursor, padding, values[fixed + 2], kind, item_size);
        Cursor mask_cursor = cursor;
        int64_t start = cursor.at;
        place_fixed(job, &cursor, start, values, job->before, kind, item_size);
        place_text(job, &map, &cursor, start, plan, values[fixed], kind, item_size);
        if (job->plan) {
            place_fixed(job, &cursor, start, values + job->before, job->between, kind, item_size);
            place_text(job, &map, &cursor, start, plan + SECOND_TEXT, values[fixed + 1], kind, item_size);
        }
        place_fixed(job, &cursor, start, values + fixed - job->after, job->after, kind, item_size);
        Cells attended = advance(&mask_cursor, length);
        if (job->mask) fill(job->mask, attended.at, attended.count, 1, item_size);
        if (!job->pad_left) place_padding(job, &cursor, padding, values[fixed + 2], kind, item_size);
    }
}

TARGET static void place_range(const Placement *job, int64_t first, int64_t last) {
    if (job->kind == IDS && job->item_size == 8) place_cells(job, first, last, IDS, 8);
    else if (job->item_size == 8) place_cells(job, first, last, job->kind, 8);
    else if (job->item_size == 4) place_cells(job, first, last, job->kind, 4);
    else if (job->item_size == 2) place_cells(job, first, last, job->kind, 2);
    else place_cells(job, first, last, job->kind, 1);
}
