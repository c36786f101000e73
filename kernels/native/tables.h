/* A compiled tokenizer. ../tables.py explains every constant and field. */
#ifndef GPUTOK_TABLES_H
#define GPUTOK_TABLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Shared with tables.py and contract.py; the module exports them so that a test can compare. */
#define SHARED_CONSTANTS(X)                                                                        \
    X(SYMBOL, (1 << 23) - 1) X(SILENT, 1 << 23) X(UNKNOWN, 1 << 24) X(LOST, 1 << 25)               \
    X(MISCASED, 1 << 26) X(HOST_RULE, 1 << 27) X(HOST_OFFSETS, 1 << 28) X(SEQUENTIAL, 1 << 29)     \
    X(CONTEXT, 1 << 30) X(BYTEWISE, -1) X(STARTS_ADDED, 1) X(IN_RUN, 2) X(WORD_CHARACTER, 1)       \
    X(SPACE_CHARACTER, 2) X(SINGLE_WORD, 1) X(STRIPS_LEFT, 2) X(STRIPS_RIGHT, 4)                   \
    X(BREAK_BEFORE, 1) X(BREAK_AFTER, 2) X(SEPARATOR, 4) X(STRIPPABLE, 8) X(DROPPED, 16)           \
    X(GAP_EDGE, 32) X(GROUP_SHIFT, 8) X(NO_JOIN, 0) X(GREEDY, 1) X(WORDS, 2) X(MERGES, 3)          \
    X(TAIL_WORD, 0) X(TAIL_LETTERS, 1) X(TAIL_NONE, 2) X(IDS, 0) X(CONSTANT, 1)                    \
    X(OFFSETS, 2) X(POSITIONS, 3) X(FIRST_TEXT, 0) X(FIRST_SKIP, 1) X(FIRST_KEEP, 2)               \
    X(SECOND_TEXT, 3) X(SECOND_SKIP, 4) X(SECOND_KEEP, 5) X(ROW_END, 6) X(PLAN_COLUMNS, 7)

#define AS_ENUMERATOR(name, value) name = (value),
enum { SHARED_CONSTANTS(AS_ENUMERATOR) };

#define WATCH_SHIFT 24
#define WATCH_COMBINATIONS 64

#define INLINE static inline __attribute__((always_inline))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

typedef struct { int32_t base, low, high, value; } Node;
typedef struct { int32_t length, shorter, left, right; } Piece;
typedef struct { int64_t begin, end; } Span;

/* What merges.c derives, with the pieces in its own numbering. */
#define COMMON_LETTERS 4
typedef struct {
    int32_t next[COMMON_LETTERS];
    int32_t fallback; /* the node of the longest proper suffix */
    int32_t piece;    /* the longest that ends here */
} Suffix;
typedef struct {
    int32_t back;          /* minus the length of the right part */
    uint32_t first, count; /* the pieces that may end there */
    uint32_t piece;
} Candidate;
/* One cache line: a piece and the next shorter ones that it ends with, down to its last letter, which repeats. */
typedef struct { Candidate longest_first[4]; } Candidates;
typedef struct { int32_t length, id; } Result; /* the id of an unknown letter is -1 */

/* A set of ASCII bytes as a vector shuffle reads it: bit (byte >> 4) of rows[byte & 15]. */
typedef struct { uint8_t rows[16]; } ByteSet;

/* From ASCII bytes to numbers. The vector loops use `narrow`, which they can if every value fits a byte. */
typedef struct {
    uint8_t narrow[128];
    int32_t wide[128];
    bool fits_bytes;
} ByteMap;

#define TABLE_ARRAYS(X)                                                                            \
    X(int32_t, byte_entries) X(int32_t, byte_roles) X(int32_t, direct_ids) X(int32_t, range_starts) \
    X(int32_t, range_entries) X(int32_t, range_kinds) X(Node, added_trie) X(int32_t, added_entries) \
    X(int32_t, added_rules) X(int32_t, traits) X(Node, trie) X(int64_t, jumps) X(Piece, pieces)    \
    X(int32_t, piece_ids)
#define TABLE_INTEGERS(X)                                                                          \
    X(stripping_flag) X(shortest_run) X(run_entry) X(join) X(letter_count) X(plain_letters)        \
    X(strip_left) X(strip_right) X(frame_size) X(frame_stride) X(frame_tail) X(frame_overlap)      \
    X(second_root) X(jump_bits) X(jump_depth) X(longest_word) X(unk_id) X(fuse_unk)

#define AS_ARRAY_FIELD(type, name) const type *name;
#define AS_INTEGER_FIELD(name) int32_t name;
typedef struct {
    TABLE_ARRAYS(AS_ARRAY_FIELD)
    TABLE_INTEGERS(AS_INTEGER_FIELD)
    size_t range_count;
    /* Derived for the vector loops. A set is indexed by the watched flags, which no member raises. */
    ByteMap direct_map, symbol_map;
    ByteSet direct_sets[WATCH_COMBINATIONS]; /* bytes that are an id each, if the text has no others */
    ByteSet symbol_sets[WATCH_COMBINATIONS]; /* bytes that are a symbol each, whatever is beside them */
    Suffix *suffixes; /* one for each node of `trie`; these three are NULL except under MERGES */
    Candidates *candidates;
    Result *results;
} Tables;

INLINE bool in_set(const ByteSet *set, uint8_t byte) { return set->rows[byte & 15] >> (byte >> 4) & 1; }

/* The child of a trie node, or -1. */
INLINE int32_t child_of(const Node *trie, int32_t node, int32_t key) {
    return trie[node].low <= key && key <= trie[node].high ? trie[node].base + key : -1;
}

#endif
