"""Which column of a table of intervals is the strand, and what its cells mean."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

from gputok.errors import warn
from gputok.io.strings import END
from gputok.io.tables import Frame
from gputok.io.tables.fields import first_mismatch

_STRAND_NAMES = ("strand", "orientation")
_STRAND_IN_NAME = re.compile("strand|orientation|sense", re.IGNORECASE)
_BED_COLUMN = 5
_SIGN = rb"[-+.*]?"
_SPELLED = _SIGN + "|(?i:plus|minus|forward|reverse)|\N{MINUS SIGN}|\N{EN DASH}".encode()
_SIGNS = {"+": False, "-": True, ".": False, "*": False, "": False}
# Only a column that is called the strand is sure to mean one by these.
_WORDS = dict.fromkeys(("1", "+1", "plus", "forward", "f"), False) | dict.fromkeys(
    ("-1", "minus", "reverse", "r", "\N{MINUS SIGN}", "\N{EN DASH}"), True
)
_NAME_IT = "give the file a heading, such as `#chrom start end strand`"


def read_strands(frame: Frame, has_known_names: bool) -> NDArray[np.bool_]:
    """Whether each row is on the minus strand. Unless a column is called the strand, BED's columns hold."""
    if (column := frame.find(_STRAND_NAMES)) is not None:
        return _are_minus(frame, column, _SIGNS | _WORDS)
    width = len(frame.columns)
    named = [number for number in range(width) if has_known_names and frame.names[number]]
    if width > _BED_COLUMN and _BED_COLUMN not in named and _holds_strands(frame, _BED_COLUMN):
        are_short = frame.text(_BED_COLUMN).lengths == 0
        return _are_minus(frame, _BED_COLUMN, _SIGNS) | _end_in_minus(frame, are_short, named)

    usual_column = min(width - 1, _BED_COLUMN)
    if usual_column in named and _has_signs(frame, usual_column):
        warn(
            f"{frame.label}: the column {frame.names[usual_column]!r} has + and - where BED has the strand, "
            "and is read as that. Call it 'strand' to confirm, or else add a column 'strand' of dots"
        )
        return _are_minus(frame, usual_column, _SIGNS)
    for number in range(width):
        has_signs = number != usual_column and _has_signs(frame, number)
        if has_signs and number not in named:
            cause = f"column {number} (from 0) looks like a strand, but BED has that in column 5: {_NAME_IT}"
            raise frame.error(frame.text(number).as_str().index("-"), cause)
        if has_signs or _may_spell_strands(frame, number):
            warn(
                f"{frame.label}: the column {frame.name_of(number)!r} looks like a strand, but is not called "
                "'strand' in a heading, so every interval is read on the plus strand"
            )
    return _end_in_minus(frame, np.full(len(frame), width <= _BED_COLUMN), named)


def _end_in_minus(frame: Frame, are_short: NDArray[np.bool_], named: list[int]) -> NDArray[np.bool_]:
    """`bedtools merge` and hand-made files put the strand last, in rows of four or five columns."""
    minus = np.zeros(len(frame), np.bool_)
    for number in reversed(range(3, min(len(frame.columns), _BED_COLUMN))):
        cells = frame.text(number)
        are_last = are_short & (cells.lengths > 0)
        are_short = are_short & ~are_last
        if number in named:
            continue
        firsts = np.frombuffer(cells.data, np.uint8)[cells.bounds[:-1]]
        are_dashes = are_last & (cells.lengths == 1) & (firsts == ord("-"))
        if are_dashes.any() and first_mismatch(cells.take(np.flatnonzero(are_last)), _SIGN) is not None:
            warn(
                f"{frame.place_of(int(are_dashes.argmax()))}: the last column is read as the minus strand, "
                "though other rows have a name or a score there. For a missing value, write a dot"
            )
        minus |= are_dashes
    return minus


def _has_signs(frame: Frame, column: int) -> bool:
    """Whether it has a `-` that is no mark of a missing name or number."""
    if _is_numeric(frame, column):
        return False
    cells = frame.text(column)
    data = END + cells.data
    return b"\0-\0" in data and (b"\0+\0" in data or first_mismatch(cells, _SIGN) is None)


def _may_spell_strands(frame: Frame, column: int) -> bool:
    """With words such as `minus` or, under a name such as `gene_strand`, with 1 and -1."""
    if _STRAND_IN_NAME.search(frame.names[column]):
        return _holds_strands(frame, column)
    if _is_numeric(frame, column) or first_mismatch(cells := frame.text(column), _SPELLED) is not None:
        return False
    return first_mismatch(cells, _SIGN) is not None


def _is_numeric(frame: Frame, column: int) -> bool:
    cells = frame.columns[column]
    return isinstance(cells, np.ndarray) and cells.dtype != object


def _holds_strands(frame: Frame, column: int) -> bool:
    """Whether it is meant for strands, however they are spelled, and not for counts or names."""
    texts = {text.lower() for text in frame.text(column).distinct()[0]} - {"", "."}
    return not texts.isdisjoint("+-") or (texts != {"1"} and texts <= _SIGNS.keys() | _WORDS.keys())


def _are_minus(frame: Frame, column: int, meanings: dict[str, bool]) -> NDArray[np.bool_]:
    texts, codes = frame.text(column).distinct()
    for code, text in enumerate(texts):
        if text.lower() not in meanings:
            fix = (
                "Correct it"
                if frame.names[column]
                else f"Correct it or, to say what the column is, {_NAME_IT}"
            )
            raise frame.error(
                int(np.argmax(codes == code)), f"the strand must be +, - or a dot, not {text!r}. {fix}"
            )
    minus: NDArray[np.bool_] = np.array([meanings[text.lower()] for text in texts], np.bool_)[codes]
    return minus
