"""Rows that have been found in their files, and not yet copied."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gputok.io.arrays import Integers

# Checks the files, and gives a `row_reader` of some of the rows.
Opener = Callable[[slice], object]


class Unread(NamedTuple):
    """Both functions take the columns: each row's file or contig, its start and length, and any others."""

    fetch: Callable[..., NDArray[Any]]
    opener_of: Callable[..., Opener]
    columns: tuple[Integers, ...]
    item_size: int = 1

    def take(self, rows: slice | Integers) -> Unread:
        return self._replace(columns=tuple(column[rows] for column in self.columns))

    def cut(self, rows: Integers, skips: Integers, lengths: Integers) -> Unread:
        """A piece of each of these rows."""
        owners, starts, _, *more = self.take(rows).columns
        return self._replace(columns=(owners, starts + skips, lengths, *more))

    def read(self) -> NDArray[Any]:
        """The rows end to end."""
        return self.fetch(*self.columns)

    def opener(self) -> Opener:
        return self.opener_of(*self.columns)
