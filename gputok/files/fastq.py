"""FASTQ: array operations for tidy four-line records, and a line-by-line parser for all the rest."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from gputok.files.block import Block, as_array, header_name, header_names, starts_after
from gputok.files.text import Text

_BLANKS = bytes(range(ord(" ") + 1))
# A sequence line that starts with one of these is something else.
_IS_MARK = np.isin(np.arange(256), list(b"@+;>"))


def parse_fastq(text: Text) -> Iterator[Block]:
    careful = _LineParser(text)
    while chunk := text.read_lines():
        block = _parse_tidy(text, chunk) if careful.is_between_records else None
        if block is None:
            block = careful.parse(chunk)
        if len(block):
            yield block
    careful.finish()


def _parse_tidy(text: Text, chunk: bytearray) -> Block | None:
    """The chunk's records, in place, if each is four lines with no blanks outside its headers."""
    data = as_array(chunk)
    blanks = np.flatnonzero(data <= ord(" "))
    is_break = data.take(blanks) == ord("\n")
    ends = blanks.compress(is_break)
    spaces = np.flatnonzero(~is_break)
    # A blank's line is its rank among all blanks, less its rank among those that are not line breaks.
    if len(ends) < 4 or ((spaces - np.arange(len(spaces))) & 1).any():
        return None
    ends = ends[: len(ends) // 4 * 4]
    starts = starts_after(ends)
    lengths = ends - starts
    first_bytes = data.take(starts)
    if (
        (first_bytes[0::4] != ord("@")).any()
        or (first_bytes[2::4] != ord("+")).any()
        or (lengths[1::4] != lengths[3::4]).any()
        or _IS_MARK.take(first_bytes[1::4]).any()
    ):
        return None
    text.line += len(ends)
    text.unread(chunk[ends[-1] + 1 :])
    names = partial(header_names, chunk, starts[0::4], ends[0::4])
    return Block(data, starts[1::4].copy(), lengths[1::4].copy(), names)


class _LineParser:
    """Takes wrapped records, blank lines and comments too, and says what is wrong with a broken record."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._name: str | None = None
        self._header_line = 0
        self._sequence = bytearray()
        # None until the record's `+` line.
        self._quality_widths: list[int] | None = None
        self._quality_line = 0
        self._missing = 0

    @property
    def is_between_records(self) -> bool:
        return self._name is None

    def parse(self, chunk: bytearray) -> Block:
        data, names, ends = bytearray(), [], []
        for line in chunk.splitlines():
            if letters := line.translate(None, _BLANKS):
                self._take(line, letters)
            if self._name is not None and self._quality_widths is not None and not self._missing:
                data += self._sequence
                names.append(self._name)
                ends.append(len(data))
                self._name, self._sequence, self._quality_widths = None, bytearray(), None
            self._text.line += 1
        stops = np.array(ends, np.int64)
        starts = starts_after(stops, gap=0)
        return Block(as_array(data), starts, stops - starts, names.copy)

    def finish(self) -> None:
        if self._quality_widths:
            raise self._lengths_disagree(self._quality_widths)
        if self._name is not None:
            cause = f"the file is truncated: it ends inside the FASTQ record {self._name!r}"
            raise self._text.error(self._header_line, cause)

    def _take(self, line: bytearray, letters: bytearray) -> None:
        text = self._text
        # Any printable character can start a line of qualities, so only their number says where they end.
        if self._quality_widths is not None:
            self._take_qualities(self._quality_widths, len(letters))
        elif letters.startswith(b";"):
            return
        elif self._name is None:
            if not letters.startswith(b"@"):
                found = line[:30].decode(errors="replace")
                raise text.error(text.line, f"expected a FASTQ header, which starts with '@', not {found!r}")
            self._name, self._header_line = header_name(line), text.line
        elif letters.startswith(b"+"):
            self._quality_widths, self._missing = [], len(self._sequence)
        elif letters.startswith((b"@", b">")):
            raise text.error(text.line, f"the FASTQ record {self._name!r} has no '+' line before this one")
        else:
            self._sequence += letters

    def _take_qualities(self, widths: list[int], width: int) -> None:
        if not widths:
            self._quality_line = self._text.line
        widths.append(width)
        self._missing -= width
        # Wrapped lines have one width. Without this, short qualities could swallow the next record whole.
        is_uneven = width > widths[0] or (width < widths[0] and self._missing > 0)
        if self._missing < 0 or is_uneven:
            raise self._lengths_disagree(widths[:-1] or widths)

    def _lengths_disagree(self, widths: list[int]) -> ValueError:
        return self._text.error(
            self._quality_line,
            f"the lengths disagree in the FASTQ record {self._name!r}: "
            f"{len(self._sequence)} letters of sequence, but {sum(widths)} of quality",
        )
