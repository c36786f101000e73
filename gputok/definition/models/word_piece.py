"""WordPiece, and WordLevel, in which a word is always one piece."""

from __future__ import annotations

from gputok.definition.fields import Node, field
from gputok.definition.models.vocabulary import unk_id_of, vocab_of
from gputok.definition.types import Model


def parse_word_level(node: Node) -> Model:
    vocab = vocab_of(node)
    return Model("WordLevel", vocab, unk_id_of(node, vocab, "WordLevel"))


def parse_word_piece(node: Node) -> Model:
    vocab = vocab_of(node)
    return Model(
        "WordPiece",
        vocab,
        unk_id_of(node, vocab, "WordPiece"),
        continuation_prefix=field(node, "continuing_subword_prefix", str),
        longest_word=min(node["max_input_chars_per_word"], 2**31 - 1),
    )
