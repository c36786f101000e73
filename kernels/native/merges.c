/* BPE without the merge loop, in time linear in the text and with few branches to guess.
 *
 * Cutting a BPE encoding at a border leaves the encoding of what remains. So it is enough to find the last piece
 * of every prefix of the text, and to walk back from the end.
 *
 * A piece made of `left` and `right` forms at the end of a prefix exactly when `left` still stands just before
 * `right` as its merge comes up: when the last piece of that shorter prefix is `left` itself, or grew from `left`
 * by a later merge. With each piece a child of its right part, and the tree numbered depth first and later merges
 * first, that is one range of numbers. The last piece is the longest one that forms.
 *
 * This holds because every piece encodes to itself and ranks after its parts; gputok/compiler/merges.py sees to it.
 */
#include <stdlib.h>
#include <string.h>

#include "stages.h"

/* The numbers of pieces. A letter that is in no token is the unknown piece. */
enum { NO_PIECE, UNKNOWN_PIECE, FIRST_PIECE };

#define BLOCK 2000  /* letters whose nodes are found together; what they touch stays in the cache */
#define STRETCHES 4 /* a third faster than one with 32,000 tokens, and no different with 4,096 */
#define LEAD 16     /* how many letters ahead candidates are fetched */

/* The trie node of the longest suffix, after one more letter. */
INLINE int32_t follow(const Node *trie, const Suffix *suffixes, int32_t node, int32_t letter) {
    if (__builtin_expect(letter < COMMON_LETTERS, 1)) return suffixes[node].next[letter];
    int32_t child;
    while ((child = child_of(trie, node, letter)) < 0 && node) node = suffixes[node].fallback;
    return GREATER(child, 0);
}

static void set_piece(Tables *tables, Candidate own, Result result) {
    tables->results[own.piece] = result;
    for (int i = 0; i < 4; i++) tables->candidates[own.piece].longest_first[i] = own;
}

static void number_pieces(Tables *tables, int32_t count, int32_t *numbers, int32_t *ends) {
    const Piece *pieces = tables->model.pieces;
    /* `ends` holds the size of each subtree until its piece is numbered, and then the end of the part still free. */
    for (int32_t piece = count - 1; piece >= 0; piece--) {
        ends[piece]++;
        if (piece >= tables->letter_count) ends[pieces[piece].right] += ends[piece];
    }
    for (int32_t piece = 0, roots_end = FIRST_PIECE + count; piece < count; piece++) {
        bool is_letter = piece < tables->letter_count;
        int32_t left = pieces[piece].left, right = pieces[piece].right, size = ends[piece];
        int32_t number = numbers[piece] = *(is_letter ? &roots_end : &ends[right]) -= size;
        ends[piece] = number + size;
        Candidate own = {0, 0, UINT32_MAX, number};
        if (!is_letter) own = (Candidate){-pieces[right].length, numbers[left], ends[left] - numbers[left], number};
        set_piece(tables, own, (Result){pieces[piece].length, tables->model.piece_ids[piece]});
    }
    set_piece(tables, (Candidate){0, 0, UINT32_MAX, UNKNOWN_PIECE}, (Result){1, -1});
}

/* Aho and Corasick's automaton. `queue` has room for every node. */
static void link_suffixes(Tables *tables, const int32_t *numbers, int32_t *queue) {
    const Node *trie = tables->model.trie;
    Suffix *suffixes = tables->suffixes;
    suffixes[0].piece = UNKNOWN_PIECE;
    queue[0] = 0;
    for (size_t done = 0, queued = 1; done < queued; done++) {
        int32_t node = queue[done];
        Suffix *suffix = &suffixes[node];
        const Suffix fallback = suffixes[suffix->fallback];
        suffix->piece = trie[node].value < 0 ? fallback.piece : numbers[trie[node].value];
        if (trie[node].value >= 0 && fallback.piece != UNKNOWN_PIECE)
            memcpy(tables->candidates[suffix->piece].longest_first + 1, &tables->candidates[fallback.piece],
                   sizeof(Candidates) - sizeof(Candidate));
        for (int32_t letter = 0; letter < COMMON_LETTERS; letter++) {
            int32_t child = child_of(trie, node, letter);
            suffix->next[letter] = child < 0 ? fallback.next[letter] : child;
        }
        for (int32_t letter = trie[node].low; letter <= trie[node].high; letter++) {
            int32_t child = queue[queued++] = trie[node].base + letter;
            suffixes[child].fallback = node ? follow(trie, suffixes, suffix->fallback, letter) : 0;
        }
    }
}

bool prepare_merges(Tables *tables, size_t piece_count, size_t node_count) {
    tables->suffixes = calloc(node_count, sizeof(Suffix));
    tables->candidates = aligned_alloc(sizeof(Candidates), (FIRST_PIECE + piece_count) * sizeof(Candidates));
    tables->results = calloc(FIRST_PIECE + piece_count, sizeof(Result));
    int32_t *numbers = calloc(piece_count + GREATER(piece_count, node_count), sizeof(int32_t));
    bool ok = tables->suffixes && tables->candidates && tables->results && numbers;
    if (ok) {
        number_pieces(tables, (int32_t)piece_count, numbers, numbers + piece_count);
        link_suffixes(tables, numbers, numbers + piece_count);
    }
    free(numbers);
    return ok;
}

void free_merges(Tables *tables) {
    free(tables->suffixes);
    free(tables->candidates);
    free(tables->results);
}

INLINE uint32_t if_formed(const Candidate *candidate, const int32_t *cell) {
    return candidate->piece & -((uint32_t)cell[candidate->back] - candidate->first < candidate->count);
}

/* `*cell` holds the longest piece that ends at a letter, and each cell before it the last piece of its prefix. */
INLINE int32_t last_piece(const Candidates *all, const int32_t *cell) {
    for (const Candidate *four = all[*cell].longest_first;; four = all[four[3].piece].longest_first) {
        /* Those that form are ancestors of the longest of them, which therefore has the highest number. */
        uint32_t longer = GREATER(if_formed(four, cell), if_formed(four + 1, cell));
        uint32_t shorter = GREATER(if_formed(four + 2, cell), if_formed(four + 3, cell));
        /* Keeps the compiler from chaining the comparisons, which the next letter waits for. */
        __asm__("" : "+r"(longer), "+r"(shorter));
        uint32_t last = GREATER(longer, shorter);
        if (__builtin_expect(last != NO_PIECE, 1)) return (int32_t)last;
    }
}

/* The automaton's node after each letter. A step waits for the one before, so several stretches are walked at
 * once, each from the root. Then the true walk goes on into each stretch until the two meet. */
static int32_t find_nodes(const Tables *tables, int32_t node, const int32_t *letters, size_t size, int32_t *restrict nodes) {
    const Node *trie = tables->model.trie;
    const Suffix *suffixes = tables->suffixes;
    size_t stretch = size / STRETCHES, at = 0;
    int32_t walkers[STRETCHES] = {0};
    for (size_t step = 0; step < stretch; step++)
#pragma GCC unroll 8
        for (int i = 0; i < STRETCHES; i++)
            nodes[i * stretch + step] = walkers[i] = follow(trie, suffixes, walkers[i], letters[i * stretch + step]);
    for (int i = 1; i <= STRETCHES && stretch; i++) {
        for (; at < i * stretch && (node = follow(trie, suffixes, node, letters[at])) != nodes[at]; at++) nodes[at] = node;
        at = i * stretch;
        node = nodes[at - 1];
    }
    for (; at < size; at++) nodes[at] = node = follow(trie, suffixes, node, letters[at]);
    return node;
}

size_t merge_letters(const Tables *tables, const int32_t *letters, size_t size, int32_t *pieces) {
    const Candidates *candidates = tables->candidates;
    const Suffix *suffixes = tables->suffixes;
    int32_t node = 0;
    for (size_t begin = 0; begin < size; begin += BLOCK) {
        size_t end = LESSER(begin + BLOCK, size);
        /* Each cell holds in turn a node, the longest piece that ends there, and the last piece of the prefix. */
        node = find_nodes(tables, node, letters + begin, end - begin, pieces + begin);
        for (size_t at = begin; at < end + LEAD; at++) {
            if (at < end) __builtin_prefetch(&candidates[pieces[at] = suffixes[pieces[at]].piece]);
            if (at >= begin + LEAD) pieces[at - LEAD] = last_piece(candidates, pieces + at - LEAD);
        }
    }
    size_t first = size;
    for (size_t at = size; at; at -= (size_t)tables->results[pieces[first]].length) pieces[--first] = pieces[at - 1];
    return first;
}
