"""Part of split: puts Metaspace's mark, or ByteLevel's space, before the words that lack it."""

import torch
import triton.language as tl
from torch import Tensor

from gputok.kernels import tables
from gputok.kernels.triton.common import SYMBOL, provided, tile_positions
from gputok.kernels.triton.launch import kernel
from gputok.kernels.triton.stream import WORD_START, Stream, empty_stream, separator

PREFIX_FIRST = tl.constexpr(tables.PREFIX_FIRST)
PREFIX_ALWAYS = tl.constexpr(tables.PREFIX_ALWAYS)


def insert_prefixes(
    stream: Stream, text_edges: Tensor, prefix: tables.PrefixTables, letter_count: int
) -> tuple[Stream, Tensor]:
    """A new stream of twice the size, and where `text_edges` lie in it."""
    letters = {"symbols": stream.symbols, "prefix": prefix.letter, "space": prefix.space}
    needs = stream.symbols.new_empty(stream.size, dtype=torch.int8)
    find_bare_words_kernel(
        stream.size, needs=needs, scheme=prefix.scheme, letter_count=letter_count, **letters
    )
    shifts = needs.cumsum(0)
    prefixed = empty_stream(2 * stream.size, letter_count, stream.offsets is not None, stream.symbols.device)
    insert_prefixes_kernel(
        stream.size,
        prefixed=prefixed.symbols,
        prefixed_offsets=prefixed.offsets,
        offsets=stream.offsets,
        needs=needs,
        shifts=shifts,
        **letters,
    )
    return prefixed, text_edges + shifts[text_edges]


@kernel(1024, warps=4, aligned=("needs", "symbols"))
def find_bare_words_kernel(
    needs: tl.tensor,
    symbols: tl.tensor,
    prefix: tl.int64,
    space: tl.int64,
    scheme: tl.int64,
    letter_count: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """Writes 1 to `needs` at each letter that gets the prefix before it, and 0 elsewhere."""
    at = tile_positions(TILE)
    symbol, previous = tl.load(symbols + at), tl.load(symbols + tl.maximum(at - 1, 0)) & SYMBOL
    letter, first_other = symbol & SYMBOL, separator(letter_count)
    is_bare = (letter < first_other) & (letter != prefix.to(tl.int32)) & (letter != space.to(tl.int32))
    starts_word = (symbol & WORD_START != 0) | (previous >= first_other)
    starts_text = previous == first_other + 1
    is_due = provided(starts_word, scheme == PREFIX_ALWAYS) | provided(starts_text, scheme == PREFIX_FIRST)
    tl.store(needs + at, (is_bare & is_due).to(tl.int8))


@kernel(1024, warps=4, aligned=("symbols", "needs", "shifts"))
def insert_prefixes_kernel(
    prefixed: tl.tensor,
    prefixed_offsets: tl.tensor,
    symbols: tl.tensor,
    offsets: tl.tensor,
    needs: tl.tensor,
    shifts: tl.tensor,
    prefix: tl.int64,
    space: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """Copies `symbols` and `offsets` (or None), each `shifts` further on, with the prefixes between them.

    A prefix has the offsets of the letter after it, and takes over its WORD_START.
    """
    at = tile_positions(TILE)
    symbol, is_needed = tl.load(symbols + at), tl.load(needs + at) != 0
    target, marked = at + tl.load(shifts + at), prefix.to(tl.int32) | symbol & WORD_START
    symbol = tl.where(symbol & SYMBOL == space.to(tl.int32), marked, symbol)
    tl.store(prefixed + target, tl.where(is_needed, symbol & SYMBOL, symbol))
    tl.store(prefixed + target - 1, marked, is_needed)
    if offsets is not None:
        for end in tl.static_range(2):
            offset = tl.load(offsets + at * 2 + end)
            tl.store(prefixed_offsets + target * 2 + end, offset)
            tl.store(prefixed_offsets + target * 2 - 2 + end, offset, is_needed)
