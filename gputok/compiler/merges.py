"""BPE merges, prepared for kernels that never run the merge loop.

A sequence of tokens is the BPE encoding of its text exactly when each token encodes to itself and no merge
would fire across the border of any two neighbours. The kernels search for that sequence. Their test of a
border undoes the two tokens' merges from last to first, which is right only if every merge ranks after
those that build its parts; `rank_pieces` checks that.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputok.definition.fields import unsupported
from gputok.definition.types import Model
from gputok.kernels.tables import PAIR_MULTIPLIERS, PIECE_BITS, Int32s, Int64s

_MOST_EVICTIONS = 200
_MOST_PAIR_BITS = 25


class Pieces(NamedTuple):
    numbers: dict[str, int]  # of each token that some text can reach
    table: Int32s
    ids: Int32s
    pairs: Int64s
    pair_bits: int


def rank_pieces(model: Model, letters: dict[str, int], letter_count: int) -> Pieces:
    if len(set(model.vocab.values())) < len(model.vocab):
        raise unsupported("BPE merges over a vocabulary in which two tokens share an id")
    numbers = {letter: number for letter, number in letters.items() if letter in model.vocab}
    parts = [(number, number) for number in range(letter_count)]
    merged: dict[tuple[int, int], int] = {}
    skipped = []
    # A repeated merge takes its last rank.
    for left, right in reversed(dict.fromkeys(reversed(model.merges))):
        if model.unk_id in (model.vocab[left], model.vocab[right]):
            raise unsupported(f"the BPE merge of the unknown token in {left!a:.40} + {right!a:.40}")
        if left not in numbers or right not in numbers:
            skipped.append((left, right))
        elif left + right not in numbers and _meet(
            numbers[left], numbers[right], parts, merged, letter_count
        ):
            pair = (numbers[left], numbers[right])
            numbers[left + right] = merged[pair] = len(parts)
            parts.append(pair)
    for left, right in skipped:
        if left in numbers and right in numbers:
            raise unsupported(
                f"BPE merges in which {left!a:.40} + {right!a:.40} ranks before a merge that builds its parts"
            )
    if len(parts) >= 1 << PIECE_BITS:
        raise unsupported(f"BPE with more than {1 << PIECE_BITS:,} merges")
    table = np.zeros((len(parts), 4), np.int32)
    table[:, :2] = (1, -1)
    table[:, 2:] = parts
    rows = list(numbers.values())
    table[rows, 0] = [len(token) for token in numbers]
    table[rows, 1] = [_longest_prefix(token, numbers) for token in numbers]
    ids = np.zeros(len(parts), np.int32)
    ids[rows] = [model.vocab[token] for token in numbers]
    return Pieces(numbers, table, ids, *_pair_table(merged))


def _meet(
    left: int, right: int, parts: list[tuple[int, int]], merged: dict[tuple[int, int], int], letter_count: int
) -> bool:
    """Whether both pieces form whole, with no earlier merge across their border."""
    while left >= letter_count or right >= letter_count:
        # Of two merges of equal rank, the one further left fires first.
        if left > right:
            limit, left = left, parts[left][1]
        else:
            limit, right = right + 1, parts[right][0]
        if merged.get((left, right), limit) < limit:
            return False
    return True


def _longest_prefix(token: str, numbers: dict[str, int]) -> int:
    return next((numbers[token[:end]] for end in range(len(token) - 1, 0, -1) if token[:end] in numbers), -1)


def _pair_table(merged: dict[tuple[int, int], int]) -> tuple[Int64s, int]:
    entries = [(left << PIECE_BITS | right) << PIECE_BITS | piece for (left, right), piece in merged.items()]
    for bits in range(max(4, (2 * len(entries)).bit_length()), _MOST_PAIR_BITS + 1):
        slots = [-1] * (1 << bits)
        if all(_insert(entry, slots, bits) for entry in entries):
            return np.array(slots, np.int64), bits
    raise unsupported("BPE merges that do not fit a hash table")


def _insert(entry: int, slots: list[int], bits: int) -> bool:
    slot = -1
    for _ in range(_MOST_EVICTIONS):
        first, second = (
            ((entry >> PIECE_BITS) * factor) % 2**64 >> (64 - bits) for factor in PAIR_MULTIPLIERS
        )
        slot = second if first == slot else first
        slots[slot], entry = entry, slots[slot]
        if entry < 0:
            return True
    return False
