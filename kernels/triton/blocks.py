"""Runs a left-to-right walk over all blocks of a stream at once.

A walk enters each block in one of a few ways, numbered from 0: at one of its first positions, or in one of an
automaton's states. The caller tries them all, and notes in `exits` (int16 [blocks, ways]) how each enters the
next block. From those, `find_entries` works out how the one true walk enters each block:

1. Each group of blocks gets its exits from those of its members, and so on up to a single group.
2. The walk enters that group in way 0. Each group hands its entry down to its members.
"""

import triton.language as tl
from torch import Tensor

from gputok.kernels.triton.common import tile_positions
from gputok.kernels.triton.launch import INTERPRETED, kernel

GROUP = tl.constexpr(32)
# The interpreter's time goes by the steps of the longest walk.
_BLOCK = 8 if INTERPRETED else 128


def block_size_for(ways: int) -> int:
    """Larger blocks keep the table of exits small where there are many ways."""
    return _BLOCK if ways <= 512 else 8 * _BLOCK


def find_entries(exits: Tensor) -> Tensor:
    """int16 [blocks]."""
    members, ways = exits.shape
    groups = -(-members // GROUP.value)
    group_entries = None
    if groups > 1:
        group_exits = exits.new_empty((groups, ways))
        find_group_exits_kernel(
            groups * ways, exits=group_exits, member_exits=exits, members=members, ways=ways
        )
        group_entries = find_entries(group_exits)
    entries = exits.new_empty(members)
    hand_down_entries_kernel(
        groups, member_entries=entries, entries=group_entries, member_exits=exits, members=members, ways=ways
    )
    return entries


@kernel(128, warps=4, interpreted_size=16384)
def find_group_exits_kernel(
    exits: tl.tensor, member_exits: tl.tensor, members: tl.int64, ways: tl.int64, TILE: tl.constexpr
) -> None:
    """A lane for each item of `exits` [groups, ways] follows its way through the group's members."""
    walk = tile_positions(TILE)
    first, way = walk // ways * GROUP, (walk % ways).to(tl.int16)
    for member in range(GROUP):
        way = tl.load(member_exits + (first + member) * ways + way, first + member < members, other=0)
    tl.store(exits + walk, way, first < members)


@kernel(32, warps=1, interpreted_size=1024)
def hand_down_entries_kernel(
    member_entries: tl.tensor,
    entries: tl.tensor,
    member_exits: tl.tensor,
    members: tl.int64,
    ways: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """A lane for each group follows the group's entry through its members. The top group has no `entries`."""
    group = tile_positions(TILE)
    first = group * GROUP
    way = (
        tl.zeros((TILE,), tl.int16) if entries is None else tl.load(entries + group, first < members, other=0)
    )
    for member in range(GROUP):
        tl.store(member_entries + first + member, way, first + member < members)
        way = tl.load(member_exits + (first + member) * ways + way, first + member < members, other=0)
