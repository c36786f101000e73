/* WordPiece and WordLevel: the longest pieces in turn, or one unknown token if they do not cover the word. */
#include "model.h"

void encode_word_piece(Joiner *joiner, size_t begin, size_t end) {
    const WordPieceTables *model = &joiner->tables->word_piece;
    size_t count = joiner->ids.count, at = begin;
    if (end - begin <= (size_t)model->longest_word)
        for (const Trie *trie = &model->first_pieces; at < end && trie->nodes; trie = &model->later_pieces) {
            Match match = longest_match(trie, joiner->letters + at, end - at);
            if (match.value < 0) break;
            emit(joiner, match.value, at, at + match.length);
            at += match.length;
        }
    if (at == end) return;
    joiner->ids.count = count;
    emit_unknown(joiner, begin, end, false);
}
