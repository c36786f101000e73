/* BPE without the merge loop, in time linear in the text and with few branches to guess.
 *
 * Cutting a BPE encoding at a border leaves the encoding of what remains. So it is enough to find the last token
 * of every prefix of the text, and to walk back from the end.
 *
 * A token made of `left` and `right` forms at the end of a prefix exactly when `left` still stands just before
 * `right` as its merge comes up: when the last token of that shorter prefix is `left` itself, or grew from `left`
 * by a later merge. With each token a child of its right part, and the tree numbered depth first and later merges
 * first, that is one range of numbers. The last token is the longest one that forms.
 *
 * This holds because every token encodes to itself and ranks after its parts; gputok/compiler/models/bpe.py sees to it.
 * bpe_automaton.c does the search ahead of time, for the words of a vocabulary such as DNA's.
 */
#include <stdlib.h>

#include "model.h"

typedef struct {
    int32_t next[COMMON_LETTERS];
    int32_t fallback; /* the node of the longest proper suffix */
    int32_t token;    /* the longest that ends here */
    int32_t depth;    /* how many letters lead here */
} Suffix;
typedef struct {
    int32_t back;          /* minus the length of the right part */
    uint32_t first, count; /* the cells that may stand there */
    uint32_t cell;
} Candidate;
/* One cache line: a token and the next shorter ones that it ends with, down to its last letter, which repeats. */
typedef struct { Candidate longest_first[4]; } Candidates;
typedef struct { int32_t length, id; } Result; /* the id of an unknown letter is -1 */

struct BpeSearch {
    Suffix *suffixes;       /* for each node of the trie */
    Candidates *candidates; /* these two for each token's number */
    Result *results;
    /* For each WINDOW letters below `window_letters`, the longest token that they end with. If longer tokens begin with
     * them, it has their node, negated, instead. NULL for a vocabulary that does without. */
    int32_t *windows;
    Buffer candidate_pages; /* huge ones, if there are many: the candidates are read at random */
    bool drops_letters;
};

/* The numbers of tokens. A letter that is in no token is the unknown token. */
enum { NO_TOKEN, UNKNOWN_TOKEN, FIRST_TOKEN };

/* A cell holds a token's number above its length, so that the walk back does not wait for a table. */
#define LENGTH_BITS 8
#define LONG_TOKEN ((1 << LENGTH_BITS) - 1) /* stands for this length and all above */

#define WINDOW 4
#define WINDOW_LEAD 48 /* as LEAD, for a vocabulary whose candidates come from further away */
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

INLINE uint32_t if_formed(const Candidate *candidate, const int32_t *cell) {
    return candidate->cell & -((uint32_t)cell[candidate->back] - candidate->first < candidate->count);
}

/* `*cell` holds the number of the longest token that ends at a letter, and those before it the last of their prefix. */
INLINE int32_t last_token(const Candidates *all, const int32_t *cell) {
    for (const Candidate *four = all[*cell].longest_first;; four = all[four[3].cell >> LENGTH_BITS].longest_first) {
        /* Those that form are ancestors of the longest of them, which therefore has the highest number. */
        uint32_t longer = GREATER(if_formed(four, cell), if_formed(four + 1, cell));
        uint32_t shorter = GREATER(if_formed(four + 2, cell), if_formed(four + 3, cell));
        /* Keeps the compiler from chaining the comparisons, which the next letter waits for. */
        __asm__("" : "+r"(longer), "+r"(shorter));
        uint32_t last = GREATER(longer, shorter);
        if (__builtin_expect(last != NO_TOKEN, 1)) return (int32_t)last;
    }
}

/* `own` comes with the numbers of tokens in place of cells. */
static void set_token(Tables *tables, Candidate own, Result result) {
    uint32_t number = own.cell;
    own.first <<= LENGTH_BITS, own.count <<= LENGTH_BITS;
    own.cell = number << LENGTH_BITS | LESSER((uint32_t)result.length, LONG_TOKEN);
    tables->bpe_search->results[number] = result;
    for (int i = 0; i < 4; i++) tables->bpe_search->candidates[number].longest_first[i] = own;
}

static void number_tokens(Tables *tables, int32_t count, int32_t *numbers, int32_t *ends) {
    const BpeToken *tokens = tables->bpe.tokens;
    /* `ends` holds the size of each subtree until its token is numbered, and then the end of the part still free. */
    for (int32_t rank = count - 1; rank >= 0; rank--) {
        ends[rank]++;
        if (rank >= tables->letter_count) ends[tokens[rank].right] += ends[rank];
    }
    for (int32_t rank = 0, roots_end = FIRST_TOKEN + count; rank < count; rank++) {
        bool is_letter = rank < tables->letter_count;
        int32_t left = tokens[rank].left, right = tokens[rank].right, size = ends[rank];
        int32_t number = numbers[rank] = *(is_letter ? &roots_end : &ends[right]) -= size;
        ends[rank] = number + size;
        Candidate own = {0, 0, UINT32_MAX, number};
        if (!is_letter) own = (Candidate){-tokens[right].length, numbers[left], ends[left] - numbers[left], number};
        set_token(tables, own, (Result){tokens[rank].length, tables->bpe.token_ids[rank]});
    }
    set_token(tables, (Candidate){0, 0, UINT32_MAX, UNKNOWN_TOKEN}, (Result){1, -1});
}

/* Aho and Corasick's automaton. `queue` has room for every node. */
static void link_suffixes(Tables *tables, const int32_t *numbers, int32_t *queue) {
    const Node *trie = tables->bpe.rank_trie.nodes;
    Suffix *suffixes = tables->bpe_search->suffixes;
    suffixes[0].token = UNKNOWN_TOKEN;
    queue[0] = 0;
    for (size_t done = 0, queued = 1; done < queued; done++) {
        int32_t node = queue[done];
        Suffix *suffix = &suffixes[node];
        const Suffix fallback = suffixes[suffix->fallback];
        suffix->token = trie[node].value < 0 ? fallback.token : numbers[trie[node].value];
        if (trie[node].value >= 0 && fallback.token != UNKNOWN_TOKEN)
            memcpy(tables->bpe_search->candidates[suffix->token].longest_first + 1, &tables->bpe_search->candidates[fallback.token],
                   sizeof(Candidates) - sizeof(Candidate));
        for (int32_t letter = 0; letter < COMMON_LETTERS; letter++) {
            int32_t child = child_of(trie, node, letter);
            suffix->next[letter] = child < 0 ? fallback.next[letter] : child;
        }
        for (int32_t letter = trie[node].low; letter <= trie[node].high; letter++) {
            int32_t child = queue[queued++] = trie[node].base + letter;
            suffixes[child].fallback = node ? follow(trie, suffixes, suffix->fallback, letter) : 0;
            suffixes[child].depth = suffix->depth + 1;
        }
    }
}

static bool fill_windows(Tables *tables) {
    const Node *trie = tables->bpe.rank_trie.nodes;
    const Suffix *suffixes = tables->bpe_search->suffixes;
    const int32_t radix = tables->bpe.window_letters, size = radix * radix * radix * radix;
    int32_t *windows = tables->bpe_search->windows = malloc((size_t)size * sizeof(int32_t));
    for (int32_t code = 0; windows && code < size; code++) {
        int32_t suffix = 0, whole = 0;
        for (int32_t unit = size / radix; unit; unit /= radix) {
            suffix = follow(trie, suffixes, suffix, code / unit % radix);
            whole = whole < 0 ? -1 : child_of(trie, whole, code / unit % radix);
        }
        windows[code] = whole >= 0 && trie[whole].low <= trie[whole].high ? -whole : suffixes[suffix].token;
    }
    return windows;
}

bool prepare_bpe(Tables *tables) {
    size_t token_count = tables->bpe.tokens_count, node_count = tables->bpe.rank_trie.nodes_count;
    struct BpeSearch *search = tables->bpe_search = calloc(1, sizeof *search);
    if (!search) return false;
    for (int32_t letter = 0; letter < tables->letter_count; letter++)
        search->drops_letters |= tables->split.traits[letter] & DROPPED;
    search->suffixes = calloc(node_count, sizeof(Suffix));
    search->candidates = (search->candidate_pages = take_buffer((FIRST_TOKEN + token_count) * sizeof(Candidates))).memory;
    search->results = calloc(FIRST_TOKEN + token_count, sizeof(Result));
    int32_t *numbers = calloc(token_count + GREATER(token_count, node_count), sizeof(int32_t));
    bool ok = search->suffixes && search->candidates && search->results && numbers;
    if (ok) {
        number_tokens(tables, (int32_t)token_count, numbers, numbers + token_count);
        link_suffixes(tables, numbers, numbers + token_count);
    }
    free(numbers);
    return ok && (tables->bpe.window_letters ? fill_windows(tables) : prepare_bpe_automaton(tables));
}

void free_bpe(Tables *tables) {
    if (!tables->bpe_search) return;
    free(tables->bpe_search->suffixes);
    free(tables->bpe_automaton.steps);
    return_buffer(tables->bpe_search->candidate_pages);
    free(tables->bpe_search->results);
    free(tables->bpe_search->windows);
    free(tables->bpe_search);
}

/* The automaton's node after each letter. A step waits for the one before, so several stretches are walked at
 * once, each from the root. Then the true walk goes on into each stretch until the two meet. */
static int32_t find_nodes(const Tables *tables, int32_t node, const int32_t *letters, size_t size, int32_t *restrict nodes) {
    const Node *trie = tables->bpe.rank_trie.nodes;
    const Suffix *suffixes = tables->bpe_search->suffixes;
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

/* The longest token that ends at each letter, for an alphabet such as that of proteins. Its automaton is too large for
 * the caches, and every step would wait for memory. Here no load waits for another of the same round. */
static void find_longest_by_windows(const Tables *tables, const int32_t *letters, size_t size, int32_t *restrict tokens) {
    const Node *trie = tables->bpe.rank_trie.nodes;
    const Suffix *suffixes = tables->bpe_search->suffixes;
    const int32_t *windows = tables->bpe_search->windows, radix = tables->bpe.window_letters;
    for (int32_t at = 0, node = 0; at < WINDOW - 1; at++) tokens[at] = suffixes[node = follow(trie, suffixes, node, letters[at])].token;
    /* Of two walks that reach one letter, the one from further left comes later, and so has the last word. */
    for (size_t end = size, begin; end > WINDOW - 1; end = begin) {
        begin = end - LESSER(end - (WINDOW - 1), BLOCK);
        struct { int32_t at, node; } walks[BLOCK];
        size_t count = 0;
        for (size_t at = begin; at < end; at++)
            tokens[at] = windows[((letters[at - 3] * radix + letters[at - 2]) * radix + letters[at - 1]) * radix + letters[at]];
        for (size_t at = begin; at < end; at++) {
            walks[count].at = (int32_t)(at - begin), walks[count].node = -tokens[at];
            count += tokens[at] < 0;
        }
        while (count) {
            size_t kept = 0;
            for (size_t i = 0; i < count; i++) {
                size_t at = begin + (size_t)walks[i].at;
                const Node node = trie[walks[i].node];
                int32_t letter = at + 1 < size ? letters[at + 1] : -1;
                tokens[at] = suffixes[walks[i].node].token;
                walks[kept].at = walks[i].at + 1, walks[kept].node = node.base + letter;
                kept += (node.low <= letter) & (letter <= node.high);
            }
            count = kept;
        }
    }
}

/* `tokens` has room for one a letter. The answer, as indexes of `results`, fills it from the returned index on. */
static size_t merge_letters(const Tables *tables, const int32_t *letters, size_t size, int32_t *tokens) {
    const Candidates *candidates = tables->bpe_search->candidates;
    const Suffix *suffixes = tables->bpe_search->suffixes;
    /* Each place holds in turn a node, the longest token that ends there, and the cell of the prefix's last token. */
    if (tables->bpe_search->windows && size >= WINDOW && skip_below(letters, 0, size, tables->bpe.window_letters) == size) {
        find_longest_by_windows(tables, letters, size, tokens);
        for (size_t at = 0; at < size + WINDOW_LEAD; at++) {
            if (at < size) __builtin_prefetch(&candidates[tokens[at]]);
            if (at >= WINDOW_LEAD) tokens[at - WINDOW_LEAD] = last_token(candidates, tokens + at - WINDOW_LEAD);
        }
    } else for (size_t begin = 0, node = 0; begin < size; begin += BLOCK) {
        size_t end = LESSER(begin + BLOCK, size);
        node = (size_t)find_nodes(tables, (int32_t)node, letters + begin, end - begin, tokens + begin);
        for (size_t at = begin; at < end + LEAD; at++) {
            if (at < end) __builtin_prefetch(&candidates[tokens[at] = suffixes[tokens[at]].token]);
            if (at >= begin + LEAD) tokens[at - LEAD] = last_token(candidates, tokens + at - LEAD);
        }
    }
    const Result *results = tables->bpe_search->results;
    size_t first = size;
    for (size_t at = size; at;) {
        int32_t length = tokens[at - 1] & LONG_TOKEN, number = tokens[at - 1] >> LENGTH_BITS;
        __builtin_prefetch(&results[tokens[--first] = number]);
        if (__builtin_expect(length == LONG_TOKEN, 0)) length = results[number].length;
        at -= (size_t)length;
    }
    return first;
}

/* Closes the gaps that dropped letters leave. The compiler refuses this where frames share letters. */
static size_t remove_dropped(Joiner *joiner, size_t begin, size_t end) {
    size_t kept = begin;
    for (size_t at = begin; at < end; at++) {
        if (joiner->tables->split.traits[joiner->letters[at]] & DROPPED) continue;
        if (joiner->spans) joiner->spans[kept] = joiner->spans[at];
        joiner->letters[kept++] = joiner->letters[at];
    }
    return kept;
}

/* No token crosses an unknown letter, so the automaton can take the runs between them. Returns where it had to stop.
 * Inlined, it would slow down the short words of other vocabularies. */
__attribute__((noinline)) static size_t encode_common_runs(Joiner *joiner, size_t at, size_t end) {
    for (const size_t begin = at; at < end;) {
        const size_t stop = skip_below(joiner->letters, at, end, COMMON_LETTERS);
        if (stop < end && child_of(joiner->tables->bpe.rank_trie.nodes, 0, joiner->letters[stop]) >= 0) break;
        if (at < stop) encode_by_automaton(joiner, at, stop);
        if (stop < end) emit_unknown(joiner, stop, stop + 1, stop == at && at > begin);
        at = LESSER(stop + 1, end);
    }
    return at;
}

void encode_bpe(Joiner *joiner, size_t at, size_t end) {
    const Tables *tables = joiner->tables;
    const Result *results = tables->bpe_search->results;
    if (tables->bpe_search->drops_letters) end = remove_dropped(joiner, at, end);
    if (tables->bpe_automaton.steps && (at = encode_common_runs(joiner, at, end)) == end) return;
    /* The search works in the room for the ids. Each token is read before an id takes its place. */
    int32_t *tokens = joiner->ids.values + joiner->ids.count;
    size_t size = end - at, unknown_end = SIZE_MAX;
    size_t i = merge_letters(tables, joiner->letters + at, size, tokens);
    /* Most words have no unknown letter, and need no spans. */
    int32_t *out = tokens;
    for (; !joiner->spans && i < size && results[tokens[i]].id >= 0; i++) *out++ = results[tokens[i]].id;
    for (joiner->ids.count += (size_t)(out - tokens); i < size; i++) {
        Result result = results[tokens[i]];
        if (result.id >= 0) {
            emit(joiner, result.id, at, at + result.length);
        } else {
            emit_unknown(joiner, at, at + 1, at == unknown_end);
            unknown_end = at + 1;
        }
        at += result.length;
    }
}
