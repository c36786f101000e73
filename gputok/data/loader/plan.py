"""Which samples make up each batch of an epoch, and which rank takes it. Nothing here reads a sample.

An epoch has one order of its samples, whatever the batches and ranks. A *position* counts in that order. A
plan cuts what is left of the order into batches, and can say what is left after some of them. So a run can go
on under another plan.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from math import isqrt
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gputok.data.draws import Draws
from gputok.data.loader.batching import Batching
from gputok.data.loader.budget import Budget
from gputok.data.loader.runs import Run
from gputok.io.arrays import Integers, span_indices

# Shuffling costs much the same for one position as for this many.
_POSITIONS_AT_ONCE = 1 << 14
# A pool of this many samples is planned in about 10 ms. It grows to hold enough batches to sort well.
_POOL_SAMPLES, _POOL_BATCHES, _MOST_POOL_SAMPLES = 1 << 16, 64, 1 << 20
_LENGTHS_FOR_A_MEAN = 256


@dataclass(frozen=True)
class Remainder:
    """The samples of an epoch that are still to come: the positions in `head`, then all from `start` on."""

    count: int
    shuffle: Draws | None
    start: int = 0
    head: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.head) + self.count - self.start

    def positions(self, offsets: Integers) -> Integers:
        positions = offsets + (self.start - len(self.head))
        if len(self.head):
            in_head = offsets < len(self.head)
            positions[in_head] = self.head[offsets[in_head]]
        return positions

    def samples(self, offsets: Integers) -> Integers:
        positions = self.positions(offsets)
        return self.shuffle.shuffled("samples", positions, self.count) if self.shuffle else positions

    def after(self, offset: int, but: Integers | None = None) -> Remainder:
        """Without what lies before `offset`, but for the offsets in `but`."""
        kept = self.head[:0] if but is None else self.positions(np.sort(but))
        start = self.start + max(0, offset - len(self.head))
        return replace(self, start=start, head=np.concatenate([kept, self.head[offset:]]))


def _members(batches: list[range]) -> tuple[Integers, Integers]:
    """All their numbers end to end, and how many each has."""
    starts, sizes = (np.fromiter(map(get, batches), np.int64) for get in (attrgetter("start"), len))
    return span_indices(starts, sizes), sizes


class CountPlan:
    """Batches of `batch_size`. It takes no memory for each sample or batch, however many there are."""

    def __init__(self, remainder: Remainder, batch_size: int, batching: Batching) -> None:
        self._remainder, self._batch_size, self._world_size = remainder, batch_size, batching.world_size
        count = len(remainder) - len(remainder) % batch_size * batching.drop_last
        starts = range(0, count, batch_size)
        self._whole_steps = max(0, len(starts) // batching.world_size - 1)
        self._whole_starts = starts[: self._whole_steps * batching.world_size]
        last_starts = starts[len(self._whole_starts) :]
        self._last = batching.even_out(
            [range(start, min(start + batch_size, count)) for start in last_starts]
        )

    @property
    def count(self) -> int:
        """The batches of all ranks."""
        return len(self._whole_starts) + len(self._last)

    def runs(self, rank: int, first: int) -> Iterator[Run]:
        """The rank's samples in each step, from the step `first` on."""
        own_starts, size = self._whole_starts[rank :: self._world_size], self._batch_size
        steps_at_once = max(1, _POSITIONS_AT_ONCE // size)
        for step in range(first, len(own_starts), steps_at_once):
            some = own_starts[step : step + steps_at_once]
            offsets = np.arange(some.start, some.stop, some.step)[:, None] + np.arange(size)
            yield Run(self._remainder.samples(offsets.ravel()), np.full(len(some), size))
        if last := self._last[rank :: self._world_size][max(0, first - self._whole_steps) :]:
            offsets, sizes = _members(last)
            yield Run(self._remainder.samples(offsets), sizes)

    def after(self, steps: int) -> Remainder:
        taken = steps * self._world_size
        if taken >= self.count:
            return self._remainder.after(len(self._remainder))
        if taken < len(self._whole_starts):
            return self._remainder.after(self._whole_starts[taken])
        return self._remainder.after(self._last[taken - len(self._whole_starts)].start)


class _Pool(NamedTuple):
    # Each sample's offset in the remainder, and its index in the dataset. A batch is a range of these.
    offsets: Integers
    samples: Integers
    # Whole steps of batches, and the batches that wait for the next pool.
    batches: list[range]
    carried: list[range]
    # The offset at which the next pool starts.
    end: int


class TokenPlan:
    """Batches of up to `max_tokens`, planned one pool of samples at a time.

    Args:
        lengths: Gives the lengths of some samples.
        keeps_spare: As in `Batching.whole_steps`.
        in_one_pool: Plans the whole epoch at once, as states of format 1 assume.
        least: Given the batches that the samples need, says how many to make of them.
    """

    def __init__(
        self,
        remainder: Remainder,
        budget: Budget,
        batching: Batching,
        lengths: Callable[[Integers], Integers],
        keeps_spare: bool = False,
        in_one_pool: bool = False,
        least: Callable[[int], int] = lambda needed: needed,
    ) -> None:
        self._remainder, self._budget, self._batching = remainder, budget, batching
        self._lengths, self._in_one_pool, self._least = lengths, in_one_pool, least
        self._keeps_spare = keeps_spare

    @cached_property
    def count(self) -> int:
        """The batches of all ranks. Counting them plans the whole epoch, and keeps none of it."""
        return sum(len(pool.batches) for pool in self._planned())

    def runs(self, rank: int, first: int) -> Iterator[Run]:
        """The rank's samples in each step, from the step `first` on."""
        for pool in self._planned():
            own = pool.batches[rank :: self._batching.world_size]
            if own[first:]:
                places, sizes = _members(own[first:])
                yield Run(pool.samples[places], sizes)
            first = max(0, first - len(own))

    def after(self, steps: int) -> Remainder:
        taken = steps * self._batching.world_size
        for pool in self._planned():
            if taken < len(pool.batches):
                places, _ = _members(pool.batches[taken:] + pool.carried)
                return self._remainder.after(pool.end, pool.offsets[places])
            taken -= len(pool.batches)
        return self._remainder.after(len(self._remainder))

    def _planned(self) -> Iterator[_Pool]:
        size, shuffle, pools = len(self._remainder), self._remainder.shuffle, self._pools
        taken, pool = 0, _Pool(np.zeros(0, np.int64), np.zeros(0, np.int64), [], [], 0)
        for number in range(pools):
            start, end = pool.end, size * (number + 1) // pools
            samples = self._remainder.samples(np.arange(start, end))
            order, batches = self._budget.group(self._lengths(samples), shuffle and shuffle.part(number))
            offsets, samples = order + start, samples[order]
            if pool.carried:
                # They come first, but their samples go last, so that the other ranges hold.
                places, sizes = _members(pool.carried)
                bounds = accumulate(sizes.tolist(), initial=len(samples))
                batches = [*starmap(range, pairwise(bounds)), *batches]
                offsets = np.append(offsets, pool.offsets[places])
                samples = np.append(samples, pool.samples[places])
            if number == pools - 1:
                # The batches that `drop_last` cuts off count as carried, so a resumed run may still use them.
                whole = self._batching.even_out(batches, self._least(taken + len(batches)) - taken)
                carried = batches[len(whole) :]
            else:
                whole, carried = self._batching.whole_steps(batches, self._keeps_spare)
            taken, pool = taken + len(whole), _Pool(offsets, samples, whole, carried, end)
            yield pool

    @cached_property
    def _pools(self) -> int:
        size, count = len(self._remainder), self._remainder.count
        if self._in_one_pool or not size:
            return min(size, 1)
        probes = np.arange(0, count, -(-count // _LENGTHS_FOR_A_MEAN))
        batch_size = max(1, int(self._budget.room / self._budget.costs(self._lengths(probes)).mean()))
        fewest = -(-size // min(max(_POOL_SAMPLES, _POOL_BATCHES * batch_size), _MOST_POOL_SAMPLES))
        batches = size // batch_size
        if self._remainder.shuffle is None or self._budget.packed or batches < 4:
            return fewest
        # Sorted as one pool, samples would meet the same others in every epoch. Many pools pad more.
        return max(fewest, 2, isqrt(batches) // 4)
