"""How samples are cut into batches, and the batches shared among the ranks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gputok.data.loader.budget import Budget

# A batch: a range of places in some order of the samples, or the samples.
Group = TypeVar("Group", range, list[Any])


@dataclass(frozen=True)
class Batching:
    """The settings that a resumed run may change.

    In each step every rank takes one batch, in turn. Steps should be whole, since a rank that ran out early
    would hang the others.
    """

    # `batch_size`, or `max_tokens`.
    size: int | Budget
    world_size: int = 1
    # If the last samples are too few for every rank, evaluation keeps them and lets that step be short.
    evaluation: bool = False
    drop_last: bool = False

    def keeps_spare(self, state_format: int) -> bool:
        """Whether batches that can be halved wait for the epoch's end, since no sample may be left out."""
        return self.evaluation and state_format > 2

    def steps(self, groups: Iterable[Group], keeps_spare: bool = False) -> Iterator[list[Group]]:
        """The batches of all ranks, step by step."""
        held: list[Group] = []
        for group in groups:
            held.append(group)
            # One whole step is held back, to have something to halve at the end.
            if len(held) == 2 * self.world_size or self.world_size == 1:
                step, held = self.whole_steps(held, keeps_spare, self.world_size)
                yield step
        last = self.even_out(held)
        yield from (last[start : start + self.world_size] for start in range(0, len(last), self.world_size))

    def whole_steps(
        self, groups: list[Group], keeps_spare: bool, most: int | None = None
    ) -> tuple[list[Group], list[Group]]:
        """The batches to hand out now, and those that wait for more.

        With `keeps_spare`, the latest that can be halved are among those that wait, as many as could be
        needed to fill a last step.
        """
        free, spare, needed = list(range(len(groups))), list[int](), (self.world_size - 1) * keeps_spare
        for number in reversed(range(len(groups))):
            if needed <= 0:
                break
            if len(groups[number]) > 1:
                spare.append(free.pop(number))
                needed -= len(groups[number]) - 1
        count = len(free[:most]) // self.world_size * self.world_size
        return [groups[at] for at in free[:count]], [groups[at] for at in sorted(free[count:] + spare)]

    def even_out(self, groups: list[Group], least: int = 0) -> list[Group]:
        """Halves the largest batches until every step is whole and, if it can be, there are `least`."""
        sizes = np.fromiter(map(len, groups), np.int64, len(groups))
        rounding = 0 if self.drop_last else self.world_size - 1
        options = ((count + rounding) // self.world_size for count in (max(least, len(groups)), len(groups)))
        wanted = next((n * self.world_size for n in options if n * self.world_size <= sizes.sum()), None)
        if wanted is None:
            return groups if self.evaluation else groups[: len(groups) - len(groups) % self.world_size]
        groups = groups[:wanted]
        while len(groups) < wanted:
            largest = len(sizes) - 1 - int(sizes[::-1].argmax())
            group, middle = groups[largest], int(sizes[largest] + 1) // 2
            groups[largest : largest + 1] = [group[:middle], group[middle:]]
            sizes[largest] -= middle
            sizes = np.concatenate([sizes[:largest], [middle], sizes[largest:]])
        return groups

    def too_few(self, samples: int) -> ValueError:
        """The error for an epoch that gives no step."""
        if not samples:
            return ValueError("the dataset is empty")
        whole = " to have a whole batch each, as drop_last=True asks" * self.drop_last
        return ValueError(f"{samples} samples are too few for {self.world_size} ranks{whole}")
