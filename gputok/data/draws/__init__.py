"""Random choices as pure functions of the seed, the epoch and the sample or batch.

Nothing here has a state to save, or to share between processes, and nothing depends on NumPy's generators,
whose streams may change between releases. Saved loader states rely on these numbers staying as they are.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from hashlib import blake2b
from typing import cast

import numpy as np
from numpy.typing import NDArray

from gputok.io.arrays import Integers

_FEISTEL_ROUNDS = 8
# NumPy takes about as long for this many as for one.
_FEW_VALUES = 256
# SplitMix64's constants. As arrays they cost half as much in each operation as scalars do.
_GOLDEN, _ONE, _LAST_SHIFT = (np.array(number, np.uint64) for number in (0x9E3779B97F4A7C15, 1, 31))
_MIXERS = [
    tuple(np.array(n, np.uint64) for n in pair)
    for pair in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
]


@dataclass(frozen=True)
class Draws:
    """One epoch's randomness. Each `purpose` is independent of the others."""

    seed: int = 0
    epoch: int = 0
    # The way down to a dataset that is part of others. Empty for the outermost.
    path: tuple[int, ...] = ()
    # An epoch that a state of format 1 resumes keeps that version's draws: parts shared them, and the
    # global generators were seeded for each batch.
    is_format_1: bool = False

    def part(self, number: int) -> Draws:
        """For one part of a dataset, or one repeat. A first part draws as it would alone."""
        return self if self.is_format_1 else Draws(self.seed, self.epoch, (*self.path, number))

    def key(self, purpose: str, number: int = 0) -> int:
        """63 random bits, as a seed for a generator."""
        return _key(self.seed, self.epoch, purpose, number, self.path)

    def bits(self, purpose: str, samples: Integers) -> NDArray[np.uint64]:
        """For each sample, 64 random bits."""
        return _scramble(samples.astype(np.uint64), self.key(purpose))

    def below(self, purpose: str, samples: Integers, limit: int | Integers) -> Integers:
        """For each sample, or for one that is a NumPy scalar, a whole number from 0 to `limit` - 1."""
        if not samples.ndim:
            return cast(Integers, (_scramble_one(int(samples), self.key(purpose)) >> 1) % limit)
        return (self.bits(purpose, samples) >> _ONE).view(np.int64) % limit

    def chance(self, purpose: str, samples: Integers, probability: float) -> NDArray[np.bool_]:
        return self.below(purpose, samples, 2**53) < round(probability * 2**53)

    def shuffled(self, purpose: str, positions: Integers, count: int) -> Integers:
        """What stands at `positions` in a permutation of range(count), without building the rest of it."""
        # A Feistel network permutes a power of four. Whatever lands beyond `count` goes round again.
        half_bits = max(2, ((count - 1).bit_length() + 1) // 2)
        low = (1 << half_bits) - 1
        keys = np.array([self.key(purpose, number) for number in range(_FEISTEL_ROUNDS)], np.uint64)
        rounds: list[Callable[[Integers], Integers]] = [partial(_round, key=key, low=low) for key in keys]
        if low < max(len(positions), _FEW_VALUES):
            # A round has so few inputs that it is quicker to look them up.
            rounds = [table.take for table in _round(np.arange(low + 1), keys[:, None], low)]

        def computed(values: Integers) -> Integers:
            left, right = values >> half_bits, values & low
            for compute in rounds:
                left, right = right, left ^ compute(right)
            return left << half_bits | right

        # When most of a small permutation is wanted, it is quicker to compute all of it once and look it up.
        size = 4**half_bits
        permuted = computed(np.arange(size)).take if size <= 2 * len(positions) + _FEW_VALUES else computed
        values = permuted(positions)
        pending = np.flatnonzero(values >= count)
        while len(pending):
            values[pending] = again = permuted(values[pending])
            pending = pending[again >= count]
        return values


@lru_cache(256)
def _key(seed: int, epoch: int, purpose: str, number: int, path: tuple[int, ...]) -> int:
    label = f"{seed} {epoch} {purpose} {number}{path if any(path) else ''}"
    return int.from_bytes(blake2b(label.encode(), digest_size=8).digest(), "little") >> 1


def permutation(purpose: str, count: int, shuffle: Draws | None) -> Integers:
    return shuffle.shuffled(purpose, np.arange(count), count) if shuffle else np.arange(count)


def _round(half: Integers, key: NDArray[np.uint64], low: int) -> Integers:
    return _scramble(half.astype(np.uint64), key).view(np.int64) & low


def rekeyed(keys: NDArray[np.uint64], number: int) -> NDArray[np.uint64]:
    """The keys of the same samples, for their sequence with this number. The first keeps them."""
    return _scramble(keys, number) if number else keys


def _scramble(counters: NDArray[np.uint64], key: int | NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's outputs at `counters`."""
    bits: NDArray[np.uint64] = counters * _GOLDEN + np.asarray(key, np.uint64)
    for shift, factor in _MIXERS:
        bits ^= bits >> shift
        bits *= factor
    bits ^= bits >> _LAST_SHIFT
    return bits


def _scramble_one(counter: int, key: int) -> int:
    """The same for one number, for which Python's integers are several times as fast."""
    bits = (counter * int(_GOLDEN) + key) % 2**64
    for shift, factor in _MIXERS:
        bits = (bits ^ bits >> int(shift)) * int(factor) % 2**64
    return bits ^ bits >> 31
