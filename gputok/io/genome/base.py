"""What every genome format offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gputok.io.arrays import Integers

CHUNK = 1 << 22


def name_text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


class Genome(ABC):
    """Named contigs. It holds no file position, so any process or thread may read at any time."""

    def __init__(self, path: Path, names: Sequence[bytes], lengths: Sequence[int] | Integers) -> None:
        self.path = path
        self.lengths: Integers = np.array(lengths, dtype=np.int64)
        self._names = b"".join(names)
        self._name_bounds = np.cumsum([0, *map(len, names)])

    def name(self, contig: int) -> str:
        return name_text(self._names[self._name_bounds[contig] : self._name_bounds[contig + 1]])

    @abstractmethod
    def read(self, contig: int, start: int, end: int) -> bytes:
        """The bases from `start` up to `end`, where 0 <= start < end <= the contig's length."""

    def chunks(self, contig: int) -> Iterator[bytes]:
        length = int(self.lengths[contig])
        for start in range(0, length, CHUNK):
            yield self.read(contig, start, min(start + CHUNK, length))
