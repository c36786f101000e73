"""A table that has a column of sequences."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gputok.errors import warn
from gputok.io.arrays import Integers
from gputok.io.sequences.block import RecordBlock, number_names
from gputok.io.sequences.notices import find_notice, find_prose, warn_of_words
from gputok.io.sequences.reading import Part, read_blocks
from gputok.io.strings import Strings
from gputok.io.tables.delimited import Heading, TableText, split_line
from gputok.io.tables.fields import LABEL_NAMES, MISSING, first_short_match
from gputok.io.tables.frame import ColumnName, Frame, check_column
from gputok.io.tables.reading import TableSource, read_frame, read_frames

_SEQUENCE_NAMES = ("sequence", "seq", "text")
_RECORD_NAMES = ("name", "id")
# NA and NULL are peptides too, so they get only the warning about words.
_GAP = rb"(?!NA\0|NULL\0)" + MISSING
_NUMBER = r"[+-]?\.?[0-9][0-9.]*(?:[eE][+-]?[0-9]+)?"


@dataclass(frozen=True)
class TablePart(Part):
    """A whole table, of which one column holds the records."""

    column: ColumnName = 0


def read_sequence_table(source: TableSource, column: ColumnName | None) -> Frame:
    column = column if isinstance(column, str | None) else check_column(column)
    return read_frame(source, partial(_read_text, column=column))


def _read_text(text: TableText, column: ColumnName | None) -> Iterator[Frame]:
    first = text.first_line()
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
    if heading is None and isinstance(column, int):
        heading = text.without_heading()
        _check_first_row(text, heading, column)
    if heading is None:
        cells = [cell[:30] for cell in split_line(first, text.without_heading().separator)]
        raise ValueError(
            f"{text.label} has no column called {' or '.join(map(repr, sorted(wanted)))}: it starts with "
            f"{cells}. Name the column of sequences with sequence= or --column, or give its number, from 0, "
            "if the table has no heading"
        )
    return text.read(heading)


def _check_first_row(text: TableText, heading: Heading, column: int) -> None:
    """A heading that is taken for a row would be tokenized."""
    lines = text.content()
    rows = [split_line(line, heading.separator) for line in lines.values()]
    for number, (top, *below) in enumerate(zip(*rows, strict=False)):
        is_above_numbers = not re.fullmatch(_NUMBER, top) and all(map(partial(re.fullmatch, _NUMBER), below))
        is_word = number == column and re.search("[^ACGTUNacgtun]", top) and top != top.upper()
        if below and (is_above_numbers or (is_word and all(map(str.isupper, below)))):
            cause = f"{top[:40]!r} looks like part of a heading. Give the column's name, and not its number"
            raise text.error(next(iter(lines)), cause)


def find_sequences(frame: Frame, column: ColumnName | None) -> tuple[int, Strings]:
    """The number of the column of sequences, and its cells, of which none is missing."""
    number = frame.find(_SEQUENCE_NAMES) if column is None else frame.number_of(column)
    if number is None:
        raise ValueError(
            f"{frame.label} has no column called 'sequence', 'seq' or 'text'. {frame.describe_columns()}: "
            "name the one with the sequences with sequence="
        )
    name, cells = frame.name_of(number), frame.columns[number]
    if not isinstance(cells, Strings) and set(map(type, cells)) != {str}:
        cells = np.array([_as_sequence(frame, row, name, cell) for row, cell in enumerate(cells)], object)
    sequences = replace(frame, columns=[cells]).text(0)
    # Only a text file spells a gap with letters.
    if (row := first_short_match(sequences, _GAP if isinstance(cells, Strings) else b"")) is not None:
        found = f" ({sequences[row]!r})" if sequences[row] else ""
        raise frame.error(row, f"the sequence in column {name!r} is missing{found}. Remove the row")
    # A spreadsheet's error, or a row that was commented out.
    marked = _like_comments(sequences)
    if (row := int(marked[0]) if len(marked) else first_short_match(sequences, _NUMBER.encode())) is not None:
        cause = f"the column {name!r} has {sequences[row][:40]!r}, which is not a sequence"
        raise frame.error(row, f"{cause}. {frame.describe_columns()}")
    return number, sequences


def _like_comments(cells: Strings) -> Integers:
    return np.flatnonzero(np.frombuffer(cells.data, np.uint8)[cells.bounds[:-1]] == ord("#"))


def check_words(frame: Frame, sequences: Strings) -> bool:
    """Warns of one row that is not meant as data: a notice, units, totals or a comment. True if so."""
    # A name may start with # too, so a row of the right width is kept.
    if isinstance(first := frame.columns[0], Strings) and 0 < len(rows := _like_comments(first)) < len(first):
        warn(f"{frame.place_of(rows[0])} starts with #, but is read as a row. If it is a comment, remove it")
        return True
    block = _as_block(sequences, list)
    backwards = replace(block, starts=block.starts[::-1], lengths=block.lengths[::-1])
    last = None if (row := find_prose(backwards)) is None else len(block) - 1 - row
    for row in (find_notice(block), find_prose(block), last):
        if row is not None:
            warn_of_words(f"{frame.place_of(row)}: the sequence", block, row)
            return True
    return False


def _as_block(sequences: Strings, names: Callable[[], list[str]]) -> RecordBlock:
    return RecordBlock(
        np.frombuffer(sequences.data, np.uint8), sequences.bounds[:-1], sequences.lengths, names
    )


def _as_sequence(frame: Frame, row: int, name: ColumnName, cell: Any) -> str | bytes | None:
    if isinstance(cell, str | bytes | None):
        return cell
    # Biopython's Seq and SeqRecord.
    if hasattr(cell, "reverse_complement"):
        return bytes(cell)
    if isinstance(cell, float | np.floating) and cell != cell:
        return None
    raise frame.error(row, f"the column {name!r} has {cell!s:.60}, which is not a sequence")


def whole_part(path: str, column: ColumnName | None) -> Part:
    """A sequence file or, with a `column`, a table."""
    return Part(path) if column is None else TablePart(path, column=column)


def read_part(part: Part, advance: Callable[[int], object] | None = None) -> Iterator[RecordBlock]:
    return _read_column(part, advance) if isinstance(part, TablePart) else read_blocks(part, advance)


def _read_column(part: TablePart, advance: Callable[[int], object] | None) -> Iterator[RecordBlock]:
    """The rows as records, named by the column `name` or `id`, or else by their numbers from 1."""
    first_number, has_warned = 1, False
    for frame in read_frames(part.path, partial(_read_text, column=part.column), advance):
        _, sequences = find_sequences(frame, part.column)
        numbers = partial(number_names, first_number, len(frame))
        names = numbers if (named := frame.find(_RECORD_NAMES)) is None else partial(_names, frame, named)
        if len(frame):
            has_warned = has_warned or check_words(frame, sequences)
            block = _as_block(sequences, names)
            # torch takes only a buffer that may be written.
            yield replace(block, data=block.data.copy())
        first_number += len(frame)


def _names(frame: Frame, column: int) -> list[str]:
    return [name.decode(errors="backslashreplace") for name in frame.text(column).as_bytes()]
