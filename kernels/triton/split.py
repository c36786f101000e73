"""The split stage: flags where the words of a stream start, and which symbols are in none."""

import torch
import triton.language as tl
from torch import Tensor

from gputok.kernels import tables
from gputok.kernels.device import upload_for_good
from gputok.kernels.triton.common import SYMBOL, any_of, tile_positions
from gputok.kernels.triton.frames import cut_frames
from gputok.kernels.triton.launch import device_function, kernel
from gputok.kernels.triton.patterns import Patterns
from gputok.kernels.triton.prefix import insert_prefixes
from gputok.kernels.triton.stream import INERT, WORD_START, Stream, is_gap_edge, separator

BREAK_BEFORE = tl.constexpr(tables.BREAK_BEFORE)
BREAK_AFTER = tl.constexpr(tables.BREAK_AFTER)
SEPARATOR = tl.constexpr(tables.SEPARATOR)
STRIPPABLE = tl.constexpr(tables.STRIPPABLE)
GROUP_SHIFT = tl.constexpr(tables.GROUP_SHIFT)


class Splitter:
    def __init__(self, split: tables.SplitTables, letter_count: int, device: torch.device) -> None:
        self._split, self._letter_count = split, letter_count
        self._traits = upload_for_good(split.traits, device)
        self._patterns = Patterns(split.patterns, letter_count, device) if split.patterns else None

    def split(self, stream: Stream, text_edges: Tensor) -> tuple[Stream, Tensor]:
        """The flagged stream, which may be a new one, and where `text_edges` lie in it."""
        split, letter_count = self._split, self._letter_count
        if split.strip_left:
            strip_gaps(stream, self._traits, letter_count, direction=1)
        if split.strip_right:
            strip_gaps(stream, self._traits, letter_count, direction=-1)
        if split.frame_size:
            stream, text_edges = cut_frames(stream, split, letter_count), text_edges * split.frame_overlap
        earlier_passes = split.prefix.earlier_passes if split.prefix else 0
        if self._patterns:
            self._patterns.apply(stream, slice(earlier_passes))
        if split.prefix:
            stream, text_edges = insert_prefixes(stream, text_edges, split.prefix, letter_count)
        if self._patterns:
            self._patterns.apply(stream, slice(earlier_passes, None))
        mark_words(stream, self._traits, letter_count)
        return stream, text_edges


@device_function
def traits_of(traits: tl.tensor, symbol: tl.tensor, letter_count: tl.tensor) -> tl.tensor:
    return tl.load(traits + tl.minimum(symbol & SYMBOL, letter_count.to(tl.int32)))


def strip_gaps(stream: Stream, traits: Tensor, letter_count: int, direction: int) -> None:
    strip_gaps_kernel(
        stream.size, symbols=stream.symbols, traits=traits, letter_count=letter_count, direction=direction
    )


@kernel(1024, warps=4)
def strip_gaps_kernel(
    symbols: tl.tensor, traits: tl.tensor, letter_count: tl.int64, direction: tl.int64, TILE: tl.constexpr
) -> None:
    """Turns the whitespace at one end of every gap into separators, in place.

    1. Each lane that finds an edge or a finished id at its position starts a walk.
    2. It steps by `direction` (1 strips the left ends, -1 the right) for as long as it meets whitespace.

    A harmless race: a walk may overwrite a symbol of another tile while that tile's program is at step 1.
    The symbol is whitespace before and a separator after, and neither starts a walk.
    """
    at = tile_positions(TILE)
    going = is_gap_edge(tl.load(symbols + at), letter_count) & (at + direction >= 0)
    while any_of(going):
        at += direction
        going &= traits_of(traits, tl.load(symbols + at, going, other=0), letter_count) & STRIPPABLE != 0
        tl.store(symbols + at, separator(letter_count), going)


def mark_words(stream: Stream, traits: Tensor, letter_count: int) -> None:
    mark_words_kernel(stream.size, symbols=stream.symbols, traits=traits, letter_count=letter_count)


@kernel(1024, warps=4, aligned=("symbols",))
def mark_words_kernel(
    symbols: tl.tensor, traits: tl.tensor, letter_count: tl.int64, TILE: tl.constexpr
) -> None:
    """Sets WORD_START and INERT in place, from the traits of each symbol and of the one before it.

    A harmless race: a lane reads the symbol before its own while another lane adds that symbol's flags. Its
    traits are looked up without the flags, so the old value and the new give the same.
    """
    at = tile_positions(TILE)
    symbol = tl.load(symbols + at)
    own = traits_of(traits, symbol, letter_count)
    previous = traits_of(traits, tl.load(symbols + tl.maximum(at - 1, 0)), letter_count)
    starts_word = (previous & BREAK_AFTER) | (own & BREAK_BEFORE) | ((previous ^ own) >> GROUP_SHIFT) != 0
    is_inert = (symbol & SYMBOL >= letter_count.to(tl.int32)) | (own & SEPARATOR != 0)
    tl.store(symbols + at, symbol | tl.where(starts_word, WORD_START, 0) | tl.where(is_inert, INERT, 0))
