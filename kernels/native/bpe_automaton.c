/* BPE over a vocabulary's four commonest letters, such as those of DNA, as an automaton. One lookup for each letter
 * gives the last token of the prefix; model_bpe.c explains why that is enough, and when a token forms.
 *
 * A state is an *outlook*: a trie of the letters that may come next. A node holds the token that would form with
 * those letters as its right part, and the root holds the last token itself. To read a letter is to go down to its
 * child, and to add the merges that are open to the new last token. Equal tries are stored once, which leaves three or
 * four states for each token of a trained vocabulary.
 */
#include <stdlib.h>

#include "model.h"

/* A cell holds the index of its state's first step, above the length of the state's token. */
#define STEP_SHIFT 10
#define STATE_SHIFT_IN_CELL (STEP_SHIFT + 2)

/* A vocabulary that needs more does without an automaton. Trained ones need up to about 15 outlooks and overlays a token. */
#define LONGEST_TOKEN ((1 << STEP_SHIFT) - 1)
#define MOST_STATES (1 << (32 - STATE_SHIFT_IN_CELL))
#define OUTLOOKS_PER_TOKEN 24
#define OVERLAYS_PER_TOKEN 256

/* A step waits for the one before, so several stretches of a word are walked at once. */
#define BLOCK_WALKS 10
#define BLOCK_STRETCH 408 /* letters; a power of two would crowd the walks into a few sets of the cache */
#define REST_WALKS 6      /* for what whole blocks leave */
#define SHORTEST_STRETCH 12
#define SHORTEST_HALVED 512 /* letters of a word that is walked back in two halves */
#define RUN_UP 48           /* letters in which a walk back from anywhere has nearly always met the true one */

typedef struct { int32_t rank, children[COMMON_LETTERS]; } Outlook; /* -1 for no token, and 0 for no child */
typedef struct { int32_t over, under, both; } Overlay;
typedef struct {
    Outlook *all;
    int32_t count, most;
    int32_t *slots;  /* a hash table of indexes of `all` */
    Overlay *recent; /* a cache, which spares half of the work */
    int slot_bits, recent_bits;
    int32_t overlays_left; /* negative once either limit is passed, after which answers are wrong */
} Outlooks;

INLINE uint64_t mix(uint64_t hash, int32_t value) { return (hash + (uint32_t)value) * UINT64_C(0x9E3779B97F4A7C15); }

static int32_t store(Outlooks *outlooks, Outlook outlook) {
    uint64_t hash = mix(0, outlook.rank);
    for (int letter = 0; letter < COMMON_LETTERS; letter++) hash = mix(hash, outlook.children[letter]);
    int32_t *slot;
    for (hash >>= 64 - outlooks->slot_bits; *(slot = outlooks->slots + hash % (1u << outlooks->slot_bits)); hash++)
        if (!memcmp(outlooks->all + *slot, &outlook, sizeof outlook)) return *slot;
    if (outlooks->count == outlooks->most) return outlooks->overlays_left = -1, 0;
    outlooks->all[outlooks->count] = outlook;
    return *slot = outlooks->count++;
}

/* The trie with `rank` at the end of these letters. */
static int32_t insert(Outlooks *outlooks, int32_t trie, const uint8_t *letters, int32_t size, int32_t rank) {
    Outlook root = outlooks->all[trie];
    if (size) root.children[*letters] = insert(outlooks, root.children[*letters], letters + 1, size - 1, rank);
    else root.rank = rank;
    return store(outlooks, root);
}

static Outlook overlay_roots(Outlooks *outlooks, int32_t over, int32_t under);

/* The union of two tries. Where both have a token, that of `over` counts. */
INLINE int32_t overlay(Outlooks *outlooks, int32_t over, int32_t under) {
    if (!over || !under || over == under) return over ? over : under;
    Overlay *known = outlooks->recent + (mix(mix(0, over), under) >> (64 - outlooks->recent_bits));
    if (known->over != over || known->under != under) {
        const int32_t both = --outlooks->overlays_left < 0 ? 0 : store(outlooks, overlay_roots(outlooks, over, under));
        *known = (Overlay){over, under, both};
    }
    return known->both;
}

static Outlook overlay_roots(Outlooks *outlooks, int32_t over, int32_t under) {
    Outlook root = outlooks->all[over];
    if (root.rank < 0) root.rank = outlooks->all[under].rank;
    for (int letter = 0; letter < COMMON_LETTERS; letter++)
        root.children[letter] = overlay(outlooks, root.children[letter], outlooks->all[under].children[letter]);
    return root;
}

static void spell(const BpeToken *tokens, int32_t rank, uint8_t *letters) {
    for (; rank >= COMMON_LETTERS; rank = tokens[rank].left)
        spell(tokens, tokens[rank].right, letters + tokens[tokens[rank].left].length);
    *letters = (uint8_t)rank;
}

/* `open` comes with a mark for each token of common letters, and gets the trie of the merges that are open to it.
 * `cells` has a zero for each outlook. False if a limit was passed. */
static bool find_states(Tables *tables, Outlooks *outlooks, int32_t *open, uint32_t *cells) {
    const BpeToken *tokens = tables->bpe.tokens;
    uint8_t letters[LONGEST_TOKEN];
    int32_t start = 0;
    outlooks->all[0] = (Outlook){.rank = -1};
    for (uint8_t letter = 0; letter < COMMON_LETTERS; letter++) start = insert(outlooks, start, &letter, 1, letter);
    for (int letter = 0; letter < COMMON_LETTERS; letter++) open[letter] = start;
    for (int32_t rank = COMMON_LETTERS; (size_t)rank < tables->bpe.tokens_count; rank++) {
        if (!open[rank]) continue;
        const int32_t left = tokens[rank].left, right = tokens[rank].right;
        /* The merges that came up while its right part still stood alone are open to a token too. */
        open[rank] = open[right];
        spell(tokens, right, letters);
        open[left] = insert(outlooks, open[left], letters, tokens[right].length, rank);
    }
    /* A step holds its state's child until it is reached here. Equal children lead to one state. */
    uint32_t *steps = tables->bpe_automaton.steps, count = 1;
    memcpy(steps, outlooks->all[start].children, sizeof outlooks->all->children);
    for (size_t step = 0; step < count * COMMON_LETTERS && outlooks->overlays_left >= 0; step++) {
        const int32_t child = (int32_t)steps[step], rank = outlooks->all[child].rank;
        if (!cells[child]) {
            if (count == MOST_STATES) return false;
            const Outlook next = overlay_roots(outlooks, child, open[rank]);
            memcpy(steps + count * COMMON_LETTERS, next.children, sizeof next.children);
            tables->bpe_automaton.ids[count] = tables->bpe.token_ids[rank];
            cells[child] = count++ << STATE_SHIFT_IN_CELL | (uint32_t)tokens[rank].length;
        }
        steps[step] = cells[child];
    }
    return outlooks->overlays_left >= 0;
}

/* Marks the tokens of common letters, and returns how many they are, or 0 if an automaton is out of reach or of no use. */
static int32_t mark_tokens(const Tables *tables, int32_t *marks) {
    const Node *trie = tables->bpe.rank_trie.nodes;
    int32_t count = 0;
    for (; count < COMMON_LETTERS; marks[count++] = 1)
        if (child_of(trie, 0, count) < 0 || trie[child_of(trie, 0, count)].value < 0) return 0;
    for (size_t rank = (size_t)tables->letter_count; rank < tables->bpe.tokens_count; rank++) {
        const BpeToken token = tables->bpe.tokens[rank];
        count += marks[rank] = marks[token.left] && marks[token.right];
        if (marks[rank] && (token.length > LONGEST_TOKEN || count > MOST_STATES / 4)) return 0;
    }
    const int32_t merges = (int32_t)tables->bpe.tokens_count - tables->letter_count;
    return count >= merges / 4 ? count : 0;
}

bool prepare_bpe_automaton(Tables *tables) {
    int32_t *open = calloc(tables->bpe.tokens_count, sizeof *open);
    const int32_t count = open ? mark_tokens(tables, open) : 0, most = count * OUTLOOKS_PER_TOKEN;
    bool ok = open;
    if (count) {
        /* Pages cost nothing until they are touched, so each array has room for the limit. */
        const int bits = 32 - __builtin_clz((uint32_t)(most + most / 4)), recent_bits = bits - 5;
        Outlooks outlooks = {malloc((size_t)most * sizeof(Outlook)), 1, most, calloc((size_t)1 << bits, sizeof(int32_t)),
                             calloc((size_t)1 << recent_bits, sizeof(Overlay)), bits, recent_bits, count * OVERLAYS_PER_TOKEN};
        uint32_t *cells = calloc((size_t)most, sizeof *cells), *steps = malloc((size_t)most * (COMMON_LETTERS + 1) * sizeof *steps);
        if (steps) tables->bpe_automaton = (BpeAutomaton){steps, (int32_t *)steps + most * COMMON_LETTERS};
        ok = outlooks.all && outlooks.slots && outlooks.recent && cells && steps;
        if (!ok || !find_states(tables, &outlooks, open, cells)) free(steps), tables->bpe_automaton = (BpeAutomaton){0};
        free(outlooks.all), free(outlooks.slots), free(outlooks.recent), free(cells);
    }
    free(open);
    return ok;
}

/* The letter at a position is `letters[at]`, or `letters[bytes[at]]` if there are bytes. */
typedef struct { const uint32_t *steps; const int32_t *letters; const uint8_t *bytes; } Reader;

INLINE uint32_t next_cell(Reader reader, uint32_t cell, size_t at) {
    return reader.steps[(cell >> STEP_SHIFT) + (uint32_t)reader.letters[reader.bytes ? reader.bytes[at] : at]];
}

/* Walks all stretches at once, the later ones as if a word began there. Then the true walk goes on into each until
 * the two meet, which outside repeats takes a few letters. Returns the last cell. */
INLINE uint32_t walk_stretches(Reader reader, uint32_t cell, size_t begin, size_t walks, size_t stretch, uint32_t *restrict cells) {
    uint32_t walkers[BLOCK_WALKS] = {cell};
    for (size_t at = begin; at < begin + stretch; at++)
#pragma GCC unroll 16
        for (size_t i = 0; i < walks; i++) cells[at + i * stretch] = walkers[i] = next_cell(reader, walkers[i], at + i * stretch);
    for (size_t i = 1; i < walks; i++) {
        size_t at = begin + i * stretch, end = at + stretch;
        for (cell = cells[at - 1]; at < end && (cell = next_cell(reader, cell, at)) != cells[at]; at++) cells[at] = cell;
    }
    return cells[begin + walks * stretch - 1];
}

/* Writes the cell of each prefix. */
INLINE void find_cells(Reader reader, size_t size, uint32_t *restrict cells) {
    size_t at = 0;
    uint32_t cell = 0;
    /* With the stretch a constant, the addresses need no registers, which leaves room for more walks. */
    for (; size - at >= BLOCK_WALKS * BLOCK_STRETCH; at += BLOCK_WALKS * BLOCK_STRETCH)
        cell = walk_stretches(reader, cell, at, BLOCK_WALKS, BLOCK_STRETCH, cells);
    const size_t stretch = (size - at) / REST_WALKS;
    if (stretch >= SHORTEST_STRETCH) cell = walk_stretches(reader, cell, at, REST_WALKS, stretch, cells), at += REST_WALKS * stretch;
    for (; at < size; at++) cells[at] = cell = next_cell(reader, cell, at);
}

/* A walk back. The tokens after `at` are written from `out` on, which may be the end of the cells themselves. */
typedef struct { size_t at; uint32_t *out; } Back;

/* Writes the token's id, or its cell if there are no `ids`. */
INLINE void step_back(Back *back, const uint32_t *cells, const int32_t *ids) {
    const uint32_t cell = cells[back->at - 1];
    *--back->out = ids ? (uint32_t)ids[cell >> STATE_SHIFT_IN_CELL] : cell;
    back->at -= cell & LONGEST_TOKEN;
}

void encode_by_automaton(Joiner *joiner, size_t at, size_t end) {
    const BpeAutomaton automaton = joiner->tables->bpe_automaton;
    /* The walks work in the room for the ids. Each cell is read before an id takes its place. */
    uint32_t *cells = (uint32_t *)joiner->ids.values + joiner->ids.count, *cells_end = cells + (end - at);
    find_cells((Reader){automaton.steps, joiner->letters + at, NULL}, end - at, cells);
    Back back = {end - at, cells_end};
    while (back.at) step_back(&back, cells, joiner->spans ? NULL : automaton.ids);
    if (!joiner->spans) {
        memmove(cells, back.out, (size_t)(cells_end - back.out) * sizeof *cells);
        joiner->ids.count += (size_t)(cells_end - back.out);
    } else for (; back.out < cells_end; at = end) {
        const uint32_t cell = *back.out++;
        emit(joiner, automaton.ids[cell >> STATE_SHIFT_IN_CELL], at, end = at + (cell & LONGEST_TOKEN));
    }
}

size_t encode_bytes_by_automaton(const Tables *tables, const uint8_t *bytes, size_t size, uint32_t *cells, int32_t *out) {
    const int32_t *ids = tables->bpe_automaton.ids;
    find_cells((Reader){tables->bpe_automaton.steps, tables->merged_letters, bytes}, size, cells);
    /* A second walk back starts from a likely border, and starts again if the first one misses that. */
    size_t border = size < SHORTEST_HALVED ? 0 : size / 2 + RUN_UP;
    while (border > size / 2) border -= cells[border - 1] & LONGEST_TOKEN;
    Back right = {size, cells + size}, left = {border, (uint32_t *)out + border};
    while (right.at > border && left.at) step_back(&right, cells, ids), step_back(&left, cells, ids);
    while (right.at > border) step_back(&right, cells, ids);
    if (right.at < border) left = (Back){right.at, (uint32_t *)out + border};
    while (left.at) step_back(&left, cells, ids);
    const size_t left_count = (size_t)((uint32_t *)out + border - left.out), right_count = (size_t)(cells + size - right.out);
    memmove(out, left.out, left_count * sizeof *out);
    memcpy(out + left_count, right.out, right_count * sizeof *out);
    return left_count + right_count;
}
