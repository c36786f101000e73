"""Tries as flat arrays, in the layout that kernels/tables.py describes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gputok.compiler.unicode import points_of
from gputok.definition.fields import unsupported
from gputok.kernels.tables import Int32s, Int64s

_EMPTY = (0, 1, 0, -1)
_MOST_NODES = 2**24


def build_trie(mapping: Mapping[str, int]) -> Int32s:
    """A key's code points are its steps."""
    keys = sorted(mapping)
    points = points_of("".join(keys))
    lengths = np.array([len(key) for key in keys], np.int64)
    values = np.array([mapping[key] for key in keys], np.int64)
    # For each key that goes on: where its next step is in `points`, where it ends, and its node in the level.
    ends = lengths.cumsum()
    at, nodes = ends - lengths, np.zeros_like(ends)
    # A level at a time, so that the nodes which every walk visits lie together.
    levels, size, width = [], 0, 1
    while width:
        size += width
        if size > _MOST_NODES:
            raise unsupported(f"a vocabulary whose trie needs more than {_MOST_NODES:,} nodes")
        level = np.full((width, 4), _EMPTY, np.int32)
        levels.append(level)
        if (ended := at == ends).any():
            level[nodes[ended], 3] = values[ended]
            at, ends, nodes, values = at[~ended], ends[~ended], nodes[~ended], values[~ended]
        if not len(at):
            break
        # Sorted keys leave a node side by side, from its lowest step to its highest.
        steps, borders = points[at], np.flatnonzero(nodes[1:] != nodes[:-1])
        firsts, lasts = np.append(0, borders + 1), np.append(borders, -1)
        lows, highs = steps[firsts], steps[lasts]
        stops = np.cumsum(highs - lows + 1)
        level[nodes[firsts], :3] = np.column_stack([size + stops - 1 - highs, lows, highs])
        at, nodes, width = at + 1, level[nodes, 0] + steps - size, int(stops[-1])
    return np.concatenate(levels)


def build_jumps(trie: Int32s, bits: int, depth: int) -> Int64s:
    """The outcome of every walk of `depth` steps from the root over letters below 2**bits."""
    codes = np.arange(1 << (bits * depth))
    nodes, best, length = np.zeros_like(codes), np.full_like(codes, -1), np.zeros_like(codes)
    alive = np.ones(len(codes), bool)
    for step in range(depth):
        letters = (codes >> (bits * step)) & ((1 << bits) - 1)
        base, low, high, _ = trie[nodes].T
        alive &= (low <= letters) & (letters <= high)
        nodes = np.where(alive, base + letters, 0)
        ends_here = alive & (trie[nodes, 3] >= 0)
        best, length = np.where(ends_here, trie[nodes, 3], best), np.where(ends_here, step + 1, length)
    goes_on = alive & (trie[nodes, 1] <= trie[nodes, 2])
    jumps: Int64s = np.where(goes_on, nodes, 0) << 32 | (best + 1) << 8 | length
    return jumps
