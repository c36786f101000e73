"""Where windows lie: arithmetic on intervals, with nothing stored for each window."""

from __future__ import annotations

from typing import Literal

import numpy as np

from gputok.data.bed import Intervals
from gputok.data.draws import Integers
from gputok.data.genome import Genome
from gputok.data.genome.base import CHUNK

Edge = Literal["drop", "shift", "pad"]
_LOWER_CASE_BIT = 0x20


class Tiling:
    """Windows of `length` bases, one every `stride`, from the start of each interval."""

    def __init__(self, intervals: Intervals, length: int, stride: int, edge: Edge) -> None:
        self.intervals, self.length, self.stride, self.edge = intervals, length, stride, edge
        sizes = intervals.ends - intervals.starts
        whole = np.maximum((sizes - length) // stride + 1, 0)
        covered = np.where(whole > 0, (whole - 1) * stride + length, 0)
        # The next window starts inside the interval, and holds bases that no whole window does.
        overhangs = (whole * stride < sizes) & (covered < sizes)
        counts = {"drop": whole, "shift": whole + (overhangs & (whole > 0)), "pad": whole + overhangs}[edge]
        self._firsts = np.concatenate([[0], np.cumsum(counts)])
        self.count = int(self._firsts[-1])
        # The tiles that are kept come in runs. Each run's first window, and the tiles skipped before it.
        self._run_firsts = np.zeros(1, np.int64)
        self._run_skips = np.zeros(1, np.int64)

    def place(self, windows: Integers) -> tuple[Integers, Integers]:
        """Each window's interval and start."""
        return self._place_tiles(
            windows + self._run_skips[self._run_firsts.searchsorted(windows, "right") - 1]
        )

    def _place_tiles(self, tiles: Integers) -> tuple[Integers, Integers]:
        intervals = self._firsts.searchsorted(tiles, "right") - 1
        starts = self.intervals.starts[intervals] + (tiles - self._firsts[intervals]) * self.stride
        if self.edge == "shift":
            starts = np.minimum(starts, self.intervals.ends[intervals] - self.length)
        return intervals, starts

    def skip_unknown(self, genome: Genome, max_n_fraction: float) -> None:
        """Drops the windows with more than this share of N, padding included. It reads every interval."""
        # Where keeping starts and stops, in turn.
        changes = []
        tiles_per_read = max(1, CHUNK // max(self.stride, 64))
        for interval in np.flatnonzero(np.diff(self._firsts)).tolist():
            first, last = self._firsts[interval : interval + 2].tolist()
            for tile in range(first, last, tiles_per_read):
                _, starts = self._place_tiles(np.arange(tile, min(tile + tiles_per_read, last)))
                kept = self._count_unknown(genome, interval, starts) / self.length <= max_n_fraction
                changes.append(tile + np.flatnonzero(np.diff(kept, prepend=False, append=False)))
        run_starts, run_ends = np.concatenate(changes).reshape(-1, 2).T
        firsts = np.concatenate([[0], np.cumsum(run_ends - run_starts)])
        self.count = int(firsts[-1])
        self._run_firsts = firsts[:-1]
        self._run_skips = run_starts - self._run_firsts

    def _count_unknown(self, genome: Genome, interval: int, starts: Integers) -> Integers:
        first = int(starts[0])
        ends = np.minimum(starts + self.length, self.intervals.ends[interval])
        bases = genome.read(int(self.intervals.contigs[interval]), first, int(ends[-1]))
        unknown = np.flatnonzero(np.frombuffer(bases, dtype=np.uint8) | _LOWER_CASE_BIT == ord("n"))
        padding = starts + self.length - ends
        counts: Integers = unknown.searchsorted(ends - first) - unknown.searchsorted(starts - first) + padding
        return counts
