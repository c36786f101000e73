"""The end of the model stage: from a candidate at every position to the tokens.

The tokens are the candidates met by a walk that starts at position 0 and steps by each one's length. To take
that walk in parallel, the stream is cut into blocks. The walk enters a block less than the longest token's
length in, and blocks.py finds out where. Every block is then walked twice, to count its tokens and to write
them.
"""

import torch
import triton.language as tl
from torch import Tensor

from gputok.kernels.tables import ModelTables
from gputok.kernels.triton.blocks import block_size_for, find_entries
from gputok.kernels.triton.common import any_of, provided, tile_positions
from gputok.kernels.triton.launch import device_function, kernel
from gputok.kernels.triton.stream import END_OF_FIRST_TEXT, UNKNOWN_LETTER, WORD_START, Candidates, Stream

_PAST_ANY_OFFSET = 2**62


def collect_tokens(
    stream: Stream, candidates: Candidates, text_edges: Tensor, model: ModelTables
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The ids (int32), their offsets or None, and the number of ids before each of `text_edges`."""
    first_end = END_OF_FIRST_TEXT.value
    ends = torch.arange(
        first_end, first_end - len(text_edges), -1, dtype=torch.int32, device=text_edges.device
    )
    candidates.ids.scatter_(0, text_edges, ends)
    block_size = block_size_for(model.longest_token)
    blocks = stream.size // block_size
    exits = candidates.lengths.new_empty((blocks, model.longest_token))
    find_exits_kernel(
        exits.numel(),
        exits=exits,
        lengths=candidates.lengths,
        blocks=blocks,
        block_size=block_size,
        ways=model.longest_token,
    )
    walk = {
        "entries": find_entries(exits),
        "symbols": stream.symbols,
        "candidates": candidates.ids,
        "lengths": candidates.lengths,
        "blocks": blocks,
        "block_size": block_size,
        "unk_id": model.unk_id,
        "fuse_unk": int(model.fuse_unk),
    }
    counts = text_edges.new_empty(blocks)
    count_tokens_kernel(blocks, counts=counts, **walk)
    ids, text_ends = torch.empty_like(candidates.ids), torch.empty_like(text_edges)
    offsets = None if stream.offsets is None else torch.full_like(stream.offsets, _PAST_ANY_OFFSET)
    write_tokens_kernel(
        blocks,
        ids=ids,
        offsets=offsets,
        text_ends=text_ends,
        totals=counts.cumsum(0),
        symbol_offsets=stream.offsets,
        **walk,
    )
    return ids, offsets, text_ends


@kernel(128, warps=2, interpreted_size=16384)
def find_exits_kernel(
    exits: tl.tensor,
    lengths: tl.tensor,
    blocks: tl.int64,
    block_size: tl.int64,
    ways: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """A lane for each `exits[block, entry]` walks from there, and writes how far past the block it ends."""
    walk = tile_positions(TILE)
    real, size = walk < blocks * ways, block_size.to(tl.int32)
    block = lengths + walk // ways * block_size
    at = tl.where(real, (walk % ways).to(tl.int32), size)
    while any_of(at < size):
        for _ in tl.static_range(4):
            at += tl.load(block + at, at < size, other=0).to(tl.int32)
    tl.store(exits + walk, (at - size).to(tl.int16), real)


@device_function
def visit(
    symbols: tl.tensor,
    candidates: tl.tensor,
    position: tl.tensor,
    length: tl.tensor,
    live: tl.tensor,
    unk_id: tl.tensor,
    fuse_unk: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The candidate at a position of the walk, whether it gives a token, and whether it fuses with the next.

    Of a run of unknown letters that fuses, the last gives the token.
    """
    candidate = tl.load(candidates + position, live, other=-1)
    unknown = provided(candidate == UNKNOWN_LETTER, unk_id >= 0)
    fuses = (
        tl.load(candidates + position + length, provided(unknown, fuse_unk != 0), other=0) == UNKNOWN_LETTER
    )
    fuses &= tl.load(symbols + position + length, fuses, other=0) & WORD_START == 0
    return tl.where(unknown, unk_id.to(tl.int32), candidate), (candidate >= 0) | (unknown & ~fuses), fuses


@kernel(64, warps=2, interpreted_size=1024)
def count_tokens_kernel(
    counts: tl.tensor,
    entries: tl.tensor,
    symbols: tl.tensor,
    candidates: tl.tensor,
    lengths: tl.tensor,
    blocks: tl.int64,
    block_size: tl.int64,
    unk_id: tl.int64,
    fuse_unk: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """A lane for each block walks it from its entry, and writes its number of tokens to `counts`."""
    block = tile_positions(TILE)
    real, size, first = block < blocks, block_size.to(tl.int32), block * block_size
    at = tl.where(real, tl.load(entries + block, real, other=0).to(tl.int32), size)
    count = tl.zeros_like(at)
    while any_of(at < size):
        length = tl.load(lengths + first + at, at < size, other=0).to(tl.int32)
        _, emits, _ = visit(symbols, candidates, first + at, length, at < size, unk_id, fuse_unk)
        count += emits.to(tl.int32)
        at += length
    tl.store(counts + block, count, real)


@kernel(64, warps=2, interpreted_size=1024)
def write_tokens_kernel(
    ids: tl.tensor,
    offsets: tl.tensor,
    text_ends: tl.tensor,
    totals: tl.tensor,
    entries: tl.tensor,
    symbols: tl.tensor,
    symbol_offsets: tl.tensor,
    candidates: tl.tensor,
    lengths: tl.tensor,
    blocks: tl.int64,
    block_size: tl.int64,
    unk_id: tl.int64,
    fuse_unk: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """A lane for each block walks it from its entry, and writes `ids`, `offsets` (or None) and `text_ends`.

    `totals` has the number of tokens up to the end of each block. A fused unknown token can span blocks, so
    each of its letters lowers the token's first offset atomically.
    """
    block = tile_positions(TILE)
    real, size, first = block < blocks, block_size.to(tl.int32), block * block_size
    at = tl.where(real, tl.load(entries + block, real, other=0).to(tl.int32), size)
    slot = tl.load(totals + block - 1, real & (block > 0), other=0)
    while any_of(at < size):
        position = first + at
        length = tl.load(lengths + position, at < size, other=0).to(tl.int32)
        id, emits, fuses = visit(symbols, candidates, position, length, at < size, unk_id, fuse_unk)
        tl.store(ids + slot, id, emits)
        tl.store(text_ends + (END_OF_FIRST_TEXT - id), slot, id <= END_OF_FIRST_TEXT)
        if offsets is not None:
            begin = tl.load(symbol_offsets + position * 2, emits | fuses, other=0)
            tl.atomic_min(offsets + slot * 2, begin, emits | fuses)
            tl.store(
                offsets + slot * 2 + 1, tl.load(symbol_offsets + (position + length) * 2 - 1, emits), emits
            )
        slot += emits.to(tl.int64)
        at += length
