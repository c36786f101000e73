"""Where windows lie: arithmetic on intervals, with nothing stored for each window."""

from __future__ import annotations

from array import array

import numpy as np

from gputok.data.datasets import _tiling
from gputok.io.arrays import LOWER_CASE_BIT, Integers
from gputok.io.genome import Genome
from gputok.io.genome.base import CHUNK
from gputok.io.intervals.regions import Regions, merge_ranges
from gputok.tiling import Edge, count_tiles

# The most that a window shifts and the key of that draw; the probability that it changes strand, and its key.
Moves = tuple[int, int, float, int]
_NO_MOVES = (0, 0, 0.0, 0)
# The number of windows. Then for each run: its first window, and how many tiles were skipped before it.
_Runs = tuple[int, Integers, Integers]


class Tiling:
    """Windows of `length` bases, one every `stride`, from the start of each interval."""

    def __init__(self, genome: Genome, intervals: Regions, length: int, stride: int, edge: Edge) -> None:
        self.intervals, self.length, self.stride, self.edge = intervals, length, stride, edge
        self._genome = genome
        counts = count_tiles(intervals.ends - intervals.starts, length, stride, edge)
        self._firsts = np.concatenate([[0], np.cumsum(counts)])
        numbers = (self._firsts, intervals.contigs, intervals.starts, intervals.ends)
        firsts, contigs, starts, ends = (np.ascontiguousarray(column, np.int64) for column in numbers)
        minus = np.ascontiguousarray(intervals.minus, np.bool_)
        self._tiles = (length, stride, edge == "shift", firsts, contigs, starts, ends, minus, genome.lengths)
        # Where each range of tiles that is left out starts and ends.
        self.skipped = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._skip(*self.skipped)
        self._every_tile: _Runs = self._runs

    def _skip(self, starts: Integers, ends: Integers) -> None:
        """Leaves out these ranges of tiles too. The tiles that are kept are the windows, and come in runs."""
        self.skipped = starts, ends = merge_ranges(*map(np.append, self.skipped, (starts, ends)))
        skips = np.append(0, np.cumsum(ends - starts))
        self.count = int(self._firsts[-1] - skips[-1])
        self._runs: _Runs = (self.count, np.append(0, ends) - skips, skips)

    def locate(
        self, windows: Integers | array[int], moves: Moves = _NO_MOVES, counts_skipped: bool = False
    ) -> tuple[Regions, Integers]:
        """The windows without their padding, and the interval that each is a tile of.

        With `counts_skipped`, they are numbered as tiles, so the ones that are left out count too.
        """
        found, minus = np.empty((4, len(windows)), np.int64), np.empty(len(windows), np.bool_)
        settings = (self._every_tile if counts_skipped else self._runs) + self._tiles + moves
        _tiling.locate(windows, *settings, found, minus)
        return Regions(found[0], found[1], found[2], minus), found[3]

    def has_padding(self) -> bool:
        lasts, _ = self.locate(self._firsts[1:][np.diff(self._firsts) > 0] - 1, counts_skipped=True)
        return bool((lasts.ends - lasts.starts < self.length).any())

    def skip_overlaps(self, avoided: Regions, max_shift: int) -> None:
        """Drops the windows that a shift could bring into `avoided`."""
        owners, lows, highs = self.intervals.widened(max_shift).overlaps(avoided, self._genome)
        starts, ends = self.intervals.starts[owners], self.intervals.ends[owners]
        lows, highs, counts = lows - max_shift, highs + max_shift, np.diff(self._firsts)[owners]
        # The first tile that ends after `lows`, and the first that starts at `highs` or later.
        firsts, stops = (lows - self.length - starts) // self.stride + 1, -((starts - highs) // self.stride)
        if self.edge == "shift":
            stops = np.where(ends - self.length < highs, counts, stops)
        self._skip(
            self._firsts[owners] + firsts.clip(0, counts), self._firsts[owners] + stops.clip(0, counts)
        )

    def skip_unknown(self, max_n_fraction: float) -> None:
        """Drops the windows with more than this share of N, padding included. It reads every interval."""
        # Where skipping starts and stops, in turn.
        changes = []
        tiles_per_read = max(1, CHUNK // max(self.stride, 64))
        tile = 0
        while tile < self._firsts[-1]:
            tiles = np.arange(tile, min(tile + tiles_per_read, self._firsts[-1]))
            skipped = self._count_unknown(tiles) / self.length > max_n_fraction
            changes.append(tile + np.flatnonzero(np.diff(skipped, prepend=False, append=False)))
            tile += len(skipped)
        self._skip(*np.concatenate(changes).reshape(-1, 2).T)

    def _count_unknown(self, tiles: Integers) -> Integers:
        """For as many of the first `tiles` as one chunk of bases covers."""
        found, intervals = self.locate(tiles, counts_skipped=True)
        starts, ends = found.starts, found.ends
        # Tiles that touch are read as one stretch, and the stretches are joined.
        previous_ends = np.roll(ends, 1)
        opens = (np.diff(intervals, prepend=-1) != 0) | (starts > previous_ends)
        joined_ends = np.cumsum(ends - np.where(opens, starts, previous_ends))
        count = int(joined_ends.searchsorted(CHUNK + self.length, "right"))
        firsts = np.flatnonzero(opens[:count])
        lasts = np.append(firsts[1:], count) - 1
        bases = self._genome.fetch(found.contigs[firsts], starts[firsts], ends[lasts] - starts[firsts])
        unknown = np.flatnonzero(bases | LOWER_CASE_BIT == ord("n"))
        sizes, joined_ends = (ends - starts)[:count], joined_ends[:count]
        counts: Integers = unknown.searchsorted(joined_ends) - unknown.searchsorted(joined_ends - sizes)
        return counts + self.length - sizes
