"""join, first step: where words start.

All of join works on one flat int32 stream of symbols. An edge symbol stands first and after each text, and
edges fill the rest, to a whole number of tiles and beyond, so no walk along a word needs a bounds check.
"""

import triton.language as tl

from gputok.kernels.triton.common import (
    BREAK_AFTER,
    BREAK_BEFORE,
    GROUP_SHIFT,
    INERT,
    NO_TOKEN,
    SEPARATOR,
    STRIPPABLE,
    SYMBOL,
    TAIL_LETTERS,
    TAIL_NONE,
    UNKNOWN_LETTER,
    WORD_START,
    any_of,
    tile_positions,
)
from gputok.kernels.triton.launch import device_function, kernel


@device_function
def is_gap_edge(symbol: tl.tensor, letter_count: tl.tensor) -> tl.tensor:
    return symbol & SYMBOL >= letter_count.to(tl.int32) - 1


@device_function
def traits_of(traits: tl.tensor, symbol: tl.tensor, letter_count: tl.tensor) -> tl.tensor:
    return tl.load(traits + tl.minimum(symbol & SYMBOL, letter_count.to(tl.int32)))


@kernel(1024, warps=4)
def strip_gaps(
    symbols: tl.tensor, traits: tl.tensor, letter_count: tl.int64, direction: tl.int64, TILE: tl.constexpr
) -> None:
    """From each edge, turns whitespace into separators."""
    at = tile_positions(TILE)
    going = is_gap_edge(tl.load(symbols + at), letter_count) & (at + direction >= 0)
    while any_of(going):
        at += direction
        going &= traits_of(traits, tl.load(symbols + at, going, other=0), letter_count) & STRIPPABLE != 0
        tl.store(symbols + at, letter_count.to(tl.int32) - 2, going)


@kernel(1024, warps=4, aligned=("symbols",))
def find_last_edges(
    symbols: tl.tensor, last_edges: tl.tensor, letter_count: tl.int64, TILE: tl.constexpr
) -> None:
    at = tile_positions(TILE)
    edges = tl.where(is_gap_edge(tl.load(symbols + at), letter_count), at, 0)
    tl.store(last_edges + tl.program_id(0) + 1, tl.max(edges))


@device_function
def greater(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.maximum(left, right)


@kernel(1024, warps=4, aligned=("symbols",))
def cut_frames(
    symbols: tl.tensor,
    offsets: tl.tensor,
    last_edges: tl.tensor,  # the last edge before each tile
    framed: tl.tensor,
    framed_offsets: tl.tensor,
    letter_count: tl.int64,
    WITH_OFFSETS: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    TAIL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Writes each frame out as a word. Position i owns SLOTS slots from i * SLOTS; spare ones separate."""
    SLOTS: tl.constexpr = (SIZE + STRIDE - 1) // STRIDE
    lane = tl.arange(0, TILE)
    first = tl.program_id(0).to(tl.int64) * TILE
    is_edge = is_gap_edge(tl.load(symbols + first + lane), letter_count)
    edge = tl.where(is_edge, lane, -1)
    if any_of(is_edge) & any_of(~is_edge):
        edge = tl.associative_scan(edge, 0, greater)
    # Only the phase of a far edge matters, so that 32 bits are enough.
    far = first - tl.load(last_edges + tl.program_id(0))
    far = tl.where(far > SIZE, SIZE + (far - SIZE) % STRIDE, far).to(tl.int32)
    before = tl.maximum(lane - tl.where(edge < 0, -far, edge) - 1, 0)
    left, going = tl.zeros_like(lane), ~is_edge
    for distance in range(1, SIZE + 1):
        left += going.to(tl.int32)
        going &= ~is_gap_edge(tl.load(symbols + first + lane + distance, going, other=0), letter_count)
    phase, gap = before % STRIDE, before + left
    in_frame = ~is_edge & (phase + left >= SIZE)
    covered = tl.where(gap >= SIZE, (gap - SIZE) // STRIDE * STRIDE + SIZE, 0)
    in_tail = ~is_edge & ~in_frame & (before >= covered) & (TAIL != TAIL_NONE)
    starts_word = is_edge | (before == covered) | (TAIL == TAIL_LETTERS)
    for slot in range(SLOTS):
        letter = phase * SLOTS + slot
        source = first + tl.where(in_frame, lane - phase + letter, lane)
        is_used = tl.where(in_frame, letter < SIZE, (is_edge | in_tail) & (slot == 0))
        symbol = tl.where(is_used, tl.load(symbols + source, is_used, other=0), letter_count.to(tl.int32) - 2)
        target = (first + lane) * SLOTS + slot
        tl.store(
            framed + target, symbol | tl.where(tl.where(in_frame, letter == 0, starts_word), WORD_START, 0)
        )
        if WITH_OFFSETS:
            for end in tl.static_range(2):
                tl.store(
                    framed_offsets + target * 2 + end, tl.load(offsets + source * 2 + end, is_used), is_used
                )


@kernel(1024, warps=4, aligned=("symbols", "candidates", "steps"))
def mark_words(
    symbols: tl.tensor,
    candidates: tl.tensor,
    steps: tl.tensor,
    traits: tl.tensor,
    letter_count: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """Flags the symbols in place, and gives each the token and step that hold if nothing matches."""
    at = tile_positions(TILE)
    symbol = tl.load(symbols + at)
    own = traits_of(traits, symbol, letter_count)
    previous = traits_of(traits, tl.load(symbols + tl.maximum(at - 1, 0)), letter_count)
    starts_word = (previous & BREAK_AFTER) | (own & BREAK_BEFORE) | ((previous ^ own) >> GROUP_SHIFT) != 0
    finished = (symbol & SYMBOL) - letter_count.to(tl.int32)
    is_inert = (finished >= 0) | (own & SEPARATOR != 0)
    tl.store(symbols + at, symbol | tl.where(starts_word, WORD_START, 0) | tl.where(is_inert, INERT, 0))
    tl.store(candidates + at, tl.where(is_inert, tl.maximum(finished, NO_TOKEN), UNKNOWN_LETTER))
    tl.store(steps + at, tl.full((TILE,), 1, tl.int16))
