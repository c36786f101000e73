"""The stream: the symbols of all texts end to end, on which split and the model work.

With one stream for the batch, a single long text fills the device as well as many short ones do. The *edge*
letter stands first and after each text. Edges also fill the rest, up to a whole number of tiles and beyond,
so no walk along a word needs a bounds check.

    position    0    1    2    3    4    5    6    7    8
    symbol      edge A    C    ' '  G    edge T    edge edge ...
    WORD_START  x    x         x    x    x    x    x    x
    INERT       x              x         x         x    x

split sets the two flags. The model then gives every position a *candidate*: the id of the token that would
start there, and its length. chain.py picks the candidates that count.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from gputok.kernels.triton.common import SYMBOL
from gputok.kernels.triton.launch import device_function

# Either flag makes a symbol larger than any key of a trie, so that a walk stops at the end of its word.
WORD_START = tl.constexpr(1 << 24)
INERT = tl.constexpr(1 << 25)  # A separator, an edge or a finished id. It and the next symbol start words.

# Candidates that are not ids.
NO_TOKEN = tl.constexpr(-1)
UNKNOWN_LETTER = tl.constexpr(-2)
END_OF_FIRST_TEXT = tl.constexpr(-3)  # The ends of the other texts count down from here.

# Every tile size of a kernel that covers the stream divides this.
_ROUNDING = 4096


class Stream(NamedTuple):
    size: int
    symbols: Tensor  # int32, longer than `size`
    offsets: Tensor | None  # int64 [size, 2]: the bytes of its text that each symbol came from


class Candidates(NamedTuple):
    ids: Tensor  # int32 [size]
    lengths: Tensor  # int16 [size]; at least 1


def empty_stream(capacity: int, letter_count: int, with_offsets: bool, device: torch.device) -> Stream:
    """All edges."""
    size = -(-capacity // _ROUNDING) * _ROUNDING
    edge = letter_count - 1 | WORD_START.value | INERT.value
    symbols = torch.full((size + _ROUNDING,), edge, dtype=torch.int32, device=device)
    return Stream(size, symbols, symbols.new_empty((size, 2), dtype=torch.int64) if with_offsets else None)


def empty_candidates(stream: Stream) -> Candidates:
    return Candidates(
        stream.symbols.new_empty(stream.size), stream.symbols.new_empty(stream.size, dtype=torch.int16)
    )


@device_function
def unmatched_candidate(symbol: tl.tensor, letter_count: tl.tensor) -> tl.tensor:
    """The candidate, one position long, of a symbol at which no token starts."""
    finished_id = (symbol & SYMBOL) - letter_count.to(tl.int32)
    return tl.where(symbol & INERT != 0, tl.maximum(finished_id, NO_TOKEN), UNKNOWN_LETTER)


@device_function
def is_gap_edge(symbol: tl.tensor, letter_count: tl.tensor) -> tl.tensor:
    """Whether it is the edge, which is the last letter, or a finished id."""
    return symbol & SYMBOL >= letter_count.to(tl.int32) - 1


@device_function
def separator(letter_count: tl.tensor) -> tl.tensor:
    """The letter that ends a word and gives no token."""
    return letter_count.to(tl.int32) - 2
