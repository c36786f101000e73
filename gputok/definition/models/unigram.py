"""Unigram: each token has a score, and a word becomes the tokens with the highest sum."""

from __future__ import annotations

from decimal import Decimal

from gputok.definition.fields import Node, field, unsupported
from gputok.definition.models.vocabulary import checked_vocab
from gputok.definition.types import Model

# Set in a model whose scores reached the reference as numbers, and not through its JSON reader.
EXACT_SCORES = "gputok.exact_scores"
_LARGEST_SCORE = 1e100


def parse_unigram(node: Node) -> Model:
    tokens, scores = [], []
    for entry in node["vocab"]:
        match entry:
            case [str(token), int(score) | float(score)] if type(score) is not bool:
                tokens.append(token)
                scores.append(score)
            case _:
                raise ValueError(f"an entry of Unigram must be a token and its score, not {entry!a:.80}")
    if not all(abs(score) <= _LARGEST_SCORE for score in scores):
        raise unsupported(f"a Unigram score that is no number, or beyond {_LARGEST_SCORE}")
    vocab = checked_vocab({token: id for id, token in enumerate(tokens)})
    if len(vocab) < len(tokens):
        twice = next(token for id, token in enumerate(tokens) if vocab[token] != id)
        raise unsupported(f"a Unigram model that lists {twice!a:.60} twice")
    unk_id = node.get("unk_id")
    if unk_id is not None and unk_id >= len(tokens):
        raise ValueError(f"the unk_id of Unigram must be below its {len(tokens)} tokens, not {unk_id}")
    return Model(
        "Unigram",
        vocab,
        unk_id,
        fails_on_unknown=unk_id is None,
        fuse_unk=True,
        byte_fallback=field(node, "byte_fallback", bool, False),
        scores=tuple(map(float if field(node, EXACT_SCORES, bool, False) else _as_serde_reads, scores)),
    )


def _as_serde_reads(score: float) -> float:
    """The reference's JSON reader rounds twice: the digits as an integer, and then their quotient.

    That changes the last bit of about one score in eight, and the last bit decides between A+AA and AA+A.
    """
    number = Decimal(repr(score))
    exponent = int(number.as_tuple().exponent)
    digits = float(number.scaleb(-exponent))
    return digits * float(10**exponent) if exponent >= 0 else digits / float(10 ** min(-exponent, 308))
