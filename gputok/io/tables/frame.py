"""What every table reader hands over: rows by column, and where each row came from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gputok.io.arrays import Integers
from gputok.io.strings import Strings

# A column goes by its name, or by its number from 0.
ColumnName = str | int
# The cells of a text file are `Strings`, whatever they spell. Other sources have types of their own, and
# give an array of numbers, or of objects with None for a missing one.
Cells = Strings | NDArray[Any]


@dataclass(frozen=True)
class Frame:
    """A table, or a run of its rows."""

    # The file's path, or what kind of object the table was.
    label: str
    # "" for a column that has no name.
    names: list[str]
    columns: list[Cells]
    # Where messages say that each row is: its line in a text file, from 1, or else its number, from 0.
    places: Integers
    unit: Literal["line", "row"] = "row"
    # The comments above the rows.
    preamble: str = ""
    # Columns of names, which stay text even if they all spell numbers, as chromosomes may.
    always_text: frozenset[int] = frozenset()
    # What the format calls its columns. Users may ask for one by that name if the file gives it none.
    usual_names: tuple[str, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence[Frame]) -> Frame:
        """A later part may have more columns, which are then empty in the earlier ones."""
        last, columns = parts[-1], list[Cells]()
        for number, kind in enumerate(last.columns):
            cells: list[Any] = [
                part.columns[number] if number < len(part.columns) else _empty_like(kind, len(part))
                for part in parts
            ]
            columns.append(Strings.joined(cells) if isinstance(kind, Strings) else np.concatenate(cells))
        return replace(last, columns=columns, places=np.concatenate([part.places for part in parts]))

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Integers) -> Frame:
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(self, columns=[cells.take(rows) for cells in self.columns], places=self.places[rows])

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of `names` that there is, in any letter case."""
        for name in names:
            alike = [number for number, own in enumerate(self.names) if own and own.lower() == name.lower()]
            found = [number for number in alike if self.names[number] == name] or alike
            if len(found) > 1:
                raise ValueError(f"{self.label} has {len(found)} columns called {name!r}. Rename all but one")
            if found:
                return found[0]
        return None

    def number_of(self, column: ColumnName) -> int:
        """Of a column that the user asked for."""
        number = self.find([column]) if isinstance(column, str) else check_column(column)
        if number is None and not any(self.names) and str(column).lower() in self.usual_names:
            number = self.usual_names.index(str(column).lower())
        if number is None or not 0 <= number < len(self.columns):
            raise ValueError(f"{self.label} has no column {column!r}. {self.describe_columns()}")
        return number

    def name_of(self, number: int) -> ColumnName:
        return self.names[number] or number

    def describe_columns(self) -> str:
        if not any(self.names):
            return f"Its columns have no names, and go by their numbers, 0 to {len(self.columns) - 1}"
        return f"Its columns are {[self.name_of(number) for number in range(len(self.names))]}"

    def text(self, number: int) -> Strings:
        """A column as text, without outer blanks. A missing cell is empty."""
        cells = self.columns[number]
        if isinstance(cells, Strings):
            return cells
        values = cells.tolist()
        texts = list(map(str.strip if set(map(type, values)) == {str} else _as_text, values))
        if len(strings := Strings.of(texts)) != len(texts):
            raise self.error(next(row for row, text in enumerate(texts) if "\0" in text), "a zero byte")
        return strings

    def place_of(self, row: int) -> str:
        return f"{self.label}, {self.unit} {self.places[row]}"

    def error(self, row: int, cause: str) -> ValueError:
        return ValueError(f"{self.place_of(row)}: {cause}")


def check_column(column: Any) -> int:
    """A column that is not named by a str."""
    if not isinstance(column, Integral) or isinstance(column, bool):
        raise TypeError(f"a column goes by one name, or by its number from 0, and not by {column!r:.60}")
    return int(column)


def _empty_like(cells: Cells, count: int) -> Cells:
    return Strings.of([""] * count) if isinstance(cells, Strings) else np.full(count, None)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape").strip()
    if isinstance(value, float):
        # A column of whole numbers becomes one of floats as soon as it has a gap.
        return "" if value != value else str(value).removesuffix(".0")
    return "" if value is None else str(value).strip()
