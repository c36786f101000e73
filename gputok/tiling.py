"""Cutting intervals into windows, by arithmetic alone. Datasets and `gputok encode --window` share it."""

from __future__ import annotations

from typing import Literal

import numpy as np

from gputok.io.arrays import Integers

# What becomes of a window that would run over its interval's end: it is left out, moved back, or kept.
Edge = Literal["drop", "shift", "pad"]


def count_tiles(sizes: Integers, length: int, stride: int, edge: Edge) -> Integers:
    """How many windows of `length`, one every `stride` from the start, each interval of `sizes` gives."""
    whole = np.maximum((sizes - length) // stride + 1, 0)
    covered = np.where(whole > 0, (whole - 1) * stride + length, 0)
    # The next window starts inside the interval, and holds something that no whole window does.
    overhangs = (whole * stride < sizes) & (covered < sizes)
    counts: Integers = whole + {"drop": False, "shift": overhangs & (whole > 0), "pad": overhangs}[edge]
    return counts
