"""What every genome format offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputok.io.arrays import Buffer, Bytes, Integers
from gputok.io.gather import DNA, RNA, UNKNOWN, copy_windows, cut_rows, find_molecules, row_reader
from gputok.io.unread import Opener, Unread

CHUNK = 1 << 22

# A layout tells `copy_windows` how a contig is stored. It is five numbers: the contig's length, one of the
# kinds below, the offset of its first base, and two that depend on the kind. gather.h repeats this.
LENGTH, KIND = range(2)
# The bases end to end.
PLAIN = 0
# Then come the bases and the bytes in a line. An excerpt's source starts at the window's first base.
LINES, LINES_EXCERPT = 1, 2
# Then come the offsets of the runs of N, and of the runs of lower case.
TWO_BIT, TWO_BIT_BIG_ENDIAN = 3, 4

# To tell RNA from DNA, this many bases are read from the middle of a contig, and then this many.
_MOLECULE_PROBES = (256, 65_536)
_PROBED_AT_ONCE = 1024
_PROBED_FOR_PROTEIN = 16


def name_text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def stack_layouts(lengths: Integers, kind: int, offsets: Integers, *rest: Integers | int) -> Integers:
    return np.stack(np.broadcast_arrays(lengths, kind, offsets, *(rest or (0, 0))), axis=1, dtype=np.int64)


class Genome(ABC):
    """Named contigs. It holds no file position, so any process or thread may read at any time."""

    def __init__(self, path: Path, names: Sequence[bytes], lengths: Sequence[int] | Integers) -> None:
        self.path = path
        self.lengths: Integers = np.array(lengths, dtype=np.int64)
        self._names = b"".join(names)
        self._name_bounds = np.cumsum([0, *map(len, names)])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "layouts"}

    def name(self, contig: int) -> str:
        return name_text(self._names[self._name_bounds[contig] : self._name_bounds[contig + 1]])

    def file_of(self, contig: int) -> Path:
        return self.path

    def names(self) -> list[bytes]:
        return [self._names[start:end] for start, end in pairwise(self._name_bounds.tolist())]

    @cached_property
    def layouts(self) -> Integers:
        """[contigs, 5]"""
        return self._list_layouts()

    @abstractmethod
    def _list_layouts(self) -> Integers: ...

    @abstractmethod
    def sources(
        self, contigs: Integers, starts: Integers, lengths: Integers, layouts: Integers, once: bool, /
    ) -> list[Buffer]:
        """The bytes in which `layouts` find these windows: one buffer for all, or one for each.

        It may change the layouts to suit them.
        """

    def misfit(self, contig: int) -> ValueError:
        """The error for a contig that is not stored as its layout says."""
        return ValueError(f"{self.path} is damaged at {self.name(contig)!r}. Copy or download it again")

    def fetch(
        self,
        contigs: Integers,
        starts: Integers,
        lengths: Integers,
        limits: Integers | None = None,
        once: bool = False,
    ) -> Bytes:
        """Windows end to end. N stands before a contig's start, and after its end or the window's limit.

        With `once`, nothing is kept to make the next read of them quicker.
        """
        starts, lengths, layouts = self._described(contigs, starts, lengths, limits)
        sources = self.sources(contigs, starts, lengths, layouts, once)
        bases = np.empty(lengths.sum(), np.uint8)
        if (done := copy_windows(sources, starts, lengths, bases, layouts)) < len(lengths):
            raise self.misfit(int(contigs[done]))
        return bases

    def cut(
        self,
        contigs: Integers,
        starts: Integers,
        lengths: Integers,
        limits: Integers | None,
        minus: NDArray[np.bool_],
        complement: bytes,
    ) -> list[bytes]:
        """The same windows, each on its own, and turned round as DNA where `minus` is set."""
        described = self._described(contigs, starts, lengths, limits)
        texts = cut_rows(self.sources(contigs, *described, False), *described, minus, complement)
        if len(texts) < len(contigs):
            raise self.misfit(int(contigs[len(texts)]))
        return texts

    def find(self, contigs: Integers, starts: Integers, lengths: Integers, limits: Integers | None) -> Unread:
        """The same windows, to be read later."""
        columns = (contigs, starts, lengths)
        return Unread(self.fetch, self._opener, columns if limits is None else (*columns, limits))

    def _opener(self, contigs: Integers, *columns: Integers) -> Opener:
        starts, lengths, layouts = self._described(contigs, *columns)

        def open_rows(rows: slice) -> object:
            own = starts[rows], lengths[rows], layouts[rows]
            return row_reader(self.sources(contigs[rows], *own, False), *own)

        return open_rows

    def _described(
        self, contigs: Integers, starts: Integers, lengths: Integers, limits: Integers | None = None
    ) -> tuple[Integers, Integers, Integers]:
        """Starts, lengths and layouts, as the C takes them."""
        layouts = self.layouts.take(contigs, 0)
        if limits is not None:
            np.minimum(layouts[:, LENGTH], limits, out=layouts[:, LENGTH])
        return np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(lengths, np.int64), layouts

    def read(self, contig: int, start: int, end: int) -> bytes:
        """The bases from `start` up to `end`."""
        return self.fetch(*np.array([[contig], [start], [end - start]])).tobytes()

    def chunks(self, contigs: Integers, margin: int = 0) -> Iterator[Bytes]:
        """Whole contigs end to end, each between two runs of `margin` N, a few megabytes at a time."""
        counts = -(-(self.lengths[contigs] + 2 * margin) // CHUNK)
        owners = np.repeat(contigs, counts)
        starts = (np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)) * CHUNK - margin
        lengths = np.minimum(self.lengths[owners] + margin - starts, CHUNK)
        cuts = np.flatnonzero(np.diff(np.cumsum(lengths) // CHUNK)) + 1
        for rows in np.split(np.arange(len(owners)), cuts):
            yield self.fetch(owners[rows], starts[rows], lengths[rows], once=True)

    def is_protein(self) -> bool:
        """Whether some contigs start with residues that are no nucleotide's code. B and J are rare."""
        contigs = np.arange(0, len(self.lengths), max(1, len(self.lengths) // _PROBED_FOR_PROTEIN))
        lengths = self.lengths[contigs].clip(max=_MOLECULE_PROBES[0])
        letters = self.fetch(contigs, np.zeros_like(contigs), lengths).tobytes().upper()
        only_residues, others = (sum(map(letters.count, kind)) for kind in (b"EFILPQ", b"BJ"))
        return only_residues > len(letters) / 20 > others

    def are_rna(self, contigs: Integers) -> NDArray[np.bool_]:
        """Whether each is written with U and no T. One with neither goes by most of the others."""
        is_rna: NDArray[np.bool_] = self._molecules_of(contigs) == RNA
        return is_rna

    def has_rna(self, contigs: Integers) -> bool:
        return RNA in self._molecules_of(contigs).tobytes()

    def _molecules_of(self, contigs: Integers) -> Bytes:
        molecules = self._molecules.take(contigs)
        if UNKNOWN in molecules.tobytes():
            unknown = np.unique(contigs[molecules == UNKNOWN])
            for new in np.split(unknown, range(_PROBED_AT_ONCE, len(unknown), _PROBED_AT_ONCE)):
                found = self._probe(new)
                self._molecules[new] = found if found.all() else np.where(found, found, self._usual_molecule)
            molecules = self._molecules.take(contigs)
        return molecules

    @cached_property
    def _molecules(self) -> Bytes:
        return np.zeros(len(self.lengths), np.uint8)

    @cached_property
    def _usual_molecule(self) -> int:
        count = len(self.lengths)
        votes = np.bincount(self._probe(np.arange(0, count, max(1, count // _PROBED_AT_ONCE))), minlength=3)
        return RNA if votes[RNA] > votes[DNA] else DNA

    def _probe(self, contigs: Integers) -> Bytes:
        molecules = np.zeros(len(contigs), np.uint8)
        for size in _MOLECULE_PROBES:
            rows = np.flatnonzero(molecules == UNKNOWN)
            sizes = self.lengths[contigs[rows]]
            lengths = np.minimum(sizes, size)
            bases = self.fetch(contigs[rows], (sizes - lengths) // 2, lengths)
            molecules[rows] = find_molecules(bases, np.cumsum(lengths) - lengths, lengths)
        return molecules


class MappedGenome(Genome):
    """All of its windows lie in one buffer."""

    @abstractmethod
    def source(self) -> Buffer: ...

    def sources(self, *_: object) -> list[Buffer]:
        return [self.source()]
