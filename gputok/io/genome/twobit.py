"""UCSC's 2bit format: four bases a byte, with the runs of N and of lower case listed apart."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import product
from typing import Literal

import numpy as np

from gputok.io.arrays import Integers
from gputok.io.genome.base import Genome, name_text
from gputok.io.mapped import MappedFile

BYTE_ORDERS: dict[bytes, Literal["little", "big"]] = {
    b"\x43\x27\x41\x1a": "little",
    b"\x1a\x41\x27\x43": "big",
}
# From a packed byte to its four letters.
_LETTERS = np.array(list(product(b"TCAG", repeat=4)), dtype=np.uint8).view(np.uint32).ravel()
_LOWER_CASE_BIT = 0x20


class TwoBit(Genome):
    def __init__(self, file: MappedFile) -> None:
        self._file = file
        self._byte_order = BYTE_ORDERS[file.read(0, 4)]
        names, lengths, layouts = [], [], []
        for name, offset in self._directory():
            n_runs = offset + 4
            lower_runs = n_runs + 4 + 8 * self._number(n_runs)
            # A reserved word stands between the runs and the bases.
            bases = lower_runs + 4 + 8 * self._number(lower_runs) + 4
            names.append(name)
            lengths.append(self._number(offset))
            layouts.append((n_runs, lower_runs, bases))
            self._require(bases + (lengths[-1] + 3) // 4)
        super().__init__(file.path, names, lengths)
        self._layouts = np.array(layouts, dtype=np.int64)

    def read(self, contig: int, start: int, end: int) -> bytes:
        n_runs, lower_runs, offset = self._layouts[contig].tolist()
        packed = np.frombuffer(self._file.read(offset + start // 4, offset + (end + 3) // 4), dtype=np.uint8)
        bases = _LETTERS.take(packed).view(np.uint8)[start % 4 :][: end - start]
        for first, last in self._runs(n_runs, start, end):
            bases[first:last] = ord("N")
        for first, last in self._runs(lower_runs, start, end):
            bases[first:last] |= _LOWER_CASE_BIT
        return bases.tobytes()

    def _directory(self) -> Iterator[tuple[bytes, int]]:
        version = self._number(4)
        if version > 1:
            raise ValueError(f"{self._file.path} is 2bit version {version}, and only 0 and 1 are known")
        offset_size = 8 if version else 4
        position = 16
        seen = set()
        for _ in range(self._number(8)):
            name_end = position + 1 + self._number(position, 1)
            name = self._file.read(position + 1, name_end)
            if name in seen:
                raise ValueError(f"{self._file.path} has two contigs named {name_text(name)!r}. Rename one")
            seen.add(name)
            yield name, self._number(name_end, offset_size)
            position = name_end + offset_size

    def _runs(self, table: int, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The runs that touch a window, counted from its start. A table is a count, starts, then sizes."""
        count = self._number(table)
        starts, sizes = table + 4, table + 4 + 4 * count
        # Searching the file itself spares each process the millions of repeats in a mammal's genome.
        first, last = (
            bisect_left(range(count), position, key=lambda run: self._number(starts + 4 * run))
            for position in (start, end)
        )
        first = max(first - 1, 0)
        run_starts = self._numbers(starts, first, last) - start
        run_ends = run_starts + self._numbers(sizes, first, last)
        return zip(np.maximum(run_starts, 0).tolist(), np.maximum(run_ends, 0).tolist(), strict=True)

    def _numbers(self, offset: int, first: int, last: int) -> Integers:
        raw = self._file.read(offset + 4 * first, offset + 4 * last)
        return np.frombuffer(raw, dtype="<u4" if self._byte_order == "little" else ">u4").astype(np.int64)

    def _number(self, offset: int, size: int = 4) -> int:
        self._require(offset + size)
        return int.from_bytes(self._file.read(offset, offset + size), self._byte_order)

    def _require(self, size: int) -> None:
        if size > self._file.size:
            raise ValueError(f"{self._file.path} is a truncated 2bit file. Copy or download it again")
