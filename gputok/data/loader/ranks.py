"""Which process this is, and how the batches of an epoch are dealt out to the processes."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch import distributed

from gputok.data.arguments import whole_number
from gputok.io.arrays import Integers

# A batch: a range of places in the epoch's order, an array with a row for each sample, or the samples.
Group = TypeVar("Group", range, Integers, list[Any])


class Job(NamedTuple):
    rank: int
    world_size: int


def current_job() -> Job:
    """Ask when the work starts: frameworks start their processes after the user has made the loader."""
    if distributed.is_available() and distributed.is_initialized():
        return Job(distributed.get_rank(), distributed.get_world_size())
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return Job(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return Job(0, 1)


@dataclass(frozen=True)
class Share:
    """The user's `rank` and `world_size`. None stands for the job's."""

    rank: int | None
    world_size: int | None

    @classmethod
    def of(cls, rank: int | None, world_size: int | None) -> Share:
        share = cls(
            None if rank is None else whole_number("rank", rank, 0),
            None if world_size is None else whole_number("world_size", world_size, 1),
        )
        if rank is not None and world_size is not None:
            share.within(Job(0, 1))
        return share

    def within(self, job: Job) -> Job:
        world_size = job.world_size if self.world_size is None else self.world_size
        if self.rank is None and world_size not in (1, job.world_size):
            raise ValueError(f"{world_size=} is not the size of this job, so pass rank too")
        rank = job.rank % world_size if self.rank is None else self.rank
        if not 0 <= rank < world_size:
            raise ValueError(f"{rank=} must be below {world_size=}")
        return Job(rank, world_size)


@dataclass(frozen=True)
class Dealer:
    """Deals batches in rounds, one to each rank, since a rank that ran out early would hang the others."""

    world_size: int = 1
    # Whether every sample matters more than an equal number of batches, when both cannot be had.
    keep_all: bool = False
    drop_last: bool = False

    def rounds(self, groups: Iterable[Group]) -> Iterator[list[Group]]:
        held: deque[Group] = deque()
        for group in groups:
            held.append(group)
            # One whole round is held back, to have something to split at the end.
            if len(held) == 2 * self.world_size or self.world_size == 1:
                yield [held.popleft() for _ in range(self.world_size)]
        last = self.even_out(list(held))
        yield from (last[start : start + self.world_size] for start in range(0, len(last), self.world_size))

    def even_out(self, groups: list[Group], least: int = 0) -> list[Group]:
        """Halves the largest batches until every round is whole and, if it can be, there are `least`."""
        sizes = np.fromiter(map(len, groups), np.int64, len(groups))
        rounding = 0 if self.drop_last else self.world_size - 1
        options = ((count + rounding) // self.world_size for count in (max(least, len(groups)), len(groups)))
        wanted = next((n * self.world_size for n in options if n * self.world_size <= sizes.sum()), None)
        if wanted is None:
            return groups if self.keep_all else groups[: len(groups) - len(groups) % self.world_size]
        groups = groups[:wanted]
        while len(groups) < wanted:
            largest = len(sizes) - 1 - int(sizes[::-1].argmax())
            group, middle = groups[largest], int(sizes[largest] + 1) // 2
            groups[largest : largest + 1] = [group[:middle], group[middle:]]
            sizes[largest] -= middle
            sizes = np.insert(sizes, largest, middle)
        return groups
