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
    X(GAP_EDGE, 32) X(GROUP_SHIFT, 8) X(CHARACTERS, 0) X(GREEDY, 1) X(WORD_PIECE, 2) X(BPE, 3)     \
    X(UNIGRAM, 4) X(NO_LETTER, 0) X(LATER_BYTE, 1) X(FIRST_CLASS, 2) X(BYTE_CLASSES, 256)          \
    X(CUTS, 1) X(REMOVES, 2) X(STATE_SHIFT, 2)                                                     \
    X(PREFIX_NEVER, 1) X(PREFIX_FIRST, 2) X(PREFIX_ALWAYS, 3)                                      \
    X(TAIL_WORD, 0) X(TAIL_LETTERS, 1) X(TAIL_NONE, 2) X(IDS, 0) X(CONSTANT, 1)                    \
    X(OFFSETS, 2) X(FIRST_TEXT, 0) X(FIRST_SKIP, 1) X(FIRST_KEEP, 2)               \
    X(SECOND_TEXT, 3) X(SECOND_SKIP, 4) X(SECOND_KEEP, 5) X(ROW_END, 6) X(PLAN_COLUMNS, 7)              \
    X(IGNORED, -100) X(DRAW_BITS, 30)

#define AS_ENUMERATOR(name, value) name = (value),
enum { SHARED_CONSTANTS(AS_ENUMERATOR) };

#define WATCH_SHIFT 24
#define WATCH_COMBINATIONS 64

#define INLINE static inline __attribute__((always_inline))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

typedef struct { int32_t base, low, high, value; } Node;
typedef struct { int32_t length, shorter, left, right; } BpeToken;
typedef struct { int64_t begin, end; } Span;

/* A set of ASCII bytes as a vector shuffle reads it: bit (byte >> 4) of rows[byte & 15]. */
typedef struct { uint8_t rows[16]; } ByteSet;

/* From ASCII bytes to numbers. The vector loops use `narrow`, which they can if every value fits a byte. */
typedef struct {
    uint8_t narrow[128];
    int32_t wide[128];
    bool fits_bytes;
} ByteMap;

/* The fields of each Python class, as ARRAY(item type, name), INTEGER(name) and PART(class, name). In the struct
 * of the same name, an array also has a `name_count`, and a part that is None is all zeros. */
#define SCAN_FIELDS(ARRAY, INTEGER, PART)                                                          \
    ARRAY(int32_t, byte_entries) ARRAY(int32_t, byte_roles) ARRAY(int32_t, direct_ids)             \
    ARRAY(int32_t, range_starts) ARRAY(int32_t, range_entries) ARRAY(int32_t, range_kinds)         \
    ARRAY(Node, added_trie) ARRAY(int32_t, added_entries) ARRAY(int32_t, added_rules)              \
    INTEGER(stripping_flag) INTEGER(shortest_run) INTEGER(run_entry) INTEGER(expands)
#define PATTERN_FIELDS(ARRAY, INTEGER, PART)                                                       \
    ARRAY(int32_t, letter_classes) ARRAY(uint8_t, point_classes) ARRAY(int32_t, passes) ARRAY(int32_t, transitions) \
    INTEGER(uncut_letters)
#define PREFIX_FIELDS(ARRAY, INTEGER, PART) INTEGER(scheme) INTEGER(letter) INTEGER(space) INTEGER(earlier_passes)
#define SPLIT_FIELDS(ARRAY, INTEGER, PART)                                                         \
    ARRAY(int32_t, traits) INTEGER(plain_letters) INTEGER(strip_left) INTEGER(strip_right)         \
    INTEGER(frame_size) INTEGER(frame_stride) INTEGER(frame_tail) INTEGER(frame_overlap)           \
    PART(PatternTables, patterns) PART(PrefixTables, prefix) INTEGER(spaces_part_words)
#define TRIE_FIELDS(ARRAY, INTEGER, PART) \
    ARRAY(Node, nodes) ARRAY(int64_t, jumps) INTEGER(jump_bits) INTEGER(jump_depth)
#define MODEL_FIELDS(ARRAY, INTEGER, PART) INTEGER(kind) INTEGER(unk_id) INTEGER(fuse_unk) PART(Trie, whole_words)
#define GREEDY_FIELDS(ARRAY, INTEGER, PART) PART(Trie, id_trie)
#define WORD_PIECE_FIELDS(ARRAY, INTEGER, PART) PART(Trie, first_pieces) PART(Trie, later_pieces) INTEGER(longest_word)
#define BPE_FIELDS(ARRAY, INTEGER, PART) \
    PART(Trie, rank_trie) ARRAY(BpeToken, tokens) ARRAY(int32_t, token_ids) INTEGER(window_letters)
#define UNIGRAM_FIELDS(ARRAY, INTEGER, PART) \
    PART(Trie, id_trie) ARRAY(double, scores) ARRAY(int32_t, token_lengths) INTEGER(searches)

/* Each class comes after its parts. */
#define TABLE_CLASSES(X)                                                                           \
    X(PatternTables, PATTERN_FIELDS) X(PrefixTables, PREFIX_FIELDS)                                \
    X(ScanTables, SCAN_FIELDS) X(SplitTables, SPLIT_FIELDS) X(Trie, TRIE_FIELDS)                   \
    X(ModelTables, MODEL_FIELDS) X(GreedyTables, GREEDY_FIELDS)                                    \
    X(WordPieceTables, WORD_PIECE_FIELDS) X(BpeTables, BPE_FIELDS) X(UnigramTables, UNIGRAM_FIELDS)

#define AS_ARRAY_FIELD(type, name) const type *name; size_t name##_count;
#define AS_INTEGER_FIELD(name) int32_t name;
#define AS_PART_FIELD(Class, name) Class name;
#define AS_STRUCT(Class, FIELDS) typedef struct { FIELDS(AS_ARRAY_FIELD, AS_INTEGER_FIELD, AS_PART_FIELD) } Class;
TABLE_CLASSES(AS_STRUCT)

/* For each state, the cell that each common letter leads to, and the id of its token. One allocation holds both. */
typedef struct { uint32_t *steps; int32_t *ids; } BpeAutomaton;

typedef struct {
    ScanTables scan;
    SplitTables split;
    ModelTables model;
    /* What the subclass of `model` adds. Only that of `model.kind` is filled. */
    GreedyTables greedy;
    WordPieceTables word_piece;
    BpeTables bpe;
    UnigramTables unigram;
    int32_t letter_count;
    /* Derived for the vector loops. A set is indexed by the watched flags, which no member raises. */
    ByteMap direct_map, symbol_map;
    ByteSet direct_sets[WATCH_COMBINATIONS]; /* bytes that are an id each, if the text has no others */
    ByteSet symbol_sets[WATCH_COMBINATIONS]; /* bytes that are a symbol each, whatever is beside them */
    struct BpeSearch *bpe_search; /* derived by model_bpe.c */
    BpeAutomaton bpe_automaton;   /* derived by bpe_automaton.c, or NULLs */
    /* Derived by shortcuts.c. Where a token starts, each letter's id or -1: whatever follows, and if its word ends. */
    int32_t *letter_ids; /* [letter_count + 1, 2], or NULL */
    ByteSet spaced_set;  /* bytes that are their id in direct_map, if single spaces stand between them */
    /* The id of each k-mer of bases, by `kmer_code`; NULL unless a text of `base_set` is cut into such k-mers. */
    int32_t *kmer_ids;
    int32_t kmer_size, kmer_stride;
    ByteSet base_set;
    ByteSet merged_set;          /* bytes of which any text is one word for `bpe_automaton` */
    int32_t merged_letters[256]; /* their letters; 0 for the rest, since another thread may change a checked text */
} Tables;

/* The room for ids that `join` needs. A prefix can double the symbols, and their copy stands after their ids. */
INLINE size_t ids_per_symbol(const Tables *tables) { return tables->split.prefix.scheme ? 4 : (size_t)tables->split.frame_overlap; }
INLINE size_t ids_per_byte(const Tables *tables) { return ids_per_symbol(tables) << tables->scan.expands; }

INLINE bool in_set(const ByteSet *set, uint8_t byte) { return set->rows[byte & 15] >> (byte >> 4) & 1; }
INLINE void add_to_set(ByteSet *set, uint8_t byte) { set->rows[byte & 15] |= (uint8_t)(1 << (byte >> 4)); }

/* The child of a trie node, or -1. */
INLINE int32_t child_of(const Node *trie, int32_t node, int32_t key) {
    return trie[node].low <= key && key <= trie[node].high ? trie[node].base + key : -1;
}

#endif
