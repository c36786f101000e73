"""join's second step for BPE: for every position, the first piece of the rest of its word.

That piece is the only one there which stays apart from the first piece of what follows it
(gputok/compiler/merges.py). So start from the longest piece everywhere, and correct each position against
its successor until nothing changes. Equal merges resolve leftmost first, so a correction spreads leftwards
only through rising ranks and soon dies out, in a homopolymer too. The phase of a repeat, which does depend on
everything to its left, is chain.py's to find.

`longest` and `firsts` are int32 piece numbers parallel to the stream. `firsts` keeps the stream's WORD_START,
and has INERT too where there is no piece. A tile that changes marks those that look into it as stale. A few
rounds over all tiles settle almost any text, and one last sweep from right to left settles every text.
"""

import triton.language as tl

from gputok.kernels.triton.common import (
    FIRST_PAIR_MULTIPLIER,
    INERT,
    PIECE_BITS,
    SECOND_PAIR_MULTIPLIER,
    SYMBOL,
    WORD_START,
    any_of,
    tile_positions,
)
from gputok.kernels.triton.launch import device_function, kernel

# The columns of `pieces`.
SHORTER = tl.constexpr(1)
LEFT = tl.constexpr(2)
RIGHT = tl.constexpr(3)
NO_LIMIT = tl.constexpr(1 << PIECE_BITS.value)
UNCHECKED = tl.constexpr(-1)
SWEPT_TILES = tl.constexpr(1024)


@kernel(1024, warps=4, aligned=("symbols", "longest", "firsts"))
def guess_firsts(symbols: tl.tensor, longest: tl.tensor, firsts: tl.tensor, TILE: tl.constexpr) -> None:
    at = tile_positions(TILE)
    piece, symbol = tl.load(longest + at), tl.load(symbols + at)
    has_piece = (piece >= 0) & (symbol & INERT == 0)
    tl.store(firsts + at, tl.where(has_piece, piece | symbol & WORD_START, WORD_START | INERT))


@device_function
def merges_before(
    pairs: tl.tensor,
    pair_bits: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    limit: tl.tensor,
    wanted: tl.tensor,
) -> tl.tensor:
    key = left.to(tl.uint64) << PIECE_BITS | right.to(tl.uint64)
    shift = (32 - pair_bits).to(tl.uint32)
    first = tl.load(pairs + ((key * FIRST_PAIR_MULTIPLIER >> 32).to(tl.uint32) >> shift), wanted, other=-1)
    second = tl.load(pairs + ((key * SECOND_PAIR_MULTIPLIER >> 32).to(tl.uint32) >> shift), wanted, other=-1)
    key <<= PIECE_BITS
    return tl.minimum(first.to(tl.uint64) ^ key, second.to(tl.uint64) ^ key) < limit.to(tl.uint64)


@device_function
def settle_tile(
    tile: tl.tensor,
    longest: tl.tensor,
    firsts: tl.tensor,
    stale: tl.tensor,
    pieces: tl.tensor,
    pairs: tl.tensor,
    pair_bits: tl.tensor,
    letter_count: tl.tensor,
    longest_token: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    lane = tl.arange(0, TILE)
    firsts += tile * TILE
    top, stored = tl.load(longest + tile * TILE + lane), tl.load(firsts + lane)
    live, piece = stored & INERT == 0, stored & SYMBOL
    # The successor that each piece is known to stay apart from.
    checked = tl.full((TILE,), UNCHECKED, tl.int32)
    changed = live
    first_changed = tl.full((), TILE, tl.int32)
    while any_of(changed):
        successor = tl.load(firsts + lane + tl.load(pieces + piece * 4, live, other=0))
        busy = live & (successor != checked)
        # Each lane tries its piece, then all from the longest down, undoing one merge an iteration.
        previous, trial, left, right = piece, piece, piece, successor
        upcoming = tl.where(piece == top, tl.load(pieces + piece * 4 + SHORTER, busy, other=-1), top)
        limit = tl.full((TILE,), NO_LIMIT, tl.int32)
        checked = tl.where(busy, UNCHECKED, checked)
        while any_of(busy):
            tested = busy & (successor & WORD_START == 0)
            fails = merges_before(pairs, pair_bits, left, right, limit, tested)
            goes_on = tested & ~fails & (tl.maximum(left, right) >= letter_count.to(tl.int32))
            holds = busy & ~fails & ~goes_on
            piece, checked = tl.where(holds, trial, piece), tl.where(holds, successor, checked)
            undoes_left = left > right
            part = tl.load(
                pieces + tl.where(undoes_left, left * 4 + RIGHT, right * 4 + LEFT), goes_on, other=0
            )
            retries = fails & (upcoming >= 0)
            trial = tl.where(retries, upcoming, trial)
            upcoming = tl.where(retries, tl.load(pieces + trial * 4 + SHORTER, retries, other=0), upcoming)
            length = tl.load(pieces + trial * 4, retries, other=0)
            successor = tl.where(retries, tl.load(firsts + lane + length, retries, other=0), successor)
            limit = tl.where(retries, NO_LIMIT, tl.where(undoes_left, left, right + 1))
            left = tl.where(retries, trial, tl.where(undoes_left, part, left))
            right = tl.where(retries, successor, tl.where(undoes_left, right, part))
            busy = goes_on | retries
        changed = piece != previous
        tl.store(firsts + lane, piece | stored & WORD_START, changed)
        first_changed = tl.minimum(first_changed, tl.min(tl.where(changed, lane, TILE)))
        tl.debug_barrier()
    if first_changed < TILE:
        watcher = tile - 1
        while (watcher >= 0) & ((tile - watcher - 1) * TILE + first_changed < longest_token):
            tl.store(stale + watcher, tl.full((), 1, tl.int8))
            watcher -= 1


@kernel(64, warps=1, interpreted_size=4096)
def settle(
    longest: tl.tensor,
    firsts: tl.tensor,
    was_stale: tl.tensor,
    stale: tl.tensor,
    pieces: tl.tensor,
    pairs: tl.tensor,
    pair_bits: tl.int64,
    letter_count: tl.int64,
    longest_token: tl.int64,
    tiles: tl.int64,
    SWEEPS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """One round with a program a tile or, if SWEEPS, the last sweep in a single program."""
    if SWEEPS:
        end = tiles.to(tl.int64)
        while end > 0:
            nearby = end - SWEPT_TILES + tl.arange(0, SWEPT_TILES)
            tile = tl.max(tl.where(tl.load(stale + nearby, nearby >= 0, other=0) != 0, nearby, -1))
            if tile >= 0:
                settle_tile(
                    tile, longest, firsts, stale, pieces, pairs, pair_bits, letter_count, longest_token, TILE
                )
                tl.debug_barrier()
            end = tl.where(tile >= 0, tile, end - SWEPT_TILES)
    else:
        tile = tl.program_id(0).to(tl.int64)
        if tl.load(was_stale + tile) != 0:
            settle_tile(
                tile, longest, firsts, stale, pieces, pairs, pair_bits, letter_count, longest_token, TILE
            )


@kernel(1024, warps=4, aligned=("candidates", "steps", "firsts"))
def name_pieces(
    candidates: tl.tensor,
    steps: tl.tensor,
    firsts: tl.tensor,
    pieces: tl.tensor,
    piece_ids: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    at = tile_positions(TILE)
    first = tl.load(firsts + at)
    has_piece, piece = first & INERT == 0, first & SYMBOL
    tl.store(candidates + at, tl.load(piece_ids + piece, has_piece, other=0), has_piece)
    tl.store(steps + at, tl.load(pieces + piece * 4, has_piece, other=0).to(tl.int16), has_piece)
