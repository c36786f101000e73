"""Which spans of a block become rows, in batches of a bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gputok.io.arrays import Integers
from gputok.io.shards.options import ShardOptions
from gputok.tiling import count_tiles

_MOST_WINDOWS = 1 << 16


class RowSpans(NamedTuple):
    """For each row: its record in the block, where it starts in that record, and its length."""

    records: Integers
    offsets: Integers
    lengths: Integers


def plan_rows(lengths: Integers, options: ShardOptions, batch_bytes: int) -> Iterator[RowSpans]:
    """A span longer than `batch_bytes` is alone in its batch."""
    if options.window is not None:
        yield from _windows(lengths, options.window, options, batch_bytes)
        return
    long = np.flatnonzero(lengths > batch_bytes).tolist()
    for first, last in pairwise(sorted({0, *long, *(index + 1 for index in long), len(lengths)})):
        yield RowSpans(np.arange(first, last), np.zeros(last - first, np.int64), lengths[first:last])


def _windows(lengths: Integers, window: int, options: ShardOptions, batch_bytes: int) -> Iterator[RowSpans]:
    stride = options.stride or window
    counts = count_tiles(lengths, window, stride, "drop" if options.drop_short else "pad")
    if not options.drop_short:
        # An empty record keeps one row.
        counts = np.maximum(counts, 1)
    firsts = np.cumsum(counts) - counts
    total = int(counts.sum())
    step = min(max(batch_bytes // max(min(window, int(lengths.max(initial=0))), 1), 1), _MOST_WINDOWS)
    for first in range(0, total, step):
        tiles = np.arange(first, min(first + step, total))
        records = firsts.searchsorted(tiles, "right") - 1
        offsets = (tiles - firsts[records]) * stride
        yield RowSpans(records, offsets, np.minimum(lengths[records] - offsets, window))
