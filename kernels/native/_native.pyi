from typing import Any, Generic, TypeVar, final

import numpy as np
from numpy.typing import NDArray

from gputok.kernels import tables
from gputok.kernels.contract import Layout

_Named = TypeVar("_Named")

def available_isas() -> list[str]:
    """The instruction sets that this CPU has, best first."""

def decode(
    ids: NDArray[np.int64],
    row_ends: NDArray[np.int64],
    kept: NDArray[np.bool_],
    shorts: NDArray[np.uint8],
    spellings: bytes,
    bounds: NDArray[np.int64],
    longest_spelling: int,
    isa: str,
    threads: int,
    /,
) -> list[str]: ...
def empty_block(size: int, /) -> Block: ...
def place_entries(
    entries: NDArray[Any],
    fills: bytes,
    starts: NDArray[np.int64],
    counts: NDArray[np.int64],
    firsts: NDArray[np.int64],
    cells: int,
    entry_size: int,
    /,
) -> Block:
    """Run i has `counts[i]` entries from `starts[i]` on, and goes to the cells from `firsts[i]` on."""

def one_hot(
    data: NDArray[np.uint8],
    spans: NDArray[np.int64],
    width: int,
    one: int,
    item_size: int,
    channels_first: bool,
    threads: int,
    /,
) -> Block:
    """`spans` is [4, rows], as in `one_hot_of_spans`. `one` has the bits of an item that is 1."""

@final
class Block(bytearray):
    """Pooled memory, which goes back to the pool when the last view of it dies.

    It is only a buffer. Before Python 3.12, the base class is the one way to tell NumPy's stubs so.
    """

@final
class Tokens:
    count: int
    byte_count: int
    scanned: int  # how many texts are not one id a byte
    flags: int  # the watched flags that any text raised
    def extremes(self) -> tuple[int, int]: ...
    def describe(self) -> Block:
        """int64 [3, count]: each text's number of tokens, raised flags and number of bytes."""

    def text_bytes(self, index: int, /) -> bytes: ...
    def rescan(self, index: int, symbols: NDArray[np.int32], spans: NDArray[np.int64], /) -> None:
        """Join these symbols in place of the ones that scan found for a text."""

    def gather(self, out: NDArray[np.int64], /) -> None:
        """Write int64 [3, count]: lengths, starts within `out` and zeros. Then the texts, end to end."""

@final
class Placer(Generic[_Named]):
    """Made by `placer_of` in backend.py, once for many batches."""

    def __new__(cls, *outputs: object) -> Placer[Any]: ...
    def place(
        self,
        tokens: Tokens,
        layout: Layout | int,
        keys: NDArray[np.int64] | memoryview | None,
        first: int,
        reader: object,
        /,
    ) -> _Named | None:
        """The layout's texts count from `first`, and there is a key for each of its rows.

        In place of a layout, a number of rows is laid out by the rule, and there is a key for each text.
        Tokens from `expect_rows` need a `reader` of those rows, and others None.
        The result is None if the rule does not cover the rows, or if one is not as expected.
        """

    def encode_short(
        self, tables: Tables, texts: tuple[object, ...], watch: int, keys: NDArray[np.int64] | None, /
    ) -> _Named | None:
        """A few texts of one id a byte, laid out by the rule. None if they need anything more."""

@final
class Tables:
    def __new__(cls, tables: tables.Tables, isa: str, /) -> Tables: ...
    def tokenize_texts(
        self, texts: tuple[object, ...], watch: int, offsets: bool, survey: bool, threads: int, /
    ) -> Tokens: ...
    def tokenize_spans(
        self,
        data: NDArray[np.uint8],
        starts: NDArray[np.int64] | None,
        lengths: NDArray[np.int64],
        longest: int,
        minus: bytes | None,
        complement: bytes | None,
        watch: int,
        offsets: bool,
        survey: bool,
        threads: int,
        /,
    ) -> Tokens: ...
    def adopt_spans(
        self,
        ids: NDArray[Any],
        starts: NDArray[np.int64] | None,
        lengths: NDArray[np.int64],
        longest: int,
        threads: int,
        /,
    ) -> Tokens: ...
    def expect_rows(
        self,
        counts: NDArray[np.int64],
        item_size: int,
        minus: bytes | None,
        complement: bytes | None,
        watch: int,
        offsets: bool,
        threads: int,
        /,
    ) -> Tokens: ...
