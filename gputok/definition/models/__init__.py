"""The "model" of a tokenizer file. Each model has a module here."""

from __future__ import annotations

from gputok.definition.fields import Node, field, unsupported
from gputok.definition.models.bpe import parse_bpe
from gputok.definition.models.greedy import parse_greedy
from gputok.definition.models.word_piece import parse_word_level, parse_word_piece
from gputok.definition.types import Model

_PARSERS = {
    "BPE": parse_bpe,
    "WordPiece": parse_word_piece,
    "WordLevel": parse_word_level,
    "gputok.Greedy": parse_greedy,
}


def parse_model(node: Node) -> Model:
    kind = model_type(node)
    if kind not in _PARSERS:
        raise unsupported(f"the model {kind!a:.60}")
    return _PARSERS[kind](node)


def model_type(node: Node) -> str:
    """Old files have no "type", and `tokenizers` then goes by the fields."""
    if "type" in node:
        return field(node, "type", str)
    if "merges" in node:
        return "BPE"
    if "max_input_chars_per_word" in node:
        return "WordPiece"
    return "Unigram" if isinstance(node.get("vocab"), list) else "WordLevel"
