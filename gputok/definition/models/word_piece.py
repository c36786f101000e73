"""WordPiece, and WordLevel, in which a word is always one piece."""

from __future__ import annotations

from dataclasses import replace

from gputok.definition.fields import Node, field
from gputok.definition.models.vocabulary import model_of
from gputok.definition.types import Model


def parse_word_level(node: Node) -> Model:
    return model_of(node, "WordLevel")


def parse_word_piece(node: Node) -> Model:
    return replace(
        model_of(node, "WordPiece"),
        continuation_prefix=field(node, "continuing_subword_prefix", str),
        longest_word=min(node["max_input_chars_per_word"], 2**31 - 1),
    )
