/* Unigram: the tokens with the highest sum of scores. The sums are made in the reference's order, since their
 * rounding decides ties. */
#include "model.h"

/* No token is longer, so only this many sums are open at a time. */
#define LONGEST_TOKEN 4096

/* Viterbi's search. `tokens` has room for one a letter. The answer fills it from the returned index on, with
 * the last index of `scores` for an unknown letter. */
static size_t best_tokens(const UnigramTables *model, const int32_t *letters, size_t size, int32_t *tokens) {
    const Node *trie = model->id_trie.nodes;
    const int32_t unknown = (int32_t)model->scores_count - 1;
    /* For each letter, the last token of the best way up to it, or -1, and that way's sum. */
    double sums[LONGEST_TOKEN];
    memset(tokens, -1, size * sizeof *tokens);
    for (size_t begin = 0; begin < size; begin++) {
        const double before = begin ? sums[(begin - 1) % LONGEST_TOKEN] : 0.0;
        int32_t node = 0;
        for (size_t last = begin; last < size && node >= 0; last++) {
            node = child_of(trie, node, letters[last]);
            int32_t token = node < 0 ? -1 : trie[node].value;
            if (token < 0 && last > begin) continue;
            token = token < 0 ? unknown : token;
            double sum = model->scores[token] + before;
            if (tokens[last] < 0 || sum > sums[last % LONGEST_TOKEN]) sums[last % LONGEST_TOKEN] = sum, tokens[last] = token;
        }
    }
    size_t first = size;
    for (size_t at = size; at; at -= (size_t)model->token_lengths[tokens[first]]) tokens[--first] = tokens[at - 1];
    return first;
}

/* The reference looks a fused run up once more, and the run may spell a token. */
static void emit_run(Joiner *joiner, size_t begin, size_t end) {
    if (begin == end) return;
    Match whole = longest_match(&joiner->tables->unigram.id_trie, joiner->letters + begin, end - begin);
    if ((size_t)whole.length == end - begin) emit(joiner, whole.value, begin, end);
    else emit_unknown(joiner, begin, end, false);
}

void encode_unigram(Joiner *joiner, size_t at, size_t end) {
    const UnigramTables *model = &joiner->tables->unigram;
    const int32_t unknown = (int32_t)model->scores_count - 1, unk_id = joiner->tables->model.unk_id;
    /* The search works in the room for the ids. Each token is read before an id takes its place. */
    int32_t *tokens = joiner->ids.values + joiner->ids.count;
    if (model->searches) tokens += best_tokens(model, joiner->letters + at, end - at, tokens);
    size_t run = at;
    while (at < end) {
        int32_t token = model->searches ? *tokens++ : longest_match(&model->id_trie, joiner->letters + at, end - at).value;
        token = token < 0 ? unknown : token;
        size_t next = at + (size_t)model->token_lengths[token];
        if (token != unknown && token != unk_id) {
            emit_run(joiner, run, at);
            emit(joiner, token, at, next);
            run = next;
        }
        at = next;
    }
    emit_run(joiner, run, end);
}
