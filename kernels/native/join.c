/* join: symbols to ids. Gaps are cut into frames, frames into words, and words into tokens. */
#include <string.h>

#include "stages.h"

/* The index in `jumps` of the first `depth` letters; false if one of them has more than `bits` bits. */
INLINE bool jump_code(const int32_t *letters, int depth, int bits, uint32_t *code) {
    /* Two letters to a load: the even ones gather in the low half, and the odd ones in the high. */
    uint64_t halves = depth % 2 ? (uint32_t)letters[depth - 1] : 0, all = halves;
    for (int i = depth / 2 - 1; i >= 0; i--) {
        uint64_t two;
        memcpy(&two, letters + 2 * i, sizeof two);
        two = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? two : two << 32 | two >> 32;
        halves = (halves << 2 * bits) + two;
        all |= two;
    }
    *code = (uint32_t)(halves + (halves >> (32 - bits)));
    return !(all & ~(((1u << bits) - 1) * UINT64_C(0x100000001)));
}

/* The longest token under `root` that the letters begin with; its value is -1 if there is none. */
INLINE Match longest_match(const Tables *tables, int32_t root, const int32_t *letters, size_t size) {
    Match best = {-1, 0};
    int32_t node = root, depth = 0;
    if (root == 0 && size >= (size_t)tables->model.jump_depth) {
        uint32_t code;
        if (jump_code(letters, tables->model.jump_depth, tables->model.jump_bits, &code)) {
            int64_t jump = tables->model.jumps[code];
            best = (Match){(int32_t)((uint32_t)jump >> 8) - 1, (int32_t)(jump & 255)};
            node = (int32_t)(jump >> 32);
            if (!node) return best;
            depth = tables->model.jump_depth;
        }
    }
    while ((size_t)depth < size && (node = child_of(tables->model.trie, node, letters[depth])) >= 0) {
        depth++;
        if (tables->model.trie[node].value >= 0) best = (Match){tables->model.trie[node].value, depth};
    }
    return best;
}

typedef struct {
    const Tables *tables;
    int32_t *letters;
    Span *spans;
    Stream ids;
    int32_t raised;
} Joiner;

INLINE void emit(Joiner *joiner, int32_t id, size_t begin, size_t end) {
    if (joiner->spans)
        joiner->ids.spans[joiner->ids.count] = (Span){joiner->spans[begin].begin, joiner->spans[end - 1].end};
    joiner->ids.values[joiner->ids.count++] = id;
}

static void emit_unknown(Joiner *joiner, size_t begin, size_t end, bool follows_unknown) {
    if (joiner->tables->model.unk_id < 0) return;
    joiner->raised = UNKNOWN;
    if (!follows_unknown || !joiner->tables->model.fuse_unk) emit(joiner, joiner->tables->model.unk_id, begin, end);
    else if (joiner->spans) joiner->ids.spans[joiner->ids.count - 1].end = joiner->spans[end - 1].end;
}

/* Ids for as many k-mers as the jump table settles alone, each `stride` letters after the last. With the
 * depth a constant and no position waiting for a load, this runs at several times the general speed. */
INLINE size_t emit_kmers_of_depth(Joiner *joiner, size_t at, size_t end, size_t stride, int depth, int bits) {
    const int64_t *jumps = joiner->tables->model.jumps;
    const int32_t *letters = joiner->letters;
    int32_t *out = joiner->ids.values + joiner->ids.count;
    for (; at + depth <= end; at += stride) {
        uint32_t code;
        if (!jump_code(letters + at, depth, bits, &code)) break;
        int64_t jump = jumps[code];
        if ((jump & ~(int64_t)0xFFFFFF00) != depth) break;
        *out++ = (int32_t)(jump >> 8) - 1;
    }
    joiner->ids.count = (size_t)(out - joiner->ids.values);
    return at;
}

INLINE size_t emit_kmers(Joiner *joiner, size_t at, size_t end, size_t stride) {
    int depth = joiner->tables->model.jump_depth, bits = joiner->tables->model.jump_bits;
    if (joiner->spans) return at;
    if (bits == 2 && depth == 6) return emit_kmers_of_depth(joiner, at, end, stride, 6, 2);
    if (depth == 3) return emit_kmers_of_depth(joiner, at, end, stride, 3, bits);
    return emit_kmers_of_depth(joiner, at, end, stride, depth, bits);
}

static void join_greedily(Joiner *joiner, size_t at, size_t end) {
    size_t unknown_end = SIZE_MAX;
    while ((at = emit_kmers(joiner, at, end, (size_t)joiner->tables->model.jump_depth)) < end) {
        Match match = longest_match(joiner->tables, 0, joiner->letters + at, end - at);
        if (match.value >= 0) {
            emit(joiner, match.value, at, at + match.length);
            at += match.length;
        } else {
            emit_unknown(joiner, at, at + 1, at == unknown_end);
            unknown_end = ++at;
        }
    }
}

static void join_word_pieces(Joiner *joiner, size_t begin, size_t end) {
    const Tables *tables = joiner->tables;
    size_t count = joiner->ids.count, at = begin;
    int32_t root = end - begin > (size_t)tables->model.longest_word ? -1 : 0;
    for (; at < end && root >= 0; root = tables->model.second_root) {
        Match match = longest_match(tables, root, joiner->letters + at, end - at);
        if (match.value < 0) break;
        emit(joiner, match.value, at, at + match.length);
        at += match.length;
    }
    if (at == end) return;
    joiner->ids.count = count;
    emit_unknown(joiner, begin, end, false);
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

static void join_by_merges(Joiner *joiner, size_t at, size_t end) {
    const Tables *tables = joiner->tables;
    if (tables->model.unk_id < 0) end = remove_dropped(joiner, at, end);
    /* Each piece is read before an id takes its place. */
    int32_t *pieces = joiner->ids.values + joiner->ids.count;
    size_t size = end - at, unknown_end = SIZE_MAX;
    for (size_t i = merge_letters(tables, joiner->letters + at, size, pieces); i < size; i++) {
        Result result = tables->results[pieces[i]];
        if (result.id >= 0) {
            emit(joiner, result.id, at, at + result.length);
        } else {
            emit_unknown(joiner, at, at + 1, at == unknown_end);
            unknown_end = at + 1;
        }
        at += result.length;
    }
}

static void join_word(Joiner *joiner, size_t begin, size_t end) {
    const Tables *tables = joiner->tables;
    if (tables->model.kind == WORD_PIECE) {
        join_word_pieces(joiner, begin, end);
        return;
    }
    if (tables->model.second_root >= 0) {
        Match whole = longest_match(tables, tables->model.second_root, joiner->letters + begin, end - begin);
        if ((size_t)whole.length == end - begin) {
            emit(joiner, whole.value, begin, end);
            return;
        }
    }
    (tables->model.kind == GREEDY ? join_greedily : join_by_merges)(joiner, begin, end);
}

/* The first position from `at` whose symbol is `bound` or more. */
static size_t skip_below(const int32_t *symbols, size_t at, size_t end, int32_t bound) {
    enum { BLOCK = 32 };
    for (; at + BLOCK <= end; at += BLOCK) {
        /* Written without a branch, so that the compiler makes vector code of it. */
        int32_t signs = 0;
        for (int i = 0; i < BLOCK; i++) signs |= bound - 1 - symbols[at + i];
        if (signs < 0) break;
    }
    while (at < end && symbols[at] < bound) at++;
    return at;
}

static void join_words(Joiner *joiner, size_t at, size_t end) {
    const Tables *tables = joiner->tables;
    const int32_t *symbols = joiner->letters;
    /* A greedy match that the jump table settles does not depend on where its word ends. */
    bool leads_with_kmers = tables->model.kind == GREEDY && tables->model.second_root < 0 && tables->split.plain_letters >> tables->model.jump_bits;
    while ((at = leads_with_kmers ? emit_kmers(joiner, at, end, (size_t)tables->model.jump_depth) : at) < end) {
        size_t begin = at++;
        if (symbols[begin] >= tables->letter_count) {
            emit(joiner, symbols[begin] - tables->letter_count, begin, at);
            continue;
        }
        if (tables->split.traits[symbols[begin]] & SEPARATOR) continue;
        for (; at < end; at++) {
            if (symbols[at - 1] < tables->split.plain_letters && symbols[at] < tables->split.plain_letters)
                at = skip_below(symbols, at, end, tables->split.plain_letters) - 1;
            int32_t left = tables->split.traits[symbols[at - 1]];
            int32_t right = tables->split.traits[LESSER(symbols[at], tables->letter_count)];
            if (left & BREAK_AFTER || right & BREAK_BEFORE || (left ^ right) >> GROUP_SHIFT) break;
        }
        join_word(joiner, begin, at);
    }
}

static void join_frames(Joiner *joiner, size_t begin, size_t end) {
    const Tables *tables = joiner->tables;
    size_t size = (size_t)tables->split.frame_size, stride = (size_t)tables->split.frame_stride, at = begin;
    bool jumps_settle_frames = tables->model.kind == WORD_PIECE && tables->model.jump_depth == tables->split.frame_size &&
                               tables->split.plain_letters >> tables->model.jump_bits && size <= (size_t)tables->model.longest_word;
    for (;; at += stride) {
        if (jumps_settle_frames) at = emit_kmers(joiner, at, end, stride);
        if (at + size > end) break;
        join_words(joiner, at, at + size);
    }
    size_t covered = at == begin ? begin : at - stride + size;
    if (tables->split.frame_tail == TAIL_NONE && covered < end) joiner->raised |= LOST;
    if (tables->split.frame_tail == TAIL_WORD) join_words(joiner, covered, end);
    if (tables->split.frame_tail == TAIL_LETTERS)
        for (; covered < end; covered++) join_words(joiner, covered, covered + 1);
}

int32_t join(const Tables *tables, Stream *symbols, Stream *ids) {
    Joiner joiner = {tables, symbols->values, symbols->spans, {ids->values, ids->spans, 0}, 0};
    if (!tables->split.frame_size) join_words(&joiner, 0, symbols->count);
    else for (size_t at = 0; at < symbols->count; at++) {
        size_t begin = at;
        at = skip_below(symbols->values, at, symbols->count, tables->letter_count);
        join_frames(&joiner, begin, at);
        if (at < symbols->count) join_words(&joiner, at, at + 1);
    }
    ids->count = joiner.ids.count;
    return joiner.raised;
}
