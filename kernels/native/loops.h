/* The loops of an `Isa`, written once. The file that includes this defines:
 *
 *   TARGET                         the attribute that enables its instructions
 *   LANES, Bytes                   a vector of bytes and its size
 *   load_bytes(bytes)
 *   Set, load_set(set), first_outside(set, vector)       LANES if every byte is inside
 *   Map, load_map(map), map_bytes(map, vector)
 *   reversed(vector)
 *   equal_bits(vector, value)      a bit for each byte, set if it has the value
 *   store_widened(out, vector, item_size, streams)       streaming goes around the caches, and needs an aligned `out`
 *   store_signed(out, bytes, streams)                    LANES signed bytes from memory, as int64
 *
 * It may also define the flags of fates.h, with `store_chosen`.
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
    size_t at = 0;
    for (; at + 4 * LANES < size; at += 4 * LANES) {
        size_t inside = LANES;
        for (int i = 0; i < 4; i++) inside &= first_outside(members, load_bytes(bytes + at + i * LANES));
        if (!inside) return false;
    }
    for (; at < size - LANES; at += LANES)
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
            store_widened(out + at, map_bytes(&values, vector), 4, false);
            size_t inside = first_outside(members, vector);
            if (inside < LANES) return at + inside;
        }
    }
    for (; at < size && in_set(set, bytes[at]); at++) out[at] = map->wide[bytes[at] & 127];
    return at;
}

TARGET static bool remove_spaces(const ByteSet *set, const uint8_t *bytes, size_t count, uint8_t *restrict out) {
    /* The last byte has no space after it, so no vector may hold it. */
    size_t at = 0, paired = count - 1;
    uint8_t others = 0;
    if (paired >= LANES)
        for (; at < paired; at += LANES) {
            at = LESSER(at, paired - LANES);
            for (size_t i = at; i < at + LANES; i++) out[i] = bytes[2 * i], others |= bytes[2 * i + 1] ^ ' ';
        }
    for (; at < paired; at++) out[at] = bytes[2 * at], others |= bytes[2 * at + 1] ^ ' ';
    out[paired] = bytes[2 * paired];
    return !others && all_in_set(set, out, count);
}

TARGET static size_t spell_prefix(const ByteSet *set, const ByteMap *map, const uint64_t *ids, size_t count,
                                  uint8_t *out) {
    Set members = load_set(set);
    Map letters = load_map(map);
    size_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        uint8_t narrow[LANES];
        uint64_t all = 0;
        for (int i = 0; i < LANES; i++) {
            all |= ids[at + i];
            narrow[i] = (uint8_t)ids[at + i];
        }
        Bytes vector = load_bytes(narrow);
        if (all >> 7 || first_outside(members, vector) < LANES) break;
        store_widened(out + at, map_bytes(&letters, vector), 1, false);
    }
    return at;
}

TARGET static void map_reversed(const ByteMap *map, const uint8_t *bytes, size_t size, uint8_t *out) {
    if (size < LANES) {
        for (size_t at = 0; at < size; at++) out[at] = map->narrow[bytes[size - 1 - at] & 127];
        return;
    }
    Map values = load_map(map);
    for (size_t at = 0; at < size - LANES; at += LANES)
        store_widened(out + at, reversed(map_bytes(&values, load_bytes(bytes + size - LANES - at))), 1, false);
    store_widened(out + size - LANES, reversed(map_bytes(&values, load_bytes(bytes))), 1, false);
}

#define NARROW(type)                                                                    \
    {                                                                                   \
        type bits = ((const type *)ids)[size / 2];                                      \
        for (size_t at = 0, end = bits < 128 ? size : 0; at < end; at++)                \
            bits |= ((const type *)ids)[at], out[at] = (uint8_t)((const type *)ids)[at]; \
        return bits < 128;                                                              \
    }

/* With a large vocabulary, the first id tried is nearly always too large. */
TARGET static bool narrow(const void *restrict ids, size_t size, int item_size, uint8_t *restrict out) {
    if (item_size == 2) NARROW(uint16_t)
    if (item_size == 4) NARROW(uint32_t)
    if (item_size == 8) NARROW(uint64_t)
    return false;
}

#include "place_loops.h"
#include "fates.h"
#include "objective_loops.h"

TARGET INLINE void place_cells(const Placement *job, Cursor cursor, int64_t row, int64_t end_row, int item_size) {
    if (job->kind == IDS && !job->plan && cursor.first == start_of(job, row) && cursor.last == start_of(job, end_row))
        place_rows(job, (Cursor){0}, row, end_row, true, IDS, item_size);
    else
        place_rows(job, cursor, row, end_row, false, job->kind, item_size);
    if (job->mask) place_mask(job, cursor, row, end_row);
}

TARGET static void place_range(const Placement *job, int64_t first, int64_t last) {
    if (job->packed && last > start_of(job, job->rows)) {
        const int64_t rows_end = start_of(job, job->rows);
        place_last_padding(job, (Cursor){rows_end, first, last, true});
        if ((last = rows_end) <= first) return;
    }
    const Cursor cursor = {0, first, last, true};
    const int64_t row = row_holding(job, first), end_row = row_holding(job, last - 1) + 1;
    if (job->objective) label_rows(job, cursor, row, end_row);
    else if (job->item_size == 8) place_cells(job, cursor, row, end_row, 8);
    else if (job->item_size == 4) place_cells(job, cursor, row, end_row, 4);
    else if (job->item_size == 2) place_cells(job, cursor, row, end_row, 2);
    else place_cells(job, cursor, row, end_row, 1);
}

#define LOOPS all_in_set, map_prefix, remove_spaces, spell_prefix, map_reversed, narrow, place_range
