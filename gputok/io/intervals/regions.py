"""Intervals of a genome as parallel arrays. Unlike the readers beside it, this does not need PyArrow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gputok.io.arrays import Integers, span_indices
from gputok.io.genome import Genome
from gputok.io.tables import ColumnName

# The user's choice of strands: a column, False for none, or None for the one that the rule finds.
Strand = ColumnName | Literal[False] | None


@dataclass
class Regions:
    """0-based and half-open. `contigs` are positions in the genome's list."""

    contigs: Integers
    starts: Integers
    ends: Integers
    minus: NDArray[np.bool_]

    @classmethod
    def whole_contigs(cls, genome: Genome) -> Regions:
        count = len(genome.lengths)
        return cls(np.arange(count), np.zeros(count, np.int64), genome.lengths, np.zeros(count, np.bool_))

    def take(self, rows: Integers) -> Regions:
        return Regions(self.contigs[rows], self.starts[rows], self.ends[rows], self.minus[rows])

    def widened(self, bases: int) -> Regions:
        return Regions(self.contigs, self.starts - bases, self.ends + bases, self.minus)

    def overlaps(self, others: Regions, genome: Genome) -> tuple[Integers, Integers, Integers]:
        """For each stretch of `others` that meets one of these: that one's number, and its own bounds."""
        # With the contigs end to end and a gap after each, one search serves them all.
        offsets = np.cumsum(genome.lengths + 1) - genome.lengths - 1
        lows, highs = merge_ranges(
            offsets[others.contigs] + others.starts, offsets[others.contigs] + others.ends
        )
        own, sizes = offsets[self.contigs], genome.lengths[self.contigs]
        starts, ends = own + self.starts.clip(0, sizes), own + self.ends.clip(0, sizes)
        firsts = highs.searchsorted(starts, "right")
        counts = np.where(starts < ends, lows.searchsorted(ends) - firsts, 0)
        owners, found = np.arange(len(counts)).repeat(counts), span_indices(firsts, counts)
        return owners, lows[found] - own[owners], highs[found] - own[owners]


def merge_ranges(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """The same numbers, as ascending ranges that are not empty and do not touch."""
    starts, ends = np.sort(starts[starts < ends]), np.sort(ends[starts < ends])
    gaps = np.flatnonzero(starts[1:] > ends[:-1])
    return np.append(starts[:1], starts[gaps + 1]), np.append(ends[gaps], ends[-1:])
