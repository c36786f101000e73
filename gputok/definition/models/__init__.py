"""The "model" of a tokenizer file. Each model has a module here."""

from __future__ import annotations

from gputok.definition.fields import Node, unsupported
from gputok.definition.models.bpe import parse_bpe
from gputok.definition.models.greedy import parse_greedy
from gputok.definition.models.unigram import parse_unigram
from gputok.definition.models.word_piece import parse_word_level, parse_word_piece
from gputok.definition.schema import recognised
from gputok.definition.types import Model

_PARSERS = {
    "BPE": parse_bpe,
    "WordPiece": parse_word_piece,
    "WordLevel": parse_word_level,
    "Unigram": parse_unigram,
    "gputok.Greedy": parse_greedy,
}


def parse_model(node: Node) -> Model:
    node = recognised(node, "model")
    if node["type"] not in _PARSERS:
        raise unsupported(f"the model {node['type']!a:.60}")
    return _PARSERS[node["type"]](node)
