"""Tries as flat arrays, in the layout that `Tables` describes."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

import numpy as np

from gputok.definition.fields import unsupported
from gputok.kernels.tables import Int32s, Int64s

_EMPTY = (0, 1, 0, -1)
_MOST_NODES = 2**24


def build_trie(*forests: Mapping[str, int]) -> Int32s:
    """One trie for each mapping, rooted at nodes 0, 1 and so on. A key's code points are its steps."""
    numbers: list[int] = []
    rows: list[tuple[int, int, int, int]] = []
    size = len(forests)
    # Breadth first, so that the nodes which every walk visits lie together.
    pending = deque((root, 0, sorted(forest.items())) for root, forest in enumerate(forests))
    while pending:
        node, depth, items = pending.popleft()
        value = items.pop(0)[1] if items and len(items[0][0]) == depth else -1
        numbers.append(node)
        if not items:
            rows.append((*_EMPTY[:3], value))
            continue
        low, high = ord(items[0][0][depth]), ord(items[-1][0][depth])
        base = size - low
        rows.append((base, low, high, value))
        size += high - low + 1
        if size > _MOST_NODES:
            raise unsupported(f"a vocabulary whose trie needs more than {_MOST_NODES:,} nodes")
        children: dict[str, list[tuple[str, int]]] = {}
        for item in items:
            children.setdefault(item[0][depth], []).append(item)
        pending.extend((base + ord(step), depth + 1, group) for step, group in children.items())
    trie = np.tile(np.array(_EMPTY, np.int32), (size, 1))
    trie[numbers] = rows
    return trie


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
