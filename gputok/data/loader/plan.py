"""Which samples make up each batch of an epoch, and which rank takes it. Nothing here reads a sample.

An epoch has one order of its samples, whatever the batches and ranks. A *position* counts in that order. A
plan cuts what is left of the order into batches, and can say what is left after some of them. So a run can go
on under another plan.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import isqrt

import numpy as np

from gputok.data.draws import Draws
from gputok.data.loader.batching import Batching
from gputok.data.loader.budget import Budget
from gputok.io.arrays import Integers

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

    def batches(self, rank: int, first: int) -> Iterator[Integers]:
        """The rank's samples in each step, from the step `first` on."""
        own_starts = self._whole_starts[rank :: self._world_size]
        steps_at_once = max(1, _POSITIONS_AT_ONCE // self._batch_size)
        for step in range(first, len(own_starts), steps_at_once):
            offsets = np.array(own_starts[step : step + steps_at_once])[:, None] + np.arange(self._batch_size)
            yield from self._remainder.samples(offsets.ravel()).reshape(offsets.shape)
        if last := self._last[rank :: self._world_size][max(0, first - self._whole_steps) :]:
            samples = self._remainder.samples(np.concatenate([np.arange(g.start, g.stop) for g in last]))
            yield from (samples[start:end] for start, end in pairwise(accumulate(map(len, last), initial=0)))

    def after(self, steps: int) -> Remainder:
        taken = steps * self._world_size
        if taken >= self.count:
            return self._remainder.after(len(self._remainder))
        if taken < len(self._whole_starts):
            return self._remainder.after(self._whole_starts[taken])
        return self._remainder.after(self._last[taken - len(self._whole_starts)].start)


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
        return sum(len(groups) for groups, _ in self._pool_batches())

    def batches(self, rank: int, first: int) -> Iterator[Integers]:
        """The rank's samples in each step, from the step `first` on."""
        for groups, _ in self._pool_batches():
            own = groups[rank :: self._batching.world_size]
            yield from (group[:, 1] for group in own[first:])
            first = max(0, first - len(own))

    def after(self, steps: int) -> Remainder:
        taken = steps * self._batching.world_size
        for groups, (carried, end) in self._pool_batches():
            if taken < len(groups):
                return self._remainder.after(end, np.concatenate(groups[taken:] + carried)[:, 0])
            taken -= len(groups)
        return self._remainder.after(len(self._remainder))

    def _pool_batches(self) -> Iterator[tuple[list[Integers], tuple[list[Integers], int]]]:
        """For each pool: whole steps of batches; the batches that wait for the next pool; and its end.

        A batch is int64 [B, 2]: each sample's offset in the remainder, and its index in the dataset.
        """
        size, shuffle, pools = len(self._remainder), self._remainder.shuffle, self._pools
        carried: list[Integers] = []
        taken = 0
        for pool in range(pools):
            start, end = size * pool // pools, size * (pool + 1) // pools
            offsets = np.arange(start, end)
            samples = self._remainder.samples(offsets)
            order, cuts = self._budget.group(self._lengths(samples), shuffle and shuffle.part(pool))
            rows = np.stack([order + start, samples[order]], 1)
            groups = carried + [rows[cut.start : cut.stop] for cut in cuts]
            if pool == pools - 1:
                # The batches that `drop_last` cuts off count as carried, so a resumed run may still use them.
                evened = self._batching.even_out(groups, self._least(taken + len(groups)) - taken)
                yield evened, (groups[len(evened) :], end)
            else:
                whole, carried = self._batching.whole_steps(groups, self._keeps_spare)
                taken += len(whole)
                yield whole, (carried, end)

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
