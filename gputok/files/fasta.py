"""FASTA, parsed a chunk at a time with array operations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gputok.files.block import Block, Bytes, Positions, as_array, header_name, header_names, starts_after
from gputok.files.text import Text

# `<+>` and `<mask>` are tokens. A `>` with no `<` this close before it is a header that lost its line break.
_LONGEST_TAG = 64


@dataclass(frozen=True)
class _Lines:
    """A chunk without its blanks, and where each line that is not blank lies in it."""

    squeezed: Bytes
    starts: Positions
    ends: Positions
    first_bytes: Bytes
    # For each such line, its index among all the chunk's lines. `breaks` has the end of all in the chunk.
    indices: Positions
    breaks: Positions

    def spans_in_chunk(self, chosen: Positions) -> tuple[Positions, Positions]:
        indices = self.indices[chosen]
        return np.where(indices > 0, self.breaks[indices - 1] + 1, 0), self.breaks[indices]


def parse_fasta(text: Text) -> Iterator[Block]:
    # The record that the last chunk left open. It grows in place, so a chromosome is held only once.
    name: str | None = None
    sequence = bytearray()
    while chunk := text.read_lines(fold=True):
        lines = _split(chunk)
        headers = np.flatnonzero(lines.first_bytes == ord(">"))
        _check_sequence_lines(text, lines, headers, sequence)
        text.line += len(lines.breaks)
        if not len(headers):
            sequence += lines.squeezed.data
            continue

        carried = len(sequence)
        sequence += lines.squeezed[: lines.starts[headers[-1]]].data
        starts = np.concatenate([[0], lines.ends[headers[:-1]] + carried])
        lengths = lines.starts[headers] + carried - starts
        name_starts, name_ends = lines.spans_in_chunk(headers)
        first = int(name is None)
        if len(headers) > first:
            names = partial(_names, name, chunk, name_starts[:-1], name_ends[:-1])
            yield Block(as_array(sequence), starts[first:], lengths[first:], names)
        name = header_name(chunk[name_starts[-1] : name_ends[-1]])
        sequence = bytearray(lines.squeezed[lines.ends[headers[-1]] :].data)
    if name is not None:
        yield Block(as_array(sequence), np.array([0]), np.array([len(sequence)]), [name].copy)


def _names(carried: str | None, chunk: bytearray, starts: Positions, ends: Positions) -> list[str]:
    return ([] if carried is None else [carried]) + header_names(chunk, starts, ends)


def _split(chunk: bytearray) -> _Lines:
    data = as_array(chunk)
    blank = data <= ord(" ")
    blanks = np.flatnonzero(blank)
    # A line break's rank among the blanks is how far it moves when they go.
    ranks = np.flatnonzero(data[blanks] == ord("\n"))
    breaks = blanks[ranks]
    ends = breaks - ranks
    starts = starts_after(ends, gap=0)
    indices = np.flatnonzero(ends > starts)
    squeezed = data[~blank]
    lines = _Lines(squeezed, starts[indices], ends[indices], squeezed[starts[indices]], indices, breaks)

    comments = np.flatnonzero(lines.first_bytes == ord(";"))
    if not len(comments):
        return lines
    for start, end in zip(*lines.spans_in_chunk(comments), strict=True):
        data[start:end] = ord(" ")
    return _split(chunk)


def _check_sequence_lines(text: Text, lines: _Lines, headers: Positions, carried: bytearray) -> None:
    """Refuses text that would otherwise become part of the record above it."""
    for mark, cause in (
        ("@", "a FASTQ header in a FASTA file: give each format a file of its own"),
        ("#", "a line that starts with '#' inside a record: start comments with ';'"),
    ):
        if len(found := np.flatnonzero(lines.first_bytes == ord(mark))):
            raise text.error(text.line + int(lines.indices[found[0]]), cause)

    marks = np.flatnonzero(lines.squeezed == ord(">"))
    if len(marks) == len(headers):
        return
    owners = np.searchsorted(lines.ends, marks, side="right")
    inner = lines.first_bytes[owners] != ord(">")
    before = carried[-_LONGEST_TAG:].rjust(_LONGEST_TAG) + lines.squeezed.data
    for mark_at, owner in zip(marks[inner].tolist(), owners[inner].tolist(), strict=True):
        if before.find(b"<", mark_at, mark_at + _LONGEST_TAG) < 0:
            cause = "'>' inside a sequence line: if a header starts there, put a line break before it"
            raise text.error(text.line + int(lines.indices[owner]), cause)
