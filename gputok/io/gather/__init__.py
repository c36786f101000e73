"""Reading many places of mapped files in one call."""

from __future__ import annotations

import numpy as np

from gputok.io.arrays import Buffer, Bytes, Integers
from gputok.io.gather import _gather
from gputok.io.gather._gather import (
    Mapping,
    copy_spans,
    copy_windows,
    cut_rows,
    find_byte,
    find_tidy_contigs,
    reverse_spans,
    row_reader,
    search_tables,
)

__all__ = [
    "Mapping",
    "copy_spans",
    "copy_windows",
    "cut_rows",
    "find_byte",
    "find_tidy_contigs",
    "reverse_spans",
    "row_reader",
    "search_tables",
]

# What the letters of a sequence tell: it has a T, or a U and no T, or neither.
UNKNOWN, DNA, RNA = range(3)


def find_molecules(data: Buffer, starts: Integers, lengths: Integers) -> Bytes:
    """`DNA`, `RNA` or `UNKNOWN` for each span, by its first 65,536 letters."""
    molecules = np.empty(len(starts), np.uint8)
    _gather.find_molecules(data, starts, lengths, molecules)
    return molecules
