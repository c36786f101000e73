"""Starts, lengths and layouts are contiguous int64, with a row for each span. Places are byte offsets.

`sources` has one buffer for all rows, or one for each. A layout is described in `gputok/io/genome/base.py`.
"""

from typing import Any

from numpy.typing import NDArray

from gputok.io.arrays import Buffer, Bytes, Integers

class Mapping:
    """The first `size` bytes of an open file, as a read-only buffer. The file may then be closed."""

    def __new__(cls, descriptor: int, size: int, /) -> Mapping: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def copy_spans(sources: list[Buffer], starts: Integers, lengths: Integers, out: NDArray[Any], /) -> int:
    """Writes the spans end to end, and counts them. It stops before one that lies outside its source."""

def copy_windows(
    sources: list[Buffer], starts: Integers, lengths: Integers, out: Bytes, layouts: Integers, /
) -> int:
    """Writes windows of contigs end to end, with N outside the contigs, and counts them.

    It stops before one whose source is not as its layout says.
    """

def cut_rows(
    sources: list[Buffer],
    starts: Integers,
    lengths: Integers,
    layouts: Integers | None,
    minus: NDArray[Any],
    complement: bytes,
    /,
) -> list[bytes]:
    """Each window on its own, or each span if there are no layouts, up to one that cannot be read.

    It is reverse-complemented where `minus` is set. `complement` is that of DNA.
    """

def row_reader(
    sources: list[Buffer], starts: Integers, lengths: Integers, layouts: Integers | None, /
) -> object:
    """A capsule through which other C reads these windows, or spans if there are no layouts, one by one."""

def search_tables(
    sources: list[Buffer], starts: Integers, lengths: Integers, out: Integers, values: Integers, /
) -> int:
    """Each span is a table of ascending int64, aligned or not. Writes how many are below its value.

    It counts the spans, and stops before one that lies outside its source.
    """

def find_molecules(data: Buffer, starts: Integers, lengths: Integers, out: Bytes, /) -> None:
    """For the first 65,536 letters of each span: 1 if there is a T, else 2 if there is a U, else 0."""

def reverse_spans(data: Bytes, starts: Integers, lengths: Integers, complement: bytes, /) -> None:
    """Reverse-complements each span in place."""

def find_tidy_contigs(
    data: Buffer,
    afters: Integers,
    layouts: Integers,
    names: bytes,
    name_starts: Integers,
    name_lengths: Integers,
    out: NDArray[Any],
    /,
) -> None:
    """Whether each contig surely starts and ends as its layout says, with only its header since `afters`."""

def find_byte(data: Buffer, byte: bytes, start: int, /) -> int:
    """Where `byte` next stands, or the size of the data if nowhere."""
