"""The columns that ride along with a sequence: which they are, what they are called, and their types."""

from __future__ import annotations

import pickle
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputok.errors import warn
from gputok.io.arrays import Integers
from gputok.io.strings import END, Strings
from gputok.io.tables.frame import ColumnName, Frame

# The user's choice: one column, several, or a dict that gives each a new name. None is all that have a name.
Columns = ColumnName | Collection[ColumnName] | Mapping[ColumnName, str] | None
Sample = dict[ColumnName, Any]
LABEL_NAMES = ("labels", "label")
# What R, pandas, spreadsheets and VCF write for a missing value. It is a pattern for one cell.
MISSING = rb"(?:NA|N/A|n/a|#N/A|<NA>|NaN|nan|NULL|null|None|\.|)"

# A leading zero or many digits make an identifier, which a number would not give back.
_INTEGER = rb"[+-]?(?:0|[1-9][0-9]{0,17})"
_FLOAT = rb"[+-]?(?:(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf))"
_FORMATTED = "(?:[+-]|\N{MINUS SIGN})?[0-9]+(?:(?:[.,' ]|\xa0|\u202f)[0-9]{3})*(?:[.,][0-9]+)? ?%?".encode()
_BOOLEAN = rb"(?i:true|false)"
_LONGEST_NUMBER = 30
_MISSING_CELL = re.compile(rb"(?<![^\0])%b\0" % MISSING)


@dataclass(frozen=True)
class _Pickles:
    """Values that are neither numbers nor text, such as lists, end to end in one buffer."""

    data: bytes
    bounds: Integers

    @classmethod
    def of(cls, values: Iterable[Any]) -> _Pickles:
        pickles = list(map(pickle.dumps, values))
        return cls(b"".join(pickles), np.cumsum([0, *map(len, pickles)]))

    def __getitem__(self, row: int) -> Any:
        return pickle.loads(self.data[self.bounds[row] : self.bounds[row + 1]])


Values = NDArray[Any] | Strings | _Pickles


class Fields:
    """Some columns of a table, with no Python object for each row."""

    def __init__(
        self, frame: Frame, columns: Columns, own: Collection[str], used: Iterable[int] = ()
    ) -> None:
        """`own` are the dataset's own fields, and the `used` columns do not ride along by default."""
        self._values: dict[ColumnName, Values] = {}
        for number, name in _chosen(frame, columns, set(used)):
            if name not in own and name not in self._values:
                self._values[name] = _labels(frame, number) if name == "labels" else typed(frame, number)
                continue
            clash = (
                f"{frame.label}: the column {frame.name_of(number)!r} would be a second field {name!r} of "
                "the samples. Pick the columns with columns=[...], or rename them with columns={old: new}"
            )
            if columns is not None or name not in own:
                raise ValueError(clash)
            warn(f"{clash}. It is left out")

    def at(self, rows: Integers) -> dict[ColumnName, list[Any] | NDArray[Any]]:
        return {name: _take(values, rows) for name, values in self._values.items()}


def _take(values: Values, rows: Integers) -> list[Any] | NDArray[Any]:
    if isinstance(values, np.ndarray):
        return values[rows]
    return values.as_str(rows) if isinstance(values, Strings) else [values[row] for row in rows.tolist()]


def sliced(fields: Mapping[ColumnName, Any], rows: slice) -> dict[ColumnName, Any]:
    return {name: values[rows] for name, values in fields.items()}


def listed(columns: Columns) -> list[ColumnName]:
    """The columns that the user named."""
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)


def _chosen(frame: Frame, columns: Columns, used: set[int]) -> list[tuple[int, ColumnName]]:
    """Each column's number, and its name in a sample."""

    def field_name(column: ColumnName) -> ColumnName:
        return "labels" if str(column).lower() in LABEL_NAMES else column

    def number_of(column: ColumnName) -> int:
        is_label = field_name(column) == "labels"
        found = frame.find([str(column), *LABEL_NAMES]) if is_label else None
        return frame.number_of(column) if found is None else found

    if columns is None:
        return [(at, field_name(name)) for at, name in enumerate(frame.names) if name and at not in used]
    if isinstance(columns, Mapping):
        return [(number_of(column), name) for column, name in columns.items()]
    return [(number_of(column), field_name(column)) for column in listed(columns)]


def first_mismatch(cells: Strings, pattern: bytes) -> int | None:
    """The first row that the pattern does not match whole."""
    matched = re.match(rb"(?:(?:%b)\0)*+" % pattern, cells.data)
    return None if matched is None or matched.end() == len(cells.data) else cells.row_at(matched.end())


def first_short_match(cells: Strings, pattern: bytes) -> int | None:
    """The first row that the pattern matches whole, among those no longer than a number."""
    rows = np.flatnonzero(cells.lengths <= _LONGEST_NUMBER)
    short = cells.take(rows)
    found = re.search(rb"\0(?:%b)\0" % pattern, END + short.data)
    return None if found is None else int(rows[short.row_at(found.start())])


def parse_numbers(data: bytes, dtype: type[np.number[Any]]) -> NDArray[Any]:
    """The data of `Strings` whose cells are known to be numbers."""
    return np.fromstring(data.replace(END, b" "), dtype, sep=" ") if data else np.zeros(0, dtype)


def typed(frame: Frame, number: int) -> Values:
    """Integers, floats or booleans if every cell is one. A gap among numbers is NaN."""
    if number in frame.always_text:
        return frame.text(number)
    cells = frame.columns[number]
    if not isinstance(cells, Strings):
        return cells if cells.dtype != object else _typed_objects(cells.tolist())
    if first_mismatch(cells, _INTEGER) is None:
        return parse_numbers(cells.data, np.int64)
    if first_mismatch(cells, _FLOAT) is None:
        return parse_numbers(cells.data, np.float64)
    if first_mismatch(cells, MISSING) is not None and first_mismatch(cells, _FLOAT + b"|" + MISSING) is None:
        return parse_numbers(_MISSING_CELL.sub(b"nan\0", cells.data), np.float64)
    if first_mismatch(cells, _BOOLEAN) is None:
        return np.asarray(cells.lengths == len("true"))
    return cells


def _typed_objects(values: list[Any]) -> Values:
    kinds = set(map(type, values))
    if kinds == {str} and not any("\0" in value for value in values):
        return Strings.of(values)
    if kinds <= {bool, np.bool_}:
        return np.array(values, np.bool_)
    present = kinds - {type(None)}
    if present and all(issubclass(kind, Real) for kind in present):
        is_whole = all(issubclass(kind, Integral) for kind in kinds)
        if not is_whole or -(2**63) <= min(values) <= max(values) < 2**63:
            return np.array(values, np.int64 if is_whole else np.float64)
    return _Pickles.of(value.tolist() if isinstance(value, np.ndarray) else value for value in values)


def _labels(frame: Frame, number: int) -> Values:
    """One gap or stray word would turn classes into floats or text, and so change a model's loss."""
    name, cells, values = frame.name_of(number), frame.columns[number], typed(frame, number)
    if isinstance(values, np.ndarray):
        are_gaps = values != values
    else:
        are_gaps = cells.lengths == 0 if isinstance(cells, Strings) else np.array([v is None for v in cells])
    for row in np.flatnonzero(are_gaps)[:1].tolist():
        fix = "Remove the row, or leave the column out with columns="
        raise frame.error(row, f"the label in column {name!r} is missing. {fix}")
    if isinstance(values, np.ndarray):
        # A loss takes classes as integers only.
        return values.astype(np.int64) if values.dtype == np.bool_ else values
    if isinstance(cells, Strings) and (odd := _odd_number(cells)) is not None:
        raise frame.error(
            odd,
            f"the label {cells[odd]!r} in column {name!r} stands among numbers, and is not a plain one. "
            "Write it with a decimal point, and without thousands separators or units",
        )
    return values


def _odd_number(labels: Strings) -> int | None:
    """The first text in a column of mostly numbers, or of numbers as a spreadsheet shows them."""
    plain = len(re.findall(rb"(?<![^\0])%b\0" % _FLOAT, labels.data))
    are_formatted = (
        first_mismatch(labels, _FORMATTED) is None and first_mismatch(labels, rb"[0-9]+") is not None
    )
    return first_mismatch(labels, _FLOAT) if 2 * plain >= len(labels) or are_formatted else None


def rows_where(frame: Frame, where: Mapping[ColumnName, Any] | None) -> Integers:
    """The rows in which each of these columns has its value, or one of its list of values."""
    if not isinstance(where, Mapping | None):
        raise TypeError(f"where takes a dict, such as {{'split': 'train'}}, and not {where!r:.60}")
    kept = np.ones(len(frame), np.bool_)
    for column, wanted in (where or {}).items():
        choices = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
        texts, codes = frame.text(frame.number_of(column)).distinct()
        for choice in choices:
            if not any(_spells(text, choice) for text in texts):
                shown = ", ".join(map(repr, texts[:8])) + (", ..." if len(texts) > 8 else "")
                raise ValueError(
                    f"{frame.label}: no row has {choice!r} in column {column!r}, which has {shown}"
                )
        are_wanted = np.array([any(_spells(text, choice) for choice in choices) for text in texts], np.bool_)
        kept &= are_wanted[codes]
    if where and not kept.any():
        raise ValueError(f"{frame.label}: no row matches all of where={dict(where)!r}")
    return np.flatnonzero(kept)


def _spells(text: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return text.lower() in (str(value).lower(), str(int(value)))
    if isinstance(value, Real) and re.fullmatch(_FLOAT.decode(), text):
        return float(text) == float(value)
    return text == str(value)
