"""join, last step: the tokens are the candidates met by walking the stream from its start, step by step.

The stream is cut into blocks, and a walk enters each less than `reach` positions in. For every such entry,
`exits` (int16 [blocks, reach]) says how far into the next block the walk comes out. Groups of blocks get
their exits from those, and so on up to one group; the true entries then flow back down, and every block is
walked at once. One lane does one walk.
"""

import triton.language as tl

from gputok.kernels.triton.common import (
    END_OF_FIRST_TEXT,
    UNKNOWN_LETTER,
    WORD_START,
    any_of,
    provided,
    tile_positions,
)
from gputok.kernels.triton.launch import kernel

GROUP = tl.constexpr(32)


@kernel(128, warps=2, interpreted_size=16384)
def find_block_exits(
    exits: tl.tensor,
    steps: tl.tensor,
    blocks: tl.int64,
    block_size: tl.int64,
    reach: tl.int64,
    TILE: tl.constexpr,
) -> None:
    walk = tile_positions(TILE)
    real, size = walk < blocks * reach, block_size.to(tl.int32)
    block = steps + walk // reach * block_size
    at = tl.where(real, (walk % reach).to(tl.int32), size)
    while any_of(at < size):
        for _ in tl.static_range(4):
            at += tl.load(block + at, at < size, other=0).to(tl.int32)
    tl.store(exits + walk, (at - size).to(tl.int16), real)


@kernel(128, warps=4, interpreted_size=16384)
def find_group_exits(
    exits: tl.tensor, member_exits: tl.tensor, members: tl.int64, reach: tl.int64, TILE: tl.constexpr
) -> None:
    walk = tile_positions(TILE)
    first, at = walk // reach * GROUP, (walk % reach).to(tl.int16)
    for member in range(GROUP):
        at = tl.load(member_exits + (first + member) * reach + at, first + member < members, other=0)
    tl.store(exits + walk, at, first < members)


@kernel(32, warps=1, interpreted_size=1024)
def hand_down_entries(
    member_entries: tl.tensor,
    entries: tl.tensor,
    member_exits: tl.tensor,
    members: tl.int64,
    reach: tl.int64,
    TILE: tl.constexpr,
) -> None:
    group = tile_positions(TILE)
    first = group * GROUP
    at = tl.load(entries + group, (group > 0) & (first < members), other=0)
    for member in range(GROUP):
        tl.store(member_entries + first + member, at, first + member < members)
        at = tl.load(member_exits + (first + member) * reach + at, first + member < members, other=0)


@kernel(64, warps=2, interpreted_size=1024)
def collect(
    tallies: tl.tensor,  # each block's number of tokens; when WRITES, the running totals of those
    entries: tl.tensor,
    symbols: tl.tensor,
    symbol_offsets: tl.tensor,
    candidates: tl.tensor,
    steps: tl.tensor,
    ids: tl.tensor,
    offsets: tl.tensor,
    text_ends: tl.tensor,
    blocks: tl.int64,
    block_size: tl.int64,
    unk_id: tl.int64,
    fuse_unk: tl.int64,
    WRITES: tl.constexpr,
    WITH_OFFSETS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    block = tile_positions(TILE)
    real, size, first = block < blocks, block_size.to(tl.int32), block * block_size
    at = tl.where(real, tl.load(entries + block, real, other=0).to(tl.int32), size)
    rank = tl.load(tallies + block - 1, real & (block > 0), other=0) if WRITES else tl.zeros_like(block)
    while any_of(at < size):
        live, position = at < size, first + at
        token = tl.load(candidates + position, live, other=-1)
        step = tl.load(steps + position, live, other=0).to(tl.int32)
        unknown = provided(token == UNKNOWN_LETTER, unk_id >= 0)
        # Of a run of unknown letters, the last gives the token.
        fuses = (
            tl.load(candidates + position + 1, provided(unknown, fuse_unk != 0), other=0) == UNKNOWN_LETTER
        )
        fuses &= tl.load(symbols + position + 1, fuses, other=0) & WORD_START == 0
        emits = (token >= 0) | (unknown & ~fuses)
        if WRITES:
            tl.store(ids + rank, tl.where(unknown, unk_id.to(tl.int32), token), emits)
            tl.store(text_ends + (END_OF_FIRST_TEXT - token), rank, token <= END_OF_FIRST_TEXT)
            if WITH_OFFSETS:
                begin = tl.load(symbol_offsets + position * 2, emits | fuses, other=0)
                tl.atomic_min(offsets + rank * 2, begin, emits | fuses)
                tl.store(
                    offsets + rank * 2 + 1, tl.load(symbol_offsets + (position + step) * 2 - 1, emits), emits
                )
        rank += emits.to(tl.int64)
        at += step
    if not WRITES:
        tl.store(tallies + block, rank, real)
