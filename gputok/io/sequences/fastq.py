"""FASTQ: a fast scan for tidy four-line records, and a line-by-line parser for all the rest."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gputok.io.fasta_syntax import BLANKS, COMMENT, record_name
from gputok.io.sequences._scan import take_tidy_fastq
from gputok.io.sequences.block import RecordBlock, as_array
from gputok.io.text import LineReader

# Letters are two fifths of a file, and each block has a fixed cost: a block a chunk was 15% slower.
_BLOCK_BYTES = 1 << 21


@dataclass
class _Records:
    """Whole header lines, sequences, and the sequences' lengths as int64, each end to end."""

    headers: bytearray = field(default_factory=bytearray)
    sequences: bytearray = field(default_factory=bytearray)
    lengths: bytearray = field(default_factory=bytearray)

    def __len__(self) -> int:
        return len(self.lengths) // 8

    def add(self, header: bytearray, sequence: bytearray) -> None:
        self.headers += header + b"\n"
        self.sequences += sequence
        self.lengths += len(sequence).to_bytes(8, sys.byteorder)

    def names(self) -> list[str]:
        return list(map(record_name, bytes(self.headers).splitlines()))

    def to_block(self) -> RecordBlock:
        lengths = np.frombuffer(self.lengths, np.int64)
        return RecordBlock(as_array(self.sequences), lengths.cumsum() - lengths, lengths, self.names)


def parse_fastq(text: LineReader) -> Iterator[RecordBlock]:
    careful, records = _LineParser(text), _Records()
    while chunk := text.read_lines():
        if not (careful.is_between_records and _take_tidy(text, chunk, records)):
            careful.parse(chunk, records)
        if len(records.sequences) + len(records.headers) >= _BLOCK_BYTES:
            yield records.to_block()
            records = _Records()
    careful.finish()
    if records:
        yield records.to_block()


def _take_tidy(text: LineReader, chunk: bytearray, records: _Records) -> bool:
    """If tidy records open the chunk, takes them and gives the rest back to `text`."""
    before = len(records)
    if end := take_tidy_fastq(chunk, records.headers, records.sequences, records.lengths):
        text.line += 4 * (len(records) - before)
        text.unread(chunk[end:])
    return bool(end)


class _LineParser:
    """Takes wrapped records, blank lines and comments too, and says what is wrong with a broken record."""

    def __init__(self, text: LineReader) -> None:
        self._text = text
        # Empty between records.
        self._header = bytearray()
        self._header_line = 0
        self._sequence = bytearray()
        # None until the record's `+` line.
        self._quality_widths: list[int] | None = None
        self._quality_line = 0
        self._missing = 0

    @property
    def is_between_records(self) -> bool:
        return not self._header

    @property
    def _name(self) -> str:
        return record_name(self._header)

    def parse(self, chunk: bytearray, records: _Records) -> None:
        for line in chunk.splitlines():
            if letters := line.translate(None, BLANKS):
                self._take(line, letters)
            if self._quality_widths is not None and not self._missing:
                records.add(self._header, self._sequence)
                self._header, self._sequence, self._quality_widths = bytearray(), bytearray(), None
            self._text.line += 1

    def finish(self) -> None:
        if self._quality_widths:
            raise self._lengths_disagree(self._quality_widths)
        if self._header:
            cause = f"the file is truncated: it ends inside the FASTQ record {self._name!r}"
            raise self._text.error(self._header_line, cause)

    def _take(self, line: bytearray, letters: bytearray) -> None:
        text = self._text
        # Any printable character can start a line of qualities, so only their number says where they end.
        if self._quality_widths is not None:
            self._take_qualities(self._quality_widths, len(letters))
        elif letters.startswith(COMMENT):
            return
        elif not self._header:
            if not letters.startswith(b"@"):
                found = line[:30].decode(errors="replace")
                raise text.error(text.line, f"expected a FASTQ header, which starts with '@', not {found!r}")
            self._header, self._header_line = line[line.index(b"@") :], text.line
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
