"""What every model has: tokens with their ids, and an unknown token."""

from __future__ import annotations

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


def vocab_of(node: Node) -> dict[str, int]:
    return checked_vocab(dict(field(node, "vocab", dict)))


def unk_id_of(node: Node, vocab: dict[str, int], kind: str) -> int:
    token = field(node, "unk_token", str)
    if token not in vocab:
        raise unsupported(f"a {kind} model whose unknown token {token!a:.60} is not in its vocabulary")
    return vocab[token]
