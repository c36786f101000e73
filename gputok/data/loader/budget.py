"""Batches of up to `max_tokens`, from the lengths of a pool of samples."""

from __future__ import annotations

from dataclasses import dataclass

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
        costs: Integers = np.maximum(np.minimum(lengths + self.added, self.longest or 2**62), self.shortest)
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
        costs, count, room, bounds = self.costs(lengths), len(lengths), self.room, [0]
        if self.packed:
            order, totals = np.arange(count), np.concatenate([[0], np.cumsum(costs)])
            while (start := bounds[-1]) < count:
                bounds.append(int(totals.searchsorted(totals[start] + room, "right")) - 1)
        else:
            # Longest first, so that each batch's first sample gives its width. Narrow keys sort faster.
            shorter_by = costs.max(initial=0) - costs
            order = shorter_by.astype(np.min_scalar_type(shorter_by.max(initial=0))).argsort(kind="stable")
            widths = costs[order].data
            while (start := bounds[-1]) < count:
                bounds.append(start + room // widths[start])
        bounds[-1] = count
        numbers = permutation("batches", len(bounds) - 1, shuffle).tolist()
        return order, [range(bounds[number], bounds[number + 1]) for number in numbers]
