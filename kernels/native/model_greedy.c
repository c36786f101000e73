/* The greedy model: the longest token at each position. */
#include "model.h"

void encode_greedy(Joiner *joiner, size_t at, size_t end) {
    const Trie *trie = &joiner->tables->greedy.id_trie;
    size_t unknown_end = SIZE_MAX;
    while ((at = emit_kmers(joiner, trie, at, end, (size_t)trie->jump_depth)) < end) {
        Match match = longest_match(trie, joiner->letters + at, end - at);
        if (match.value >= 0) {
            emit(joiner, match.value, at, at + match.length);
            at += match.length;
        } else {
            emit_unknown(joiner, at, at + 1, at == unknown_end);
            unknown_end = ++at;
        }
    }
}
