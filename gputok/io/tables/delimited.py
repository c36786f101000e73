"""CSV, TSV and their kin: finds the heading and the separator, and leaves the rest to `csv`."""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, chain, islice, takewhile, zip_longest
from typing import NamedTuple

import numpy as np

from gputok.io.strings import END, Strings
from gputok.io.tables.frame import Frame

Row = list[str]
# Takes a row that may be unusual, and its line. Gives its proper cells, or none for a row to pass over.
Mend = Callable[[Row, int], Row]
# The heading is looked for in this many lines, comments and empty lines aside.
_HEAD_LINES = 50
_SEPARATORS = "\t,;| "
_BLANKS = [character for character in map(chr, range(128)) if character.isspace()]
# A VCF has such a line for each contig.
_METADATA = re.compile(r"##\w+=")
# A frame ends at whichever comes first.
_FRAME_ROWS = 1 << 10
_FRAME_CHARACTERS = 1 << 22


class Heading(NamedTuple):
    # From 1. It is 0 for a table that has none.
    line: int
    separator: str
    names: list[str]


class TableText:
    """The lines of a text table, without their ends. `head` has the first ones, to tell the layout from."""

    def __init__(self, label: str, lines: Iterator[str]) -> None:
        self.label, self.head, self._rest = label, list[str](), lines
        content = 0
        while content < _HEAD_LINES and (line := next(lines, None)) is not None:
            self.head.append(line)
            content += not (is_comment(line) or _is_empty(line))

    def error(self, line: int, cause: str) -> ValueError:
        return ValueError(f"{self.label}, line {line}: {cause}")

    def content(self) -> dict[int, str]:
        """The lines of `head` that are neither empty nor comments, by their numbers."""
        lines = enumerate(self.head, 1)
        return {number: line for number, line in lines if not (is_comment(line) or _is_empty(line))}

    def first_line(self, after: int = 0) -> str:
        return next((line for number, line in self.content().items() if number > after), "")

    def lines_after(self, line: int) -> Iterator[str]:
        """Can be called once."""
        return chain(self.head[line:], self._rest)

    def find_heading(self, fits: Callable[[list[str]], bool]) -> Heading | None:
        """The line whose names, in lower case, `fits` accepts."""
        readings = (
            Heading(number, separator, split_line(line.lstrip("# "), separator))
            for number, line in enumerate(self.head, 1)
            if not _METADATA.match(line)
            for separator in _SEPARATORS
        )
        found = (heading for heading in readings if fits([name.lower() for name in heading.names]))
        best = min(found, key=self._doubts, default=None)
        if best and len(best.names) == 1:
            # One name shows no separator, and rows such as `ACGT,1` must not pass for one cell.
            return best._replace(separator="\t" if "\t" in self.first_line(after=best.line) else ",")
        return best

    def _doubts(self, heading: Heading) -> tuple[bool, ...]:
        """A title can hold a column's name too, as in `Promoters: sequence, label`."""
        first_row = split_line(self.first_line(after=heading.line), heading.separator)
        is_commented = is_comment(self.head[heading.line - 1])
        return heading.separator == " ", len(first_row) != len(heading.names), is_commented

    def without_heading(self) -> Heading:
        first = self.first_line()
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
        rows = _split_rows(self.lines_after(heading.line), heading.separator)
        return self.frames(heading, rows, partial(self._fitted, heading))

    def _fitted(self, heading: Heading, cells: Row, line: int) -> Row:
        """Nothing for an empty row or a comment, and no empty cells past the heading's end."""
        width = len(heading.names)
        if not any(map(str.strip, cells)) or (len(cells) != width and is_comment(cells[0])):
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

    def frames(self, heading: Heading, rows: Iterator[Row], mend: Mend, unusual: str = "") -> Iterator[Frame]:
        """At least one. A short row is filled with empty cells, and a long one adds columns without names.

        `rows` start below the heading. Python is slow for each row, so a run of them is taken by column,
        and goes through `mend` only if it is irregular or holds one of the `unusual` characters.
        """
        names, line, size = list(heading.names), heading.line + 1, 1
        preamble = "\n".join(takewhile(lambda line: is_comment(line) or _is_empty(line), self.head))
        while True:
            run = self._take(rows, size, line)
            if columns := _regular_columns(run, names, unusual):
                lines, line = np.arange(line, line + len(run)), line + len(run)
            else:
                *starts, line = accumulate(map(_lines_in, run), initial=line)
                mended = [(at, mend(cells, at)) for at, cells in zip(starts, run, strict=True)]
                kept = {at: cells for at, cells in mended if cells and not _repeats(cells, heading.names)}
                columns = [_stripped(cells) for cells in zip_longest(*kept.values(), fillvalue="")]
                names = names + [""] * (len(columns) - len(names))
                columns += [Strings.of([""] * len(kept))] * (len(names) - len(columns))
                lines = np.array(list(kept), np.int64)
            yield Frame(self.label, names, list(columns), lines, "line", preamble)
            if len(run) < size:
                return
            is_small = sum(len(column.data) for column in columns) < _FRAME_CHARACTERS
            size = min(2 * size, _FRAME_ROWS) if is_small else max(size // 2, 1)

    def _take(self, rows: Iterator[Row], count: int, line: int) -> list[Row]:
        run: list[Row] = []
        try:
            run.extend(islice(rows, count))
        except csv.Error as error:
            cause = f"a quotation mark is out of place or not closed ({error})"
            raise self.error(line + sum(map(_lines_in, run)), cause) from error
        return run


def _split_rows(lines: Iterator[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    # Until the first quotation mark, `split` does the same as `csv`, and is much faster.
    for first in lines:
        if '"' in first:
            # The limit is the whole process's, and its default is shorter than many genes.
            csv.field_size_limit(max(csv.field_size_limit(), min(sys.maxsize, 2**31 - 1)))
            ended = (line + "\n" for line in chain([first], lines))
            yield from csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
        else:
            yield first.split(None if separator == " " else separator)


def _regular_columns(run: list[Row], names: list[str], unusual: str) -> list[Strings] | None:
    """None unless each row is one line of the right width, and neither empty, a comment nor a heading."""
    if set(map(len, run)) != {len(names)}:
        return None
    columns = []
    for cells in zip(*run, strict=True):
        text = "\0".join(cells)
        if any(character in text for character in unusual + "\n"):
            return None
        is_bare = text.isascii() and not any(blank in text for blank in _BLANKS)
        columns.append(Strings.from_data(text.encode() + END) if is_bare else _stripped(cells))
    first, name = columns[0], names[0].lower()
    like_name = first.as_str(np.flatnonzero(first.lengths == len(name.encode(errors="surrogateescape"))))
    is_regular = first.lengths.all() and b"#" not in first.data and name not in map(str.lower, like_name)
    return columns if is_regular else None


def _stripped(cells: Iterable[str]) -> Strings:
    return Strings.of(list(map(str.strip, cells)))


def _lines_in(cells: Row) -> int:
    return 1 + "".join(cells).count("\n")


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
    return not line.strip(_SEPARATORS + '"')


def _repeats(cells: Row, heading: list[str]) -> bool:
    """Files joined with `cat` repeat their heading."""
    if len(cells[0].strip("# ")) != len(heading[0]):
        return False
    # Below the one name `seq`, SEQ is a peptide.
    fold = str.lower if len(heading) > 1 else str
    return [fold(cell.strip("# ")) for cell in cells] == list(map(fold, heading))
