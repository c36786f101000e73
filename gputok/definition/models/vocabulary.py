"""What every model has: tokens with their ids, and an unknown token."""

from __future__ import annotations

from typing import Literal

from gputok.definition.fields import (
    LARGEST_ID,
    LONGEST_TOKEN,
    Node,
    checked_id,
    checked_token,
    field,
    require_text,
    unsupported,
)
from gputok.definition.types import Model

# In all tokens together. Loading takes time and memory in proportion.
_MOST_CHARACTERS = 2**25


def checked_vocab(vocab: dict[str, int]) -> dict[str, int]:
    for token, number in vocab.items():
        if type(number) is not int or not 0 <= number <= LARGEST_ID or len(token) > LONGEST_TOKEN:
            checked_id(number, f"the id of {checked_token(token)!a:.60}")
    if sum(map(len, vocab)) > _MOST_CHARACTERS:
        raise unsupported(f"a vocabulary of over {_MOST_CHARACTERS:,} characters in all")
    require_text("".join(vocab), "the vocabulary")
    return vocab


def model_of(node: Node, kind: Literal["BPE", "WordPiece", "WordLevel", "Greedy"]) -> Model:
    """As in `tokenizers`, an unknown token that is not in the vocabulary fails only a text that needs it."""
    vocab = checked_vocab(dict(field(node, "vocab", dict)))
    if kind == "BPE" and node.get("unk_token") is None:
        return Model(kind, vocab, None)
    unk_id = vocab.get(field(node, "unk_token", str))
    return Model(kind, vocab, unk_id, fails_on_unknown=unk_id is None)
