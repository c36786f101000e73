"""Which samples make up each batch of an epoch, and which rank takes it. Nothing here reads a sample."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from gputok.data.draws import Draws
from gputok.io.arrays import Integers

# A batch: a range of positions in the epoch's order, or the samples themselves.
Group = TypeVar("Group", range, list[Any])
# Shuffling costs much the same for one position as for this many.
_POSITIONS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Budget:
    """What a sample costs of `max_tokens`, judged from its length. No byte gives more than one token."""

    max_tokens: int
    packed: bool
    # The tokens that encoding adds, and the lengths that it cuts or pads to.
    added: int = 0
    longest: int | None = None
    shortest: int = 1
    multiple: int = 1

    def costs(self, lengths: Integers) -> Integers:
        costs: Integers = np.maximum(np.minimum(lengths + self.added, self.longest or 2**62), self.shortest)
        costs = -(-costs // self.multiple) * self.multiple
        if costs.max(initial=0) > self.max_tokens:
            raise ValueError(
                f"a sample of length {lengths.max()} may take {costs.max()} tokens, more than "
                f"max_tokens={self.max_tokens}. Raise it, crop the samples, "
                "or pass truncation=True and max_length"
            )
        return costs


@dataclass(frozen=True)
class Ranks:
    rank: int
    world_size: int
    # Whether every sample matters more than an equal number of batches, when both cannot be had.
    keep_all: bool

    def deal(self, groups: Iterable[Group]) -> Iterator[Group]:
        """This rank's share: one batch of each round."""
        held: deque[Group] = deque()
        for group in groups:
            held.append(group)
            # One whole round is held back, to have something to split at the end.
            if len(held) == 2 * self.world_size or self.world_size == 1:
                yield [held.popleft() for _ in range(self.world_size)][self.rank]
        yield from self.even_out(list(held))[self.rank :: self.world_size]

    def even_out(self, groups: list[Group]) -> list[Group]:
        """Halves the largest batches until every rank gets as many as the others."""
        sizes = np.fromiter(map(len, groups), np.int64, len(groups))
        if sizes.sum() < len(groups) + -len(groups) % self.world_size:
            return groups if self.keep_all else groups[: len(groups) - len(groups) % self.world_size]
        groups = list(groups)
        while len(groups) % self.world_size:
            largest = len(sizes) - 1 - int(sizes[::-1].argmax())
            group, middle = groups[largest], int(sizes[largest] + 1) // 2
            groups[largest : largest + 1] = [group[:middle], group[middle:]]
            sizes[largest] -= middle
            sizes = np.insert(sizes, largest, middle)
        return groups


class CountPlan:
    """Batches of `batch_size`. It takes no memory for each sample or batch, however many there are."""

    def __init__(self, count: int, batch_size: int, shuffle: Draws | None, ranks: Ranks) -> None:
        self._count, self._batch_size, self._shuffle, self._ranks = count, batch_size, shuffle, ranks
        starts = range(0, count, batch_size)
        held = max(0, len(starts) // ranks.world_size - 1) * ranks.world_size
        self._full_starts = starts[ranks.rank : held : ranks.world_size]
        last = ranks.even_out([range(start, min(start + batch_size, count)) for start in starts[held:]])
        self._last = last[ranks.rank :: ranks.world_size]

    def __len__(self) -> int:
        return len(self._full_starts) + len(self._last)

    def batches(self, first: int) -> Iterator[Integers]:
        steps_at_once = max(1, _POSITIONS_AT_ONCE // self._batch_size)
        for step in range(first, len(self._full_starts), steps_at_once):
            starts = np.array(self._full_starts[step : step + steps_at_once])
            positions = starts[:, None] + np.arange(self._batch_size)
            yield from self._samples_at(positions.ravel()).reshape(positions.shape)
        for group in self._last[max(0, first - len(self._full_starts)) :]:
            yield self._samples_at(np.arange(group.start, group.stop))

    def _samples_at(self, positions: Integers) -> Integers:
        return self._shuffle.shuffled("samples", positions, self._count) if self._shuffle else positions


class TokenPlan:
    """Batches of up to `max_tokens`."""

    def __init__(self, lengths: Integers, budget: Budget, shuffle: Draws | None, ranks: Ranks) -> None:
        self._order, groups = group_by_tokens(lengths, budget, shuffle)
        self._groups = ranks.even_out(groups)[ranks.rank :: ranks.world_size]

    def __len__(self) -> int:
        return len(self._groups)

    def batches(self, first: int) -> Iterator[Integers]:
        return (self._order[group.start : group.stop] for group in self._groups[first:])


def group_by_tokens(lengths: Integers, budget: Budget, shuffle: Draws | None) -> tuple[Integers, list[range]]:
    """An order of the samples, and its cuts into batches."""
    order = permutation("samples", len(lengths), shuffle)
    costs = budget.costs(lengths)
    bounds = [0]
    if budget.packed:
        totals = np.concatenate([[0], np.cumsum(costs[order])])
        while bounds[-1] < len(order):
            bounds.append(int(totals.searchsorted(totals[bounds[-1]] + budget.max_tokens, "right")) - 1)
    else:
        # Longest first, so that each batch's first sample gives its width.
        order = order[np.argsort(-costs[order], kind="stable")]
        while bounds[-1] < len(order):
            bounds.append(min(bounds[-1] + budget.max_tokens // int(costs[order[bounds[-1]]]), len(order)))
    groups = [range(start, end) for start, end in pairwise(bounds)]
    return order, [groups[number] for number in permutation("batches", len(groups), shuffle).tolist()]


def permutation(purpose: str, count: int, shuffle: Draws | None) -> Integers:
    order = np.arange(count)
    if shuffle:
        for start in range(0, count, _POSITIONS_AT_ONCE):
            part = order[start : start + _POSITIONS_AT_ONCE]
            part[:] = shuffle.shuffled(purpose, part, count)
    return order
