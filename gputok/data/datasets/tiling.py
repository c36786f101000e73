"""Where windows lie: arithmetic on intervals, with nothing stored for each window."""

from __future__ import annotations

import numpy as np

from gputok.io.arrays import Integers
from gputok.io.genome import Genome
from gputok.io.genome.base import CHUNK
from gputok.io.intervals import Regions
from gputok.tiling import Edge, count_tiles, locate_tiles

_LOWER_CASE_BIT = 0x20


class Tiling:
    """Windows of `length` bases, one every `stride`, from the start of each interval."""

    def __init__(self, intervals: Regions, length: int, stride: int, edge: Edge) -> None:
        self.intervals, self.length, self.stride, self.edge = intervals, length, stride, edge
        counts = count_tiles(intervals.ends - intervals.starts, length, stride, edge)
        self._firsts = np.concatenate([[0], np.cumsum(counts)])
        self.count = int(self._firsts[-1])
        # The tiles that are kept come in runs. Each run's first window, and the tiles skipped before it.
        self._run_firsts = np.zeros(1, np.int64)
        self._run_skips = np.zeros(1, np.int64)

    def place(self, windows: Integers) -> tuple[Integers, Integers]:
        """Each window's interval and start."""
        if self.count < self._firsts[-1]:
            windows = windows + self._run_skips[self._run_firsts.searchsorted(windows, "right") - 1]
        return self._place_tiles(windows)

    def _place_tiles(self, tiles: Integers) -> tuple[Integers, Integers]:
        intervals, offsets = locate_tiles(self._firsts, tiles, self.stride)
        starts = self.intervals.starts[intervals] + offsets
        if self.edge == "shift":
            starts = np.minimum(starts, self.intervals.ends[intervals] - self.length)
        return intervals, starts

    def skip_unknown(self, genome: Genome, max_n_fraction: float) -> None:
        """Drops the windows with more than this share of N, padding included. It reads every interval."""
        # Where keeping starts and stops, in turn.
        changes = []
        tiles_per_read = max(1, CHUNK // max(self.stride, 64))
        tile = 0
        while tile < self.count:
            tiles = np.arange(tile, min(tile + tiles_per_read, self.count))
            kept = self._count_unknown(genome, tiles) / self.length <= max_n_fraction
            changes.append(tile + np.flatnonzero(np.diff(kept, prepend=False, append=False)))
            tile += len(kept)
        run_starts, run_ends = np.concatenate(changes).reshape(-1, 2).T
        firsts = np.concatenate([[0], np.cumsum(run_ends - run_starts)])
        self.count = int(firsts[-1])
        self._run_firsts = firsts[:-1]
        self._run_skips = run_starts - self._run_firsts

    def _count_unknown(self, genome: Genome, tiles: Integers) -> Integers:
        """For as many of the first `tiles` as one chunk of bases covers."""
        intervals, starts = self._place_tiles(tiles)
        ends = np.minimum(starts + self.length, self.intervals.ends[intervals])
        # Tiles that touch are read as one stretch, and the stretches are joined.
        previous_ends = np.roll(ends, 1)
        opens = (np.diff(intervals, prepend=-1) != 0) | (starts > previous_ends)
        joined_ends = np.cumsum(ends - np.where(opens, starts, previous_ends))
        count = int(joined_ends.searchsorted(CHUNK + self.length, "right"))
        firsts = np.flatnonzero(opens[:count])
        lasts = np.append(firsts[1:], count) - 1
        bases = genome.fetch(
            self.intervals.contigs[intervals[firsts]], starts[firsts], ends[lasts] - starts[firsts]
        )
        unknown = np.flatnonzero(bases | _LOWER_CASE_BIT == ord("n"))
        sizes, joined_ends = (ends - starts)[:count], joined_ends[:count]
        counts: Integers = unknown.searchsorted(joined_ends) - unknown.searchsorted(joined_ends - sizes)
        return counts + self.length - sizes
