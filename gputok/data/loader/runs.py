"""The samples of many batches in two arrays. An array for each would slow small batches by about 4%."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gputok.io.arrays import Integers


class Run(NamedTuple):
    """Batches that one rank takes in turn: their samples end to end, and how many each has."""

    indices: Integers
    sizes: Integers

    def cut(self, batches: int) -> tuple[Run, Run]:
        """Up to this many of the first batches, and the others."""
        samples = self.sizes[:batches].sum()
        return Run(self.indices[:samples], self.sizes[:batches]), Run(
            self.indices[samples:], self.sizes[batches:]
        )


def regrouped(runs: Iterable[Run], size: Callable[[], int], most: int | None = None) -> Iterator[Run]:
    """The same batches, or the first `most` above 0, in runs of as many as `size` says when each is begun."""
    held, missing, left = list[Run](), 0, math.inf if most is None else most
    for run in runs:
        while len(run.sizes):
            missing = missing or int(min(size(), left))
            head, run = run.cut(missing)
            held.append(head)
            missing, left = missing - len(head.sizes), left - len(head.sizes)
            if not missing:
                yield _joined(held)
                held = []
            if not left:
                return
    if held:
        yield _joined(held)


def _joined(runs: list[Run]) -> Run:
    return runs[0] if len(runs) == 1 else Run(*map(np.concatenate, zip(*runs, strict=True)))
