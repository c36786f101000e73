"""Batches of up to `max_tokens`, from the lengths of a pool of samples."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gputok.data.draws import Draws, permutation
from gputok.io.arrays import Integers


@dataclass(frozen=True)
class Budget:
    """What a sample costs of `max_tokens`, judged from its length. No byte gives more than one token."""

    max_tokens: int
    packed: bool
    # The tokens that encoding adds, and the lengths that it cuts or pads to.
    added: int = 0
    longest: int | None = None
    shortest: int = 1
    # Each row is padded to a multiple of this or, if packed, the whole batch is.
    multiple: int = 1

    @property
    def room(self) -> int:
        """The tokens that the samples of one batch may cost together."""
        return self.max_tokens - self.max_tokens % self.multiple if self.packed else self.max_tokens

    def costs(self, lengths: Integers) -> Integers:
        costs: Integers = np.clip(
            lengths + self.added, self.shortest, max(self.longest or 2**62, self.shortest)
        )
        padded: Integers = costs if self.multiple == 1 else -(-costs // self.multiple) * self.multiple
        if padded.max(initial=0) > self.max_tokens:
            raise ValueError(
                f"a sample of length {lengths.max()} may take {padded.max()} tokens, more than "
                f"max_tokens={self.max_tokens}. Raise it, crop the samples, "
                "or pass truncation=True and max_length"
            )
        return costs if self.packed else padded

    def group(self, lengths: Integers, shuffle: Draws | None) -> tuple[Integers, list[range]]:
        """An order of these samples, and its cuts into batches, which are shuffled."""
        costs, order, room, bounds = self.costs(lengths), np.arange(len(lengths)), self.room, [0]
        if self.packed:
            totals = np.concatenate([[0], np.cumsum(costs)])
            while bounds[-1] < len(order):
                bounds.append(int(totals.searchsorted(totals[bounds[-1]] + room, "right")) - 1)
        else:
            # Longest first, so that each batch's first sample gives its width. Narrow keys sort faster.
            shorter_by = costs.max(initial=0) - costs
            order = shorter_by.astype(np.min_scalar_type(shorter_by.max(initial=0))).argsort(kind="stable")
            rows = room // costs[order]
            while bounds[-1] < len(order):
                bounds.append(min(bounds[-1] + rows.item(bounds[-1]), len(order)))
        groups = [range(start, end) for start, end in pairwise(bounds)]
        return order, [groups[number] for number in permutation("batches", len(groups), shuffle).tolist()]
