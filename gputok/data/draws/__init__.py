"""Random choices as pure functions of the seed, the epoch and the sample or batch.

Nothing here has a state to save, or to share between processes, and nothing depends on NumPy's generators,
whose streams may change between releases. Saved loader states rely on these numbers staying as they are.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from gputok.data.draws import _mixing
from gputok.io.arrays import Integers

_FEISTEL_ROUNDS, _ONE = 8, np.uint64(1)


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
        return _scramble(samples, self.key(purpose))

    def below(self, purpose: str, samples: Integers, limit: int | Integers) -> Integers:
        """For each sample, a whole number from 0 to `limit` - 1."""
        return (self.bits(purpose, samples) >> _ONE).view(np.int64) % limit

    def flip(self, purpose: str, samples: Integers, probability: float, flags: NDArray[np.bool_]) -> None:
        """Negates each sample's flag with this probability."""
        _mixing.flip(np.ascontiguousarray(samples, np.int64), self.key(purpose), probability, flags)

    def shuffled(self, purpose: str, positions: Integers, count: int) -> Integers:
        """What stands at `positions` in a permutation of range(count), without building the rest of it."""
        values = np.array(positions, np.int64, order="C")
        _mixing.shuffle(values, count, [self.key(purpose, number) for number in range(_FEISTEL_ROUNDS)])
        return values


@lru_cache(256)
def _key(seed: int, epoch: int, purpose: str, number: int, path: tuple[int, ...]) -> int:
    label = f"{seed} {epoch} {purpose} {number}{path if any(path) else ''}"
    return int.from_bytes(blake2b(label.encode(), digest_size=8).digest(), "little") >> 1


def permutation(purpose: str, count: int, shuffle: Draws | None) -> Integers:
    return shuffle.shuffled(purpose, np.arange(count), count) if shuffle else np.arange(count)


def rekeyed(keys: NDArray[np.uint64], number: int) -> NDArray[np.uint64]:
    """The keys of the same samples, for their sequence with this number. The first keeps them."""
    return _scramble(keys, number) if number else keys


def keys_from(number: int, count: int) -> NDArray[np.uint64]:
    """The keys of `count` samples that have no numbers of their own, from one random number."""
    # The copy in `_scramble` would take about 4% of a `DataLoader`'s batch.
    keys = np.arange(count, dtype=np.uint64)
    _mixing.scramble(keys, number)
    return keys


def _scramble(counters: NDArray[np.integer], key: int) -> NDArray[np.uint64]:
    bits = np.array(counters, np.uint64, order="C")
    _mixing.scramble(bits, key)
    return bits
