"""BPE: the candidate at each position is the first token of the encoding of the rest of its word.

Call two neighbouring tokens *compatible* if no merge would fire across their border. The first token at a
position is the only one there that is compatible with its *successor*, the first token of what follows it
(gputok/compiler/models/bpe.py). So:

1. Guess the longest token at every position.
2. Correct each position against its successor until nothing changes. Equal merges resolve leftmost first, so
   a correction spreads leftwards only through rising ranks and soon dies out, in a homopolymer too. A few
   rounds over all tiles settle almost any text, and one last sweep from right to left settles every text.
3. Turn the ranks into ids.

The phase of a repeat, which does depend on everything to its left, is chain.py's to find.

`longest` and `firsts` are int32 ranks, parallel to the stream. `firsts` keeps the stream's WORD_START, and
has INERT too where there is no token. `stale` has an int8 for each tile that must be looked at again.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from gputok.kernels import tables
from gputok.kernels.device import upload_for_good
from gputok.kernels.triton.common import SYMBOL, any_of, tile_positions
from gputok.kernels.triton.launch import device_function, kernel
from gputok.kernels.triton.models.greedy import match_longest
from gputok.kernels.triton.models.trie import upload_trie
from gputok.kernels.triton.stream import INERT, WORD_START, Candidates, Stream

RANK_BITS = tl.constexpr(tables.RANK_BITS)
FIRST_PAIR_MULTIPLIER = tl.constexpr(tables.PAIR_MULTIPLIERS[0])
SECOND_PAIR_MULTIPLIER = tl.constexpr(tables.PAIR_MULTIPLIERS[1])
# The columns of `BpeTables.tokens`.
LENGTH = tl.constexpr(0)
SHORTER = tl.constexpr(1)
LEFT = tl.constexpr(2)
RIGHT = tl.constexpr(3)
NO_LIMIT = tl.constexpr(1 << tables.RANK_BITS)
UNCHECKED = tl.constexpr(-1)
# How many marks the last sweep reads at once.
SWEPT_TILES = tl.constexpr(1024)
_ROUNDS = 3


class Merges(NamedTuple):
    """The arrays of `BpeTables` that settling reads."""

    tokens: Tensor
    pairs: Tensor


class Bpe:
    def __init__(self, model: tables.BpeTables, letter_count: int, device: torch.device) -> None:
        self._model, self._letter_count = model, letter_count
        self._trie = upload_trie(model.rank_trie, device)
        self._merges = Merges(upload_for_good(model.tokens, device), upload_for_good(model.pairs, device))
        self._token_ids = upload_for_good(model.token_ids, device)

    def candidates(self, stream: Stream) -> Candidates:
        candidates = match_longest(stream, self._trie, self._letter_count)
        firsts = guess_firsts(stream, longest=candidates.ids)
        settle(candidates.ids, firsts, self._merges, self._model, self._letter_count)
        write_candidates(candidates, firsts, self._merges.tokens, self._token_ids)
        return candidates


def guess_firsts(stream: Stream, longest: Tensor) -> Tensor:
    firsts = torch.empty_like(longest)
    guess_firsts_kernel(stream.size, symbols=stream.symbols, longest=longest, firsts=firsts)
    return firsts


@kernel(1024, warps=4, aligned=("symbols", "longest", "firsts"))
def guess_firsts_kernel(
    symbols: tl.tensor, longest: tl.tensor, firsts: tl.tensor, TILE: tl.constexpr
) -> None:
    """Fills `firsts` from `longest`. Nothing merges across a position with no token, so it starts a word."""
    at = tile_positions(TILE)
    rank, symbol = tl.load(longest + at), tl.load(symbols + at)
    has_token = (rank >= 0) & (symbol & INERT == 0)
    tl.store(firsts + at, tl.where(has_token, rank | symbol & WORD_START, WORD_START | INERT))


def settle(
    longest: Tensor, firsts: Tensor, merges: Merges, model: tables.BpeTables, letter_count: int
) -> None:
    """Corrects `firsts` in place."""
    tile_size = settle_tiles_kernel.tile.size
    tiles = len(firsts) // tile_size
    stale = firsts.new_zeros((_ROUNDS + 1, tiles), dtype=torch.int8)
    stale[0].fill_(1)
    shared = {
        "longest": longest,
        "firsts": firsts,
        "merges": merges,
        "pair_bits": model.pair_bits,
        "letter_count": letter_count,
        "longest_token": model.longest_token,
    }
    for turn in range(_ROUNDS):
        settle_tiles_kernel(len(firsts), was_stale=stale[turn], stale=stale[turn + 1], **shared)
    settle_rest_kernel(1, stale=stale[-1], tiles=tiles, TILE_SIZE=tile_size, **shared)


@kernel(64, warps=1, interpreted_size=4096)
def settle_tiles_kernel(
    longest: tl.tensor,
    firsts: tl.tensor,
    was_stale: tl.tensor,
    stale: tl.tensor,
    merges: tl.tuple,
    pair_bits: tl.int64,
    letter_count: tl.int64,
    longest_token: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """One round: settles each tile that is marked in `was_stale`, and marks the next round's in `stale`.

    A harmless race: a tile reads successors in the tiles to its right while their programs change them. If
    it reads a value that is then replaced, the program that replaces it marks this tile as stale.
    """
    tile = tl.program_id(0).to(tl.int64)
    if tl.load(was_stale + tile) != 0:
        settle_tile(tile, longest, firsts, stale, merges, pair_bits, letter_count, longest_token, TILE)


@kernel(1, warps=1)
def settle_rest_kernel(
    longest: tl.tensor,
    firsts: tl.tensor,
    stale: tl.tensor,
    merges: tl.tuple,
    pair_bits: tl.int64,
    letter_count: tl.int64,
    longest_token: tl.int64,
    tiles: tl.int64,
    TILE_SIZE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A single program settles the tiles that are still stale, from right to left.

    A tile marks only tiles to its left, so none is stale at the end.
    """
    end = tiles.to(tl.int64)
    while end > 0:
        nearby = end - SWEPT_TILES + tl.arange(0, SWEPT_TILES)
        tile = tl.max(tl.where(tl.load(stale + nearby, nearby >= 0, other=0) != 0, nearby, -1))
        if tile >= 0:
            settle_tile(
                tile, longest, firsts, stale, merges, pair_bits, letter_count, longest_token, TILE_SIZE
            )
            tl.debug_barrier()
        end = tl.where(tile >= 0, tile, end - SWEPT_TILES)


@device_function
def settle_tile(
    tile: tl.tensor,
    longest: tl.tensor,
    firsts: tl.tensor,
    stale: tl.tensor,
    merges: tl.tuple,
    pair_bits: tl.tensor,
    letter_count: tl.tensor,
    longest_token: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Corrects one tile of `firsts` until it no longer changes, and marks the tiles that looked into it.

    1. A lane is busy if its token's successor is not the one that it last checked.
    2. A busy lane tries its token, then all at its position from the longest down. To test one, it undoes
       the merges at the border from last to first, and looks up each pair that then meets there. The trial
       fails if such a pair merges before the merge just undone, and holds once both sides are letters.
    3. Lanes whose token changed store it, and the tile goes back to step 1.
    """
    tokens = merges.tokens
    lane = tl.arange(0, TILE)
    firsts += tile * TILE
    top, stored = tl.load(longest + tile * TILE + lane), tl.load(firsts + lane)
    live, rank = stored & INERT == 0, stored & SYMBOL
    checked = tl.full((TILE,), UNCHECKED, tl.int32)
    changed = live
    first_changed = tl.full((), TILE, tl.int32)
    while any_of(changed):
        # Step 1.
        successor = tl.load(firsts + lane + tl.load(tokens + rank * 4 + LENGTH, live, other=0))
        busy = live & (successor != checked)
        previous, trial, left, right = rank, rank, rank, successor
        upcoming = tl.where(rank == top, tl.load(tokens + rank * 4 + SHORTER, busy, other=-1), top)
        limit = tl.full((TILE,), NO_LIMIT, tl.int32)
        checked = tl.where(busy, UNCHECKED, checked)
        # Step 2. In each turn a lane either undoes one merge or moves on to its next trial.
        while any_of(busy):
            tested = busy & (successor & WORD_START == 0)
            fails = merges_before(merges.pairs, pair_bits, left, right, limit, tested)
            goes_on = tested & ~fails & (tl.maximum(left, right) >= letter_count.to(tl.int32))
            holds = busy & ~fails & ~goes_on
            rank, checked = tl.where(holds, trial, rank), tl.where(holds, successor, checked)
            undoes_left = left > right
            part = tl.load(
                tokens + tl.where(undoes_left, left * 4 + RIGHT, right * 4 + LEFT), goes_on, other=0
            )
            retries = fails & (upcoming >= 0)
            trial = tl.where(retries, upcoming, trial)
            upcoming = tl.where(retries, tl.load(tokens + trial * 4 + SHORTER, retries, other=0), upcoming)
            length = tl.load(tokens + trial * 4 + LENGTH, retries, other=0)
            successor = tl.where(retries, tl.load(firsts + lane + length, retries, other=0), successor)
            limit = tl.where(retries, NO_LIMIT, tl.where(undoes_left, left, right + 1))
            left = tl.where(retries, trial, tl.where(undoes_left, part, left))
            right = tl.where(retries, successor, tl.where(undoes_left, right, part))
            busy = goes_on | retries
        # Step 3.
        changed = rank != previous
        tl.store(firsts + lane, rank | stored & WORD_START, changed)
        first_changed = tl.minimum(first_changed, tl.min(tl.where(changed, lane, TILE)))
        tl.debug_barrier()
    if first_changed < TILE:
        earlier = tile - 1
        while (earlier >= 0) & ((tile - earlier - 1) * TILE + first_changed < longest_token):
            tl.store(stale + earlier, tl.full((), 1, tl.int8))
            earlier -= 1


@device_function
def merges_before(
    pairs: tl.tensor,
    pair_bits: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    limit: tl.tensor,
    wanted: tl.tensor,
) -> tl.tensor:
    """Whether `left` and `right` merge into a rank below `limit`. Only the `wanted` lanes look."""
    key = left.to(tl.uint64) << RANK_BITS | right.to(tl.uint64)
    shift = (32 - pair_bits).to(tl.uint32)
    first = tl.load(pairs + ((key * FIRST_PAIR_MULTIPLIER >> 32).to(tl.uint32) >> shift), wanted, other=-1)
    second = tl.load(pairs + ((key * SECOND_PAIR_MULTIPLIER >> 32).to(tl.uint32) >> shift), wanted, other=-1)
    # The XOR leaves the merged rank if a slot holds this pair, and something larger than any rank if not.
    key <<= RANK_BITS
    return tl.minimum(first.to(tl.uint64) ^ key, second.to(tl.uint64) ^ key) < limit.to(tl.uint64)


def write_candidates(candidates: Candidates, firsts: Tensor, tokens: Tensor, token_ids: Tensor) -> None:
    write_candidates_kernel(
        len(firsts),
        ids=candidates.ids,
        lengths=candidates.lengths,
        firsts=firsts,
        tokens=tokens,
        token_ids=token_ids,
    )


@kernel(1024, warps=4, aligned=("ids", "lengths", "firsts"))
def write_candidates_kernel(
    ids: tl.tensor,
    lengths: tl.tensor,
    firsts: tl.tensor,
    tokens: tl.tensor,
    token_ids: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Replaces the candidate wherever `firsts` has a token, by that token's id and length."""
    at = tile_positions(TILE)
    first = tl.load(firsts + at)
    has_token, rank = first & INERT == 0, first & SYMBOL
    tl.store(ids + at, tl.load(token_ids + rank, has_token, other=0), has_token)
    tl.store(lengths + at, tl.load(tokens + rank * 4 + LENGTH, has_token, other=0).to(tl.int16), has_token)
