/* The model stage: from the letters of one word to its ids. Each model_*.c is one model, and this is what they share. */
#ifndef GPUTOK_MODEL_H
#define GPUTOK_MODEL_H

#include <string.h>

#include "stages.h"

/* One text on its way through split and the model. A word is a range of positions in `letters`. */
typedef struct {
    const Tables *tables;
    int32_t *letters;
    Span *spans; /* parallel to `letters`, or NULL */
    Stream ids;
    int32_t raised;
} Joiner;

/* Each appends the ids of the word from `begin` up to `end`. */
void encode_greedy(Joiner *joiner, size_t begin, size_t end);
void encode_word_piece(Joiner *joiner, size_t begin, size_t end);
void encode_bpe(Joiner *joiner, size_t begin, size_t end);
void encode_unigram(Joiner *joiner, size_t begin, size_t end);

/* patterns.c sets this in a symbol, which makes it larger than any letter, and split.c takes it out again. */
#define WORD_START (1 << 24)
/* Runs the passes and the prefix, and may move `symbols` to the upper half of the room for their ids. The lower
 * half is scratch. Returns LOST if a letter other than whitespace was removed. */
int32_t apply_patterns(const Tables *tables, Stream *symbols, const Stream *room);

/* False if memory ran out; `free_bpe` is due either way. */
bool prepare_bpe(Tables *tables);
void free_bpe(Tables *tables);

/* bpe_automaton.c, for words of the letters below COMMON_LETTERS. `prepare_bpe_automaton` is part of `prepare_bpe`. */
#define COMMON_LETTERS 4
bool prepare_bpe_automaton(Tables *tables);
void encode_by_automaton(Joiner *joiner, size_t begin, size_t end);
/* For a text of `merged_set`. `cells` and `out` have room for `size`. Returns how many ids. */
__attribute__((nonnull))
size_t encode_bytes_by_automaton(const Tables *tables, const uint8_t *bytes, size_t size, uint32_t *cells, int32_t *out);

/* The first position from `at` whose symbol is `bound` or more. */
static inline size_t skip_below(const int32_t *symbols, size_t at, size_t end, int32_t bound) {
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

INLINE void emit(Joiner *joiner, int32_t id, size_t begin, size_t end) {
    if (joiner->spans)
        joiner->ids.spans[joiner->ids.count] = (Span){joiner->spans[begin].begin, joiner->spans[end - 1].end};
    joiner->ids.values[joiner->ids.count++] = id;
}

INLINE void emit_unknown(Joiner *joiner, size_t begin, size_t end, bool follows_unknown) {
    const ModelTables *model = &joiner->tables->model;
    if (model->unk_id < 0) return;
    joiner->raised |= UNKNOWN;
    if (!follows_unknown || !model->fuse_unk) emit(joiner, model->unk_id, begin, end);
    else if (joiner->spans) joiner->ids.spans[joiner->ids.count - 1].end = joiner->spans[end - 1].end;
}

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

/* The longest token that the letters begin with; its value is -1 if there is none. */
INLINE Match longest_match(const Trie *trie, const int32_t *letters, size_t size) {
    Match best = {-1, 0};
    int32_t node = 0, depth = 0;
    uint32_t code;
    if (size >= (size_t)trie->jump_depth && jump_code(letters, trie->jump_depth, trie->jump_bits, &code)) {
        int64_t jump = trie->jumps[code];
        best = (Match){(int32_t)((uint32_t)jump >> 8) - 1, (int32_t)(jump & 255)};
        node = (int32_t)(jump >> 32);
        if (!node) return best;
        depth = trie->jump_depth;
    }
    while ((size_t)depth < size && (node = child_of(trie->nodes, node, letters[depth])) >= 0) {
        depth++;
        if (trie->nodes[node].value >= 0) best = (Match){trie->nodes[node].value, depth};
    }
    return best;
}

/* With the depth a constant and no position waiting for a load, this runs at several times the general speed. */
INLINE size_t emit_kmers_of_depth(Joiner *joiner, const int64_t *jumps, size_t at, size_t end, size_t stride, int depth,
                                  int bits) {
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

/* Emits as many k-mers as the trie's jump table settles alone, each `stride` letters after the last. Returns where
 * the next would start. */
INLINE size_t emit_kmers(Joiner *joiner, const Trie *trie, size_t at, size_t end, size_t stride) {
    int depth = trie->jump_depth, bits = trie->jump_bits;
    if (joiner->spans) return at;
    if (bits == 2 && depth == 6) return emit_kmers_of_depth(joiner, trie->jumps, at, end, stride, 6, 2);
    if (depth == 3) return emit_kmers_of_depth(joiner, trie->jumps, at, end, stride, 3, bits);
    return emit_kmers_of_depth(joiner, trie->jumps, at, end, stride, depth, bits);
}

/* A greedy match that the jump table settles does not depend on where its word ends. */
INLINE bool words_lead_with_kmers(const Tables *tables) {
    const Trie *trie = &tables->greedy.id_trie;
    return trie->nodes && !tables->model.whole_words.nodes && tables->split.plain_letters >> trie->jump_bits;
}

INLINE bool jumps_settle_frames(const Tables *tables) {
    const Trie *trie = &tables->word_piece.first_pieces;
    return trie->nodes && trie->jump_depth == tables->split.frame_size && tables->split.plain_letters >> trie->jump_bits &&
           tables->split.frame_size <= tables->word_piece.longest_word;
}

INLINE void encode_word(Joiner *joiner, size_t begin, size_t end) {
    const ModelTables *model = &joiner->tables->model;
    if (model->whole_words.nodes) {
        Match whole = longest_match(&model->whole_words, joiner->letters + begin, end - begin);
        if ((size_t)whole.length == end - begin) {
            emit(joiner, whole.value, begin, end);
            return;
        }
    }
    switch (model->kind) {
    case GREEDY: encode_greedy(joiner, begin, end); break;
    case WORD_PIECE: encode_word_piece(joiner, begin, end); break;
    case BPE: encode_bpe(joiner, begin, end); break;
    case UNIGRAM: encode_unigram(joiner, begin, end); break;
    }
}

#endif
