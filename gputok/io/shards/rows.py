"""Rows of ids, as they pass from the encoder to a writer, or from a reader to the decoder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gputok.io.arrays import Ids, Integers

# Megatron's index and Parquet's lists both count a row's ids in 32 bits.
_LONGEST_ROW = 2**31 - 1


class Labels(NamedTuple):
    """Each row's record and, if records are cut into windows, its place there (0-based, half-open)."""

    names: list[str]
    starts: list[int] | None = None
    ends: list[int] | None = None


@dataclass(frozen=True)
class Rows:
    # The ids of all rows, end to end, and how many each row has.
    ids: Ids
    counts: Integers
    labels: Callable[[], Labels]
    # A very long row comes alone and in segments. This marks every segment but its last.
    continues: bool = False

    def split(self) -> list[Ids]:
        return np.split(self.ids, np.cumsum(self.counts)[:-1]) if len(self.counts) else []


def check_row_length(length: int, rows: Rows) -> None:
    if length > _LONGEST_ROW:
        name = rows.labels().names[0]
        raise ValueError(f"record {name!r} has more than {_LONGEST_ROW:,} tokens: cut it with --window")
