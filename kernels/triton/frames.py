"""Part of split: cuts each gap into frames of a fixed number of letters, such as k-mers and codons."""

import torch
import triton.language as tl

from gputok.kernels import tables
from gputok.kernels.triton.common import any_of, tile_positions
from gputok.kernels.triton.launch import device_function, kernel
from gputok.kernels.triton.stream import WORD_START, Stream, empty_stream, is_gap_edge, separator

TAIL_LETTERS = tl.constexpr(tables.TAIL_LETTERS)
TAIL_NONE = tl.constexpr(tables.TAIL_NONE)


def cut_frames(stream: Stream, split: tables.SplitTables, letter_count: int) -> Stream:
    """A new stream in which each frame is a word. Position i moves to i * `split.frame_overlap`."""
    assert find_last_edges_kernel.tile.size == cut_frames_kernel.tile.size
    last_edges = stream.symbols.new_zeros(stream.size // cut_frames_kernel.tile.size + 1, dtype=torch.int64)
    find_last_edges_kernel(
        stream.size, symbols=stream.symbols, last_edges=last_edges, letter_count=letter_count
    )
    framed = empty_stream(
        stream.size * split.frame_overlap, letter_count, stream.offsets is not None, stream.symbols.device
    )
    cut_frames_kernel(
        stream.size,
        symbols=stream.symbols,
        offsets=stream.offsets,
        last_edges=last_edges.cummax(0).values,
        framed=framed.symbols,
        framed_offsets=framed.offsets,
        letter_count=letter_count,
        SIZE=split.frame_size,
        STRIDE=split.frame_stride,
        TAIL=split.frame_tail,
    )
    return framed


@kernel(1024, warps=4, aligned=("symbols",))
def find_last_edges_kernel(
    symbols: tl.tensor, last_edges: tl.tensor, letter_count: tl.int64, TILE: tl.constexpr
) -> None:
    """Writes the position of the last gap edge in tile i, or 0, to `last_edges[i + 1]`."""
    at = tile_positions(TILE)
    edges = tl.where(is_gap_edge(tl.load(symbols + at), letter_count), at, 0)
    tl.store(last_edges + tl.program_id(0) + 1, tl.max(edges))


@device_function
def greater(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.maximum(left, right)


@kernel(1024, warps=4, aligned=("symbols",))
def cut_frames_kernel(
    symbols: tl.tensor,
    offsets: tl.tensor,
    last_edges: tl.tensor,
    framed: tl.tensor,
    framed_offsets: tl.tensor,
    letter_count: tl.int64,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    TAIL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Copies `symbols` and `offsets` (or None) to `framed` and `framed_offsets`, one word for each frame.

    `last_edges[i]` is the position of the last gap edge before tile i. Frames may overlap, so each position
    owns SLOTS places in `framed`. The STRIDE positions from a frame's start write it out between them, and
    fill their spare places with separators.
    """
    SLOTS: tl.constexpr = (SIZE + STRIDE - 1) // STRIDE
    lane = tl.arange(0, TILE)
    first = tl.program_id(0).to(tl.int64) * TILE
    # 1. How many letters of its gap stand before each position.
    is_edge = is_gap_edge(tl.load(symbols + first + lane), letter_count)
    edge = tl.where(is_edge, lane, -1)
    if any_of(is_edge) & any_of(~is_edge):
        edge = tl.associative_scan(edge, 0, greater)
    # Only the phase of a far edge matters, so that 32 bits are enough.
    far = first - tl.load(last_edges + tl.program_id(0))
    far = tl.where(far > SIZE, SIZE + (far - SIZE) % STRIDE, far).to(tl.int32)
    before = tl.maximum(lane - tl.where(edge < 0, -far, edge) - 1, 0)
    # 2. How many are left from it on, up to SIZE.
    left, going = tl.zeros_like(lane), ~is_edge
    for distance in range(1, SIZE + 1):
        left += going.to(tl.int32)
        going &= ~is_gap_edge(tl.load(symbols + first + lane + distance, going, other=0), letter_count)
    # 3. Whether it helps to write a frame, or lies in the tail that no frame covers.
    phase, gap = before % STRIDE, before + left
    in_frame = ~is_edge & (phase + left >= SIZE)
    covered = tl.where(gap >= SIZE, (gap - SIZE) // STRIDE * STRIDE + SIZE, 0)
    in_tail = ~is_edge & ~in_frame & (before >= covered) & (TAIL != TAIL_NONE)
    starts_word = is_edge | (before == covered) | (TAIL == TAIL_LETTERS)
    # 4. Fill its places.
    for slot in range(SLOTS):
        letter = phase * SLOTS + slot
        source = first + tl.where(in_frame, lane - phase + letter, lane)
        is_used = tl.where(in_frame, letter < SIZE, (is_edge | in_tail) & (slot == 0))
        symbol = tl.where(is_used, tl.load(symbols + source, is_used, other=0), separator(letter_count))
        target = (first + lane) * SLOTS + slot
        tl.store(
            framed + target, symbol | tl.where(tl.where(in_frame, letter == 0, starts_word), WORD_START, 0)
        )
        if offsets is not None:
            for end in tl.static_range(2):
                tl.store(
                    framed_offsets + target * 2 + end, tl.load(offsets + source * 2 + end, is_used), is_used
                )
