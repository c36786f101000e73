"""Several genomes as one, with their contigs numbered through."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
        self._ends = np.cumsum([len(part.lengths) for part in parts])
        self._are_mapped = all(part.has_one_source for part in parts)

    def _list_layouts(self) -> Integers:
        return np.concatenate([part.layouts for part in self._parts])

    def _locate(self, contig: int) -> tuple[Genome, int]:
        part = int(self._ends.searchsorted(contig, "right"))
        return self._parts[part], contig - int(self._ends[part - 1] if part else 0)

    @property
    def has_one_source(self) -> bool:
        return False

    def source(self, contig: int, start: int, length: int) -> Buffer:
        part, own = self._locate(contig)
        return part.source(own, start, length)

    def _sources(
        self, contigs: Integers, starts: Integers, lengths: Integers
    ) -> Callable[[slice], list[Buffer]]:
        if not self._are_mapped:
            return super()._sources(contigs, starts, lengths)
        parts, of_window = np.unique(self._ends.searchsorted(contigs, "right"), return_inverse=True)
        wholes = [self._parts[part].source(0, 0, 0) for part in parts.tolist()]
        sources = list(map(wholes.__getitem__, of_window.tolist()))
        return sources.__getitem__

    def misfit(self, contig: int) -> ValueError:
        part, own = self._locate(contig)
        return part.misfit(own)

    def file_of(self, contig: int) -> Path:
        return self._locate(contig)[0].path
