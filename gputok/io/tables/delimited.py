"""CSV, TSV and their kin: finds the heading and the separator, and leaves the rest to `csv`."""

from __future__ import annotations

import csv
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from gputok.io.strings import Strings
from gputok.io.tables.frame import Frame

# Each row's line, from 1, and its cells.
NumberedRows = Iterator[tuple[int, list[str]]]
# The heading is looked for in this many lines, comments aside.
_HEAD_LINES = 50
_SEPARATORS = "\t,;| "
# A frame ends at whichever comes first.
_FRAME_ROWS = 1 << 12
_FRAME_CHARACTERS = 1 << 22


class Heading(NamedTuple):
    # From 1. It is 0 for a table that has none.
    line: int
    separator: str
    names: list[str]


class TableText:
    """The lines of a text table. `head` has the first ones, to tell the layout from."""

    def __init__(self, label: str, lines: Iterator[str]) -> None:
        self.label, self.head, self._rest = label, list[str](), lines
        content = 0
        while content < _HEAD_LINES and (line := next(lines, None)) is not None:
            self.head.append(line)
            content += not is_comment(line)

    def error(self, line: int, cause: str) -> ValueError:
        return ValueError(f"{self.label}, line {line}: {cause}")

    def lines_after(self, line: int) -> Iterator[str]:
        """Can be called once."""
        return chain(self.head[line:], self._rest)

    def find_heading(self, fits: Callable[[list[str]], bool]) -> Heading | None:
        """The line whose names, in lower case, `fits` accepts."""
        readings = (
            Heading(number, separator, split_line(line.lstrip("# "), separator))
            for number, line in enumerate(self.head, 1)
            for separator in _SEPARATORS
        )
        found = (heading for heading in readings if fits([name.lower() for name in heading.names]))
        return min(found, key=self._doubts, default=None)

    def _doubts(self, heading: Heading) -> tuple[bool, ...]:
        """A title can hold a column's name too, as in `Promoters: sequence, label`."""
        below = (line for line in self.head[heading.line :] if not is_comment(line) and not _is_empty(line))
        first_row = split_line(next(below, ""), heading.separator)
        is_commented = is_comment(self.head[heading.line - 1])
        return heading.separator == " ", len(first_row) != len(heading.names), is_commented

    def without_heading(self) -> Heading:
        first = next((line for line in self.head if not is_comment(line) and not _is_empty(line)), "")
        separator = next((separator for separator in _SEPARATORS if separator in first), ",")
        return Heading(0, separator, [""] * len(split_line(first, separator)))

    def check_title(self, heading: Heading) -> None:
        """What stands above the heading is passed over, so it must not be a row."""
        for number, line in enumerate(self.head[: max(heading.line - 1, 0)], 1):
            filled = sum(map(bool, split_line(line, heading.separator)))
            if filled >= sum(map(bool, heading.names)) and not is_comment(line):
                raise self.error(
                    number,
                    f"{line.strip()[:60]!r} stands above the heading, and could be a title or a row. "
                    "Remove it, start it with #, or move it below the heading",
                )

    def read(self, heading: Heading) -> Iterator[Frame]:
        """Every row must have the heading's width."""
        self.check_title(heading)
        return self.frames(heading, self._rows(heading))

    def _rows(self, heading: Heading) -> NumberedRows:
        width, lowered = len(heading.names), [name.lower() for name in heading.names]
        lines, number = self.lines_after(heading.line), heading.line
        if heading.separator == " ":
            lines = (line.strip().replace("\t", " ") for line in lines)
        # The limit is the whole process's, and its default is shorter than many genes.
        csv.field_size_limit(max(csv.field_size_limit(), min(sys.maxsize, 2**31 - 1)))
        reader = csv.reader(lines, delimiter=heading.separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                first, number = number + 1, heading.line + reader.line_num
                if not any(map(str.strip, cells)):
                    continue
                if len(cells) != width and not (cells := self._fitted(cells, heading, first)):
                    continue
                # Files joined with `cat` repeat their heading.
                if len(cells[-1]) != len(lowered[-1]) or not _repeats(cells, lowered):
                    yield first, cells
        except csv.Error as error:
            raise self.error(
                number + 1, f"a quotation mark is out of place or not closed ({error})"
            ) from error

    def _fitted(self, cells: list[str], heading: Heading, line: int) -> list[str]:
        """A row of another width: nothing for a comment, and without empty cells past the heading's end."""
        width = len(heading.names)
        if is_comment(cells[0]):
            return []
        is_filled = any(map(str.strip, cells[width:]))
        if is_filled or any(heading.names[len(cells) :]) or (len(cells) < width and not heading.line):
            raise self.error(
                line,
                f"this row has {len(cells)} cells between {heading.separator!r}, and "
                f"{'the heading' if heading.line else 'the first'} has {width}. Quote a cell that holds the "
                "separator, give every column a name, and start notes with #",
            )
        return cells[:width]

    def frames(self, heading: Heading, rows: NumberedRows) -> Iterator[Frame]:
        """At least one. A short row is filled with empty cells, and a long one adds columns without names."""
        names, size = list(heading.names), 1
        while True:
            run = list(islice(rows, size))
            cells = zip_longest(*(row for _, row in run), fillvalue="")
            columns = [Strings.of(list(map(str.strip, column))) for column in cells]
            names = names + [""] * (len(columns) - len(names))
            columns += [Strings.of([""] * len(run))] * (len(names) - len(columns))
            lines = np.array([line for line, _ in run], np.int64)
            preamble = "".join(self.head[: lines[0] - 1]) if run and size == 1 else ""
            yield Frame(self.label, names, list(columns), lines, preamble=preamble)
            if len(run) < size:
                return
            is_small = sum(len(column.data) for column in columns) < _FRAME_CHARACTERS
            size = min(2 * size, _FRAME_ROWS) if is_small else max(size // 2, 2)


def is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def split_line(line: str, separator: str) -> list[str]:
    """For judging the layout only: a quoted separator parts a cell here, unless the line is short."""
    if separator == " ":
        return [cell.strip('"') for cell in line.split()]
    is_quoted = '"' in line and len(line) < csv.field_size_limit()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if is_quoted else None
    return [cell.strip() for cell in cells or line.split(separator)]


def _is_empty(line: str) -> bool:
    return not line.strip(_SEPARATORS + '"\n')


def _repeats(cells: Iterable[str], heading: list[str]) -> bool:
    return [cell.strip("# ").lower() for cell in cells] == heading
