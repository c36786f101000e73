"""BPE merges, prepared for kernels that never run the merge loop.

A sequence of tokens is the BPE encoding of its text exactly when each token encodes to itself and no merge
would fire across the border of any two neighbours. The kernels search for that sequence. Their test of a
border undoes the two tokens' merges from last to first, which is right only if every merge ranks after
those that build its parts; `_rank_tokens` checks that.
"""

from __future__ import annotations

import numpy as np

from gputok.compiler.letters import Letters
from gputok.compiler.models.base import ModelCompiler, letter_trie
from gputok.definition.fields import unsupported
from gputok.definition.types import Model
from gputok.kernels.tables import PAIR_MULTIPLIERS, RANK_BITS, BpeTables, Int32s, Int64s

Pair = tuple[int, int]
_MOST_EVICTIONS = 200
_MOST_PAIR_BITS = 25
# With fewer letters, the CPU's automaton is the quicker. With more, the table of windows outgrows the caches.
_WINDOW_LETTERS = range(7, 25)
# In a repeat, windows take time in proportion to the longest token.
_LONGEST_FOR_WINDOWS = 256


class BpeCompiler(ModelCompiler):
    closes_gaps = True

    def __init__(self, model: Model) -> None:
        made = {left + right for left, right in model.merges}
        tokens = {token: id for token, id in model.vocab.items() if len(token) == 1 or token in made}
        words = {token: id for token, id in model.vocab.items() if len(token) > 1 and model.ignore_merges}
        super().__init__(tokens, model.unk_id, model.fuse_unk, words)
        self._model = model

    def tables(self, letters: Letters) -> BpeTables:
        ranks, parts, merged = _rank_tokens(self._model, letters.numbers, letters.count)
        ids = np.zeros(len(parts), np.int32)
        ids[list(ranks.values())] = [self._model.vocab[token] for token in ranks]
        pairs, pair_bits = _pair_table(merged)
        return BpeTables(
            **self.common_fields(letters),
            rank_trie=letter_trie(ranks, letters),
            tokens=_token_table(ranks, parts),
            token_ids=ids,
            pairs=pairs,
            pair_bits=pair_bits,
            window_letters=_window_letters(letters, max(map(len, ranks), default=1)),
        )


def _window_letters(letters: Letters, longest_token: int) -> int:
    """Those that make up nearly all of the vocabulary, such as the 20 amino acids."""
    counts = [count for _, count in letters.frequencies]
    common = sum(40 * count >= counts[0] for count in counts)
    return common if common in _WINDOW_LETTERS and longest_token <= _LONGEST_FOR_WINDOWS else 0


def _rank_tokens(
    model: Model, letters: dict[str, int], letter_count: int
) -> tuple[dict[str, int], list[Pair], dict[Pair, int]]:
    """The rank of each token that some text can reach, each rank's two parts, and each pair's rank."""
    if len(set(model.vocab.values())) < len(model.vocab):
        raise unsupported("BPE merges over a vocabulary in which two tokens share an id")
    ranks = {letter: number for letter, number in letters.items() if letter in model.vocab}
    parts = [(number, number) for number in range(letter_count)]
    merged: dict[Pair, int] = {}
    skipped = []
    # A repeated merge takes its last rank.
    for left, right in reversed(dict.fromkeys(reversed(model.merges))):
        if model.unk_id in (model.vocab[left], model.vocab[right]):
            raise unsupported(f"the BPE merge of the unknown token in {left!a:.40} + {right!a:.40}")
        if left not in ranks or right not in ranks:
            skipped.append((left, right))
        elif left + right not in ranks and _meet(ranks[left], ranks[right], parts, merged, letter_count):
            pair = (ranks[left], ranks[right])
            ranks[left + right] = merged[pair] = len(parts)
            parts.append(pair)
    for left, right in skipped:
        if left in ranks and right in ranks:
            raise unsupported(
                f"BPE merges in which {left!a:.40} + {right!a:.40} ranks before a merge that builds its parts"
            )
    if len(parts) >= 1 << RANK_BITS:
        raise unsupported(f"BPE with more than {1 << RANK_BITS:,} merges")
    return ranks, parts, merged


def _token_table(ranks: dict[str, int], parts: list[Pair]) -> Int32s:
    table = np.zeros((len(parts), 4), np.int32)
    table[:, :2] = (1, -1)
    table[:, 2:] = parts
    rows = list(ranks.values())
    table[rows, 0] = [len(token) for token in ranks]
    table[rows, 1] = [_longest_prefix(token, ranks) for token in ranks]
    return table


def _meet(left: int, right: int, parts: list[Pair], merged: dict[Pair, int], letter_count: int) -> bool:
    """Whether both tokens form whole, with no earlier merge across their border."""
    while left >= letter_count or right >= letter_count:
        # Of two merges of equal rank, the one further left fires first.
        if left > right:
            limit, left = left, parts[left][1]
        else:
            limit, right = right + 1, parts[right][0]
        if merged.get((left, right), limit) < limit:
            return False
    return True


def _longest_prefix(token: str, ranks: dict[str, int]) -> int:
    return next((ranks[token[:end]] for end in range(len(token) - 1, 0, -1) if token[:end] in ranks), -1)


def _pair_table(merged: dict[Pair, int]) -> tuple[Int64s, int]:
    entries = [(left << RANK_BITS | right) << RANK_BITS | rank for (left, right), rank in merged.items()]
    for bits in range(max(4, (2 * len(entries)).bit_length()), _MOST_PAIR_BITS + 1):
        slots = [-1] * (1 << bits)
        if all(_insert(entry, slots, bits) for entry in entries):
            return np.array(slots, np.int64), bits
    raise unsupported("BPE merges that do not fit a hash table")


def _insert(entry: int, slots: list[int], bits: int) -> bool:
    slot = -1
    for _ in range(_MOST_EVICTIONS):
        first, second = (
            ((entry >> RANK_BITS) * factor) % 2**64 >> (64 - bits) for factor in PAIR_MULTIPLIERS
        )
        slot = second if first == slot else first
        slots[slot], entry = entry, slots[slot]
        if entry < 0:
            return True
    return False
