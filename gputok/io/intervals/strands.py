"""Which column of a table of intervals is the strand, and what its cells mean."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from gputok.io.intervals.regions import Strand
from gputok.io.tables.cells import distinct
from gputok.io.tables.labels import LABEL_NAMES
from gputok.io.tables.reading import GLANCED_COLUMNS
from gputok.io.tables.rows import Rows
from gputok.io.tables.values import MISSING

_BED_COLUMN = 5
_STRAND_IN_NAME = re.compile("strand|orientation|(?<!mis)(?<!non)sense", re.IGNORECASE)
# Whether each spelling means the minus strand.
_SIGNS = {"+": False, "-": True, ".": False, "*": False, "": False}
_WORDS = _SIGNS | {"plus": False, "forward": False, "minus": True, "reverse": True}
_WORDS |= {"\N{MINUS SIGN}": True, "\N{EN DASH}": True}
_WORDS |= {"f": False, "fwd": False, "(+)": False, "r": True, "rev": True, "(-)": True}
# Only a column that is named as a strand is sure to mean one by these.
_CODES = _WORDS | {"1": False, "+1": False, "1.0": False, "-1": True, "-1.0": True}
# A column of strands may have these in some rows.
_UNKNOWN = {"?", "0", "0.0", *map(str.lower, MISSING)}
_GLANCE_ROWS = 1000


def possible_strands(first: Rows) -> list[int]:
    """Given a table's first rows, the columns that `read_strands` needs to see."""
    first = first.take(np.arange(min(first.count, _GLANCE_ROWS)))
    return [
        number
        for number in first.columns
        if number == _BED_COLUMN
        or _meanings(first, number) is _CODES
        or not _WORDS.keys().isdisjoint(_spellings(first, number))
    ]


def read_strands(rows: Rows, strand: Strand, labels: Collection[int]) -> NDArray[np.bool_]:
    """Whether each row is on the minus strand. `labels` are columns whose + and - are classes."""
    if strand is False:
        return np.zeros(rows.count, np.bool_)
    if (column := rows.find(["strand"]) if strand is None else rows.number_of(strand)) is not None:
        return _are_minus(rows, column, _CODES)
    others = {at for at in rows.columns if at not in labels and rows.names[at].lower() not in LABEL_NAMES}
    if not any(rows.names) and _BED_COLUMN in others:
        # Files that only start as BED does have counts or names there.
        found = _spellings(rows, _BED_COLUMN) - {"", "."}
        if found & {"+", "-"} or (found not in ({"1"}, {"1.0"}) and found <= _CODES.keys()):
            return _are_minus(rows, _BED_COLUMN, _SIGNS)
    for number in possible_strands(rows.keeping(lambda at, _: at in others and at < GLANCED_COLUMNS)):
        found, meanings = _spellings(rows, number), _meanings(rows, number)
        found -= _UNKNOWN if meanings is _CODES else set()
        # Among names or numbers, a dash marks a gap.
        if found >= {"+", "-"} or (found <= meanings.keys() and any(map(meanings.get, found))):
            name = rows.name_of(number)
            raise ValueError(
                f"{rows.label}: column {name!r} looks like a strand, but is neither called 'strand' nor the "
                f"sixth of a BED file. Pass strand={name!r} if it is one, and strand=False if not"
            )
    return np.zeros(rows.count, np.bool_)


def _meanings(rows: Rows, column: int) -> dict[str, bool]:
    return _CODES if _STRAND_IN_NAME.search(rows.names[column]) else _WORDS


def _spellings(rows: Rows, column: int) -> set[str]:
    return {text.lower() for text in distinct(rows.text(column))[0]}


def _are_minus(rows: Rows, column: int, meanings: dict[str, bool]) -> NDArray[np.bool_]:
    texts, codes = distinct(rows.text(column))
    for code, text in enumerate(texts):
        if text.lower() not in meanings:
            naming = f"strand={column} for words or 1 and -1, or " if meanings is _SIGNS else ""
            raise rows.error(
                int(np.argmax(codes == code)),
                f"the strand must be +, - or a dot, not {text[:40]!r}. "
                f"Correct it, or pass {naming}strand=False for no strand",
            )
    minus: NDArray[np.bool_] = np.array([meanings[text.lower()] for text in texts], np.bool_)[codes]
    return minus
