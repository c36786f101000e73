/* BPE without the merge loop; gputok/compiler/merges.py says why this is exact.
 *
 * Take the longest piece at each position, and keep it if no merge crosses its border with the piece before.
 * Otherwise try the shorter ones, and when none is left, take the piece before back. Only one sequence of
 * pieces can reach a position, so a position that led nowhere is marked and never tried again: the time is
 * linear in the text.
 */
#include <string.h>

#include "stages.h"

/* The piece that two pieces merge into, or a number above every piece. */
INLINE uint64_t merged_piece(const Tables *tables, int32_t left, int32_t right) {
    uint64_t key = (uint64_t)left << PIECE_BITS | (uint64_t)right;
    int shift = 64 - tables->pair_bits;
    uint64_t first = (uint64_t)tables->pairs[key * FIRST_PAIR_MULTIPLIER >> shift] ^ key << PIECE_BITS;
    uint64_t second = (uint64_t)tables->pairs[key * SECOND_PAIR_MULTIPLIER >> shift] ^ key << PIECE_BITS;
    return LESSER(first, second);
}

INLINE bool stay_apart(const Tables *tables, int32_t left, int32_t right) {
    uint64_t limit = 1u << PIECE_BITS;
    for (;;) {
        if (merged_piece(tables, left, right) < limit) return false;
        if (GREATER(left, right) < tables->letter_count) return true;
        /* Undo the later merge. Of two with equal rank, the one further left fired first. */
        bool undo_left = left > right;
        int32_t left_part = tables->pieces[left].right, right_part = tables->pieces[right].left;
        limit = (uint64_t)(undo_left ? left : right + 1);
        left = undo_left ? left_part : left;
        right = undo_left ? right : right_part;
    }
}

size_t merge_letters(const Tables *tables, const int32_t *letters, size_t size, uint8_t *marks,
                     int32_t *pieces) {
    /* Marks are cleared just ahead of the search, which may stop long before `size`. */
    size_t at = 0, count = 0, cleared = 0;
    int32_t piece = longest_match(tables, 0, letters, size).value;
    while (piece >= 0) {
        size_t end = at + tables->pieces[piece].length;
        if (end >= cleared) {
            size_t until = LESSER(end + 64, size + 1);
            memset(marks + cleared, 0, until - cleared);
            cleared = until;
        }
        if (!marks[end] && (!count || stay_apart(tables, pieces[count - 1], piece))) {
            pieces[count++] = piece;
            at = end;
            piece = longest_match(tables, 0, letters + at, size - at).value;
            continue;
        }
        piece = tables->pieces[piece].shorter;
        while (piece < 0 && count) {
            marks[at] = 1;
            const Piece *taken_back = &tables->pieces[pieces[--count]];
            at -= taken_back->length;
            piece = taken_back->shorter;
        }
    }
    return count;
}
