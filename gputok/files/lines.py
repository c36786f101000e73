"""Files of one sequence a line. Inner spaces are kept, and a record's name is its number."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from gputok.files.block import Block, Bytes, Positions, as_array, starts_after
from gputok.files.text import Text

_SCAN_BYTES = 1 << 24


def parse_lines(text: Text, first_number: int = 1) -> Iterator[Block]:
    while chunk := text.read_lines():
        data = as_array(chunk)
        # In slices, since one line can be a chromosome.
        slices = range(0, len(data), _SCAN_BYTES)
        breaks = np.concatenate([np.flatnonzero(data[at : at + _SCAN_BYTES] == 10) + at for at in slices])
        starts, ends = _strip(data, starts_after(breaks), breaks.copy())
        first_bytes = np.where(ends > starts, data[starts], ord(";"))
        if len(headers := np.flatnonzero((first_bytes == ord(">")) | (first_bytes == ord("@")))):
            raise text.error(
                text.line + int(headers[0]),
                "a FASTA or FASTQ header, with a title or other text above the first header: "
                "remove that text, or start its lines with ';'",
            )
        text.line += len(breaks)
        kept = first_bytes != ord(";")
        if count := int(kept.sum()):
            yield Block(data, starts[kept], (ends - starts)[kept], partial(_numbers, first_number, count))
        first_number += count
        del chunk, data  # A chromosome must go before the next is read.


def _numbers(first: int, count: int) -> list[str]:
    return list(map(str, range(first, first + count)))


def _strip(data: Bytes, starts: Positions, ends: Positions) -> tuple[Positions, Positions]:
    """Moves both ends of each span past blanks, in place."""
    for edge, inside, step in ((ends, -1, -1), (starts, 0, 1)):
        rows = np.arange(len(starts))
        while len(rows := rows[(ends[rows] > starts[rows]) & (data[edge[rows] + inside] <= ord(" "))]):
            edge[rows] += step
    return starts, ends
