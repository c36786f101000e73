"""Where windows lie: arithmetic on intervals, with nothing stored for each window."""

from __future__ import annotations

import numpy as np

from gputok.io.arrays import LOWER_CASE_BIT, Integers
from gputok.io.genome import Genome
from gputok.io.genome.base import CHUNK
from gputok.io.intervals.regions import Regions, merge_ranges
from gputok.tiling import Edge, count_tiles, locate_tiles


class Tiling:
    """Windows of `length` bases, one every `stride`, from the start of each interval."""

    def __init__(self, intervals: Regions, length: int, stride: int, edge: Edge) -> None:
        self.intervals, self.length, self.stride, self.edge = intervals, length, stride, edge
        counts = count_tiles(intervals.ends - intervals.starts, length, stride, edge)
        self._firsts = np.concatenate([[0], np.cumsum(counts)])
        # Where each range of tiles that is left out starts and ends.
        self.skipped = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._skip(*self.skipped)

    def _skip(self, starts: Integers, ends: Integers) -> None:
        """Leaves out these ranges of tiles too. The tiles that are kept are the windows, and come in runs."""
        self.skipped = starts, ends = merge_ranges(*map(np.append, self.skipped, (starts, ends)))
        # For each run: how many tiles were skipped before it, and the number of its first window.
        self._run_skips = np.append(0, np.cumsum(ends - starts))
        self._run_firsts = np.append(0, ends) - self._run_skips
        self.count = int(self._firsts[-1] - self._run_skips[-1])

    def place(self, windows: Integers) -> tuple[Integers, Integers]:
        """Each window's interval and start."""
        if self.count < self._firsts[-1]:
            windows = windows + self._run_skips[self._run_firsts.searchsorted(windows, "right") - 1]
        return self._place_tiles(windows)

    def has_padding(self) -> bool:
        tiles = self._firsts[1:][np.diff(self._firsts) > 0] - 1
        intervals, starts = self._place_tiles(tiles)
        return bool((starts + self.length > self.intervals.ends[intervals]).any())

    def _place_tiles(self, tiles: Integers) -> tuple[Integers, Integers]:
        intervals, offsets = locate_tiles(self._firsts, tiles, self.stride)
        starts = self.intervals.starts[intervals] + offsets
        if self.edge == "shift":
            starts = np.minimum(starts, self.intervals.ends[intervals] - self.length)
        return intervals, starts

    def skip_overlaps(self, avoided: Regions, genome: Genome, max_shift: int) -> None:
        """Drops the windows that a shift could bring into `avoided`."""
        owners, lows, highs = self.intervals.widened(max_shift).overlaps(avoided, genome)
        starts, ends = self.intervals.starts[owners], self.intervals.ends[owners]
        lows, highs, counts = lows - max_shift, highs + max_shift, np.diff(self._firsts)[owners]
        # The first tile that ends after `lows`, and the first that starts at `highs` or later.
        firsts, stops = (lows - self.length - starts) // self.stride + 1, -((starts - highs) // self.stride)
        if self.edge == "shift":
            stops = np.where(ends - self.length < highs, counts, stops)
        self._skip(
            self._firsts[owners] + firsts.clip(0, counts), self._firsts[owners] + stops.clip(0, counts)
        )

    def skip_unknown(self, genome: Genome, max_n_fraction: float) -> None:
        """Drops the windows with more than this share of N, padding included. It reads every interval."""
        # Where skipping starts and stops, in turn.
        changes = []
        tiles_per_read = max(1, CHUNK // max(self.stride, 64))
        tile = 0
        while tile < self._firsts[-1]:
            tiles = np.arange(tile, min(tile + tiles_per_read, self._firsts[-1]))
            skipped = self._count_unknown(genome, tiles) / self.length > max_n_fraction
            changes.append(tile + np.flatnonzero(np.diff(skipped, prepend=False, append=False)))
            tile += len(skipped)
        self._skip(*np.concatenate(changes).reshape(-1, 2).T)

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
        unknown = np.flatnonzero(bases | LOWER_CASE_BIT == ord("n"))
        sizes, joined_ends = (ends - starts)[:count], joined_ends[:count]
        counts: Integers = unknown.searchsorted(joined_ends) - unknown.searchsorted(joined_ends - sizes)
        return counts + self.length - sizes
