"""A table that has a column of sequences."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from gputok.io.sequences.block import RecordBlock, number_names
from gputok.io.strings import Strings
from gputok.io.tables.delimited import Heading, TableText, is_comment, split_line
from gputok.io.tables.fields import LABEL_NAMES, first_mismatch, first_missing
from gputok.io.tables.frame import ColumnName, Frame
from gputok.io.tables.reading import TableSource, read_frames

_SEQUENCE_NAMES = ("sequence", "seq", "text")
_RECORD_NAMES = ("name", "id")
_NUMBER = r"[+-]?[0-9.]+(?:[eE][+-]?[0-9]+)?"


def read_sequence_frames(source: TableSource, column: ColumnName | None) -> Iterator[Frame]:
    return read_frames(source, partial(_read_text, column=column))


def _read_text(text: TableText, column: ColumnName | None) -> Iterator[Frame]:
    first = next((line for line in text.head if line.strip() and not is_comment(line)), "")
    if first.startswith((">", "@")):
        raise ValueError(
            f"{text.label} is FASTA or FASTQ, and not a table. Read it with Records, or without --column"
        )
    if not first:
        raise ValueError(f"{text.label} has no rows")
    usual = {*_SEQUENCE_NAMES, *LABEL_NAMES}
    wanted = {column.lower()} if isinstance(column, str) else set(_SEQUENCE_NAMES)
    heading = text.find_heading(lambda names: not wanted.isdisjoint(names))
    # A heading that lacks the column still lets the error list the columns that there are.
    heading = heading or text.find_heading(lambda names: len(names) > 1 and not usual.isdisjoint(names))
    if heading is None and not isinstance(column, int):
        cells = [cell[:30] for cell in split_line(first, text.without_heading().separator)]
        raise ValueError(
            f"{text.label} has no column called {' or '.join(map(repr, sorted(wanted)))}: it starts with "
            f"{cells}. Name the column of sequences with sequence= or --column, or give its number, from 0, "
            "if the table has no heading"
        )
    if heading is None:
        heading = text.without_heading()
        _check_first_row(text, heading)
    return text.read(heading)


def _check_first_row(text: TableText, heading: Heading) -> None:
    """A heading that is taken for a row would be tokenized."""
    lines = [
        (number, line) for number, line in enumerate(text.head, 1) if line.strip() and not is_comment(line)
    ]
    rows = [split_line(line, heading.separator) for _, line in lines]
    for top, *below in zip(*rows, strict=False):
        is_above_numbers = not re.fullmatch(_NUMBER, top) and all(
            re.fullmatch(_NUMBER, cell) for cell in below
        )
        is_above_capitals = top != top.upper() and all(cell.isupper() for cell in below)
        if below and (is_above_numbers or is_above_capitals):
            cause = f"{top[:40]!r} looks like part of a heading. Give the column's name, and not its number"
            raise text.error(lines[0][0], cause)


def find_sequences(frame: Frame, column: ColumnName | None) -> tuple[int, Strings]:
    """The number of the column of sequences, and its cells, of which none is missing."""
    number = frame.find(_SEQUENCE_NAMES) if column is None else frame.number_of(column)
    if number is None:
        raise ValueError(
            f"{frame.label} has no column called 'sequence', 'seq' or 'text'. {frame.describe_columns()}: "
            "name the one with the sequences with sequence="
        )
    name, cells = frame.name_of(number), frame.columns[number]
    if not isinstance(cells, Strings):
        for row, value in enumerate(cells.tolist()):
            # Biopython's sequences have __bytes__. A gap is None, or NaN.
            if not (isinstance(value, str | bytes | None) or hasattr(value, "__bytes__") or value != value):
                raise frame.error(row, f"the column {name!r} has {value!r:.60}, which is not a sequence")
    sequences = frame.text(number)
    # Only a text file spells a gap with letters.
    gaps = np.flatnonzero(sequences.lengths == 0)
    gap = first_missing(sequences) if isinstance(cells, Strings) else next(iter(gaps), None)
    if gap is not None:
        found = f" ({sequences[gap]!r})" if sequences[gap] else ""
        raise frame.error(int(gap), f"the sequence in column {name!r} is missing{found}. Remove the row")
    firsts = np.frombuffer(sequences.data, np.uint8)[sequences.bounds[:-1]]
    for row in np.flatnonzero(firsts == ord("#"))[:1]:
        raise frame.error(int(row), f"the sequence in column {name!r} starts with '#'. Remove the row")
    if len(sequences) and first_mismatch(sequences, _NUMBER.encode()) is None:
        raise frame.error(
            0, f"the column {name!r} has numbers, and not sequences. {frame.describe_columns()}"
        )
    return number, sequences


def read_column_blocks(source: TableSource, column: ColumnName) -> Iterator[RecordBlock]:
    """The rows as records, named by the column `name` or `id`, or else by their numbers from 1."""
    first_number = 1
    for frame in read_sequence_frames(source, column):
        _, sequences = find_sequences(frame, column)
        named = frame.find(_RECORD_NAMES)
        names = (
            partial(number_names, first_number, len(frame))
            if named is None
            else partial(_names, frame, named)
        )
        if len(frame):
            data = np.frombuffer(bytearray(sequences.data), np.uint8)
            yield RecordBlock(data, sequences.bounds[:-1], sequences.lengths, names)
        first_number += len(frame)


def _names(frame: Frame, column: int) -> list[str]:
    return [name.decode(errors="backslashreplace") for name in frame.text(column).as_bytes()]
