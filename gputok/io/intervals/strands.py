"""Which column of a table of intervals is the strand, and what its cells mean."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gputok.errors import warn
from gputok.io.tables import Frame
from gputok.io.tables.fields import first_mismatch

_STRAND_NAMES = ("strand", "orientation")
_BED_COLUMN = 5
_SIGN = rb"[-+.*]?"
_SIGNS = {"+": False, "-": True, ".": False, "*": False, "": False}
# Only a column that is called the strand is sure to mean one by these.
_WORDS = dict.fromkeys(("1", "+1", "plus", "forward", "f"), False) | dict.fromkeys(
    ("-1", "minus", "reverse", "r", "\N{MINUS SIGN}", "\N{EN DASH}"), True
)
_NAME_IT = "give the file a heading, such as `#chrom start end strand`"


def read_strands(frame: Frame, has_known_names: bool) -> NDArray[np.bool_]:
    """Whether each row is on the minus strand. Unless a heading says otherwise, BED's columns hold."""
    if (column := frame.find(_STRAND_NAMES)) is not None:
        return _are_minus(frame, column, _SIGNS | _WORDS)
    width = len(frame.columns)
    unnamed = [number for number in range(3, width) if not (has_known_names and frame.names[number])]
    minus = np.zeros(len(frame), np.bool_)
    if _BED_COLUMN in unnamed and _holds_strands(frame, _BED_COLUMN):
        minus = _are_minus(frame, _BED_COLUMN, _SIGNS)
        ends_earlier = frame.text(_BED_COLUMN).lengths == 0
    else:
        ends_earlier = np.ones(len(frame), np.bool_)
        for number in filter(lambda number: _has_signs(frame, number), range(width)):
            if frame.names[number] and has_known_names:
                warn(
                    f"{frame.label}: the column {frame.names[number]!r} has + and -, but is not called "
                    "'strand', so every interval is read on the plus strand"
                )
            elif number < width - 1 or number > _BED_COLUMN:
                row = frame.text(number).as_str().index("-")
                cause = (
                    f"column {number} (from 0) looks like a strand, but BED has that in column 5: {_NAME_IT}"
                )
                raise frame.error(row, cause)
        if width > _BED_COLUMN:
            return minus
    # `bedtools merge` and hand-made files put the strand right after the columns that they have.
    for number in (4, 3):
        if number < width:
            cells = frame.text(number)
            firsts = np.frombuffer(cells.data, np.uint8)[cells.bounds[:-1]]
            minus |= ends_earlier & (cells.lengths == 1) & (firsts == ord("-")) & (number in unnamed)
            ends_earlier &= cells.lengths == 0
    return minus


def _has_signs(frame: Frame, column: int) -> bool:
    cells = frame.columns[column]
    if isinstance(cells, np.ndarray) and cells.dtype != object:
        return False
    cells = frame.text(column)
    return b"-" in cells.data and first_mismatch(cells, _SIGN) is None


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
