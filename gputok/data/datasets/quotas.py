"""Which sample of which dataset stands where in an epoch of a mixture, by arithmetic alone."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from gputok.data.draws import rekeyed
from gputok.io.arrays import Integers

# Shares are kept to 1 / _PERIOD of a sample, and are met exactly over this many epochs.
_PERIOD = 1 << 16
# Coprime to the period, and near the golden ratio of it, which spreads any run of epochs evenly.
_STEP = 40_503
_FEISTEL_ROUNDS = 6


class Quotas:
    """Shares `samples` out by weight. In an epoch, each dataset gets its share rounded up or down.

    The shares lie end to end on a line, and a dataset gets the whole numbers that fall in its stretch. The
    line moves by a fraction of a sample in each epoch, so the roundings cancel.
    """

    def __init__(self, weights: Sequence[float], samples: int) -> None:
        sums = [Fraction(0), *accumulate(map(Fraction, weights))]
        bounds = [divmod(round(part / sums[-1] * samples * _PERIOD), _PERIOD) for part in sums]
        self.wholes, self.fractions = np.array(bounds, np.int64).T

    def bounds(self, epoch: int) -> Integers:
        """[datasets + 1]: the running total of their counts in this epoch, from 0."""
        bounds: Integers = self.wholes + (self.fractions + _shift(epoch % _PERIOD) >= _PERIOD)
        return bounds

    def taken_before(self, epoch: int) -> Integers:
        """How many samples each dataset gave in all earlier epochs."""
        periods, rest = divmod(epoch, _PERIOD)
        rounded_up = rest - _sorted_shifts(rest).searchsorted(_PERIOD - self.fractions)
        if epoch * int(self.wholes[-1]) >= 2**62:
            raise ValueError(f"epoch {epoch} is too far on to count the samples of a Mixture before it")
        taken: Integers = np.diff(epoch * self.wholes + periods * self.fractions + rounded_up)
        return taken


def _shift(epochs: int | Integers) -> int | Integers:
    return (_PERIOD // 2 + epochs * _STEP) % _PERIOD


@lru_cache(4)
def _sorted_shifts(epochs: int) -> Integers:
    return np.sort(_shift(np.arange(epochs)))


def interleave(positions: Integers, bounds: Integers) -> tuple[Integers, Integers]:
    """For each position in an epoch: its dataset, and how many earlier positions have the same one.

    The datasets take turns evenly. The positions are dealt between two halves of the datasets as Bresenham's
    line deals steps between two axes, and then again within each half.
    """
    low, high = np.zeros_like(positions), np.full_like(positions, len(bounds) - 1)
    # Python's integers hold the products that 64 bits do not.
    ranks = positions.astype(object) if bounds[-1] >= 2**31 else positions
    for _ in range((len(bounds) - 2).bit_length()):
        middle = (low + high) // 2
        upper, total = bounds[high] - bounds[middle], bounds[high] - bounds[low]
        before = ranks * upper // total
        is_upper = (ranks + 1) * upper // total > before
        ranks = np.where(is_upper, before, ranks - before)
        low, high = np.where(is_upper, middle, low), np.where(is_upper, high, middle)
    return low, ranks.astype(np.int64)


def permuted(positions: Integers, counts: Integers, keys: NDArray[np.uint64]) -> Integers:
    """What stands at each position in a permutation of its own: that of range(count), for its key."""
    # A Feistel network permutes a power of two. Whatever lands beyond the count goes round again.
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    low_bits = (bits + 1) // 2
    masks = np.stack([(1 << low_bits) - 1, (1 << bits) - (1 << low_bits)])
    values, pending = positions.copy(), np.arange(len(positions))
    while len(pending):
        found, own_masks, own_keys = values[pending], masks[:, pending], keys[pending]
        for number in range(_FEISTEL_ROUNDS):
            other_half = (found & own_masks[1 - number % 2]).view(np.uint64)
            found ^= rekeyed(own_keys ^ other_half, number + 1).view(np.int64) & own_masks[number % 2]
        values[pending] = found
        pending = pending[found >= counts[pending]]
    return values
