"""Several genomes as one, with their contigs numbered through."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gputok.io.arrays import Buffer, Integers
from gputok.io.genome.base import Genome


class SeveralGenomes(Genome):
    """Contigs keep their names, so these may repeat. `path` is only what messages call the whole."""

    def __init__(self, path: Path, parts: Sequence[Genome]) -> None:
        names = [name for part in parts for name in part.names()]
        super().__init__(path, names, np.concatenate([part.lengths for part in parts]))
        self._parts = list(parts)
        self._firsts = [0, *np.cumsum([len(part.lengths) for part in parts]).tolist()]

    def _list_layouts(self) -> Integers:
        return np.concatenate([part.layouts for part in self._parts])

    def _locate(self, contig: int) -> tuple[Genome, int]:
        part = bisect_right(self._firsts, contig) - 1
        return self._parts[part], contig - self._firsts[part]

    @property
    def has_one_source(self) -> bool:
        return False

    def source(self, contig: int, start: int, length: int) -> Buffer:
        part, own = self._locate(contig)
        return part.source(own, start, length)

    def misfit(self, contig: int) -> ValueError:
        part, own = self._locate(contig)
        return part.misfit(own)

    def file_of(self, contig: int) -> Path:
        return self._locate(contig)[0].path
