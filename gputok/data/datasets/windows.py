"""Fixed-length windows over a genome."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np

from gputok.bases import COMPLEMENT
from gputok.data.arguments import fraction, whole_number
from gputok.data.datasets.base import RawDataset, SequenceDataset, digest, spread
from gputok.data.datasets.places import Interval, TargetFunction, Targets
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.datasets.spans import Resident, cut_windows, read_genome, refuse_protein, resident_spans
from gputok.data.datasets.tiling import Tiling
from gputok.data.draws import Draws
from gputok.data.raw_batch import RawBatch
from gputok.io.arrays import Integers
from gputok.io.genome import open_genome
from gputok.io.genome.choosing import Patterns, choose_contigs
from gputok.io.intervals.regions import Regions, Strand
from gputok.io.tables import TableSource, table_label
from gputok.io.text import AnyPath
from gputok.tiling import Edge


class Windows(SequenceDataset[Any]):
    """Windows of a fixed length over one genome or many, as a map-style dataset of `bytes`.

    Args:
        genome: A FASTA or 2bit file, a list of them, or a folder. A list keeps its order, and a folder's
            files are sorted. Case is kept.
        length: The bases in a window.
        contigs: Only these contigs give windows, in the genome's order. Names, or glob patterns ("chr?").
        exclude: These give none. Both apply to every genome, and to the intervals of `bed`.
        bed: A BED file or a table whose intervals are tiled, each on its strand, instead of whole contigs.
        stride: The bases from one window's start to the next. By default, `length`.
        edge: What becomes of a window that would run over the end of its contig or interval. It is left
            out ("drop"), moved back to end there ("shift"), or filled with N ("pad").
        max_shift: In each epoch, a window moves by up to this many bases either way, within its contig.
        reverse_complement: The probability that a window changes strand, drawn in each epoch.
        max_n_fraction: Windows with a greater share of N, padding included, are left out.
        targets: A function of `places` that gives a dict of arrays, each with a row for each place. A sample
            is then a dict of those rows and "sequence". `places` has the arrays `genome`, `contig`, `start`,
            `end`, `minus` and `row`, after this epoch's shift and strand, and with any padding.
        avoid: A BED file or a table. Windows that could overlap it, at any shift, are left out.
        strand: The column of strands in `bed`, by its name or its number from 0, or False for none. By
            default, the one called `strand`, or the sixth of a file without a heading.
        one_based: Whether its starts count from 1. By default they count from 0, unless a column `length` or
            `width` proves otherwise.

    Raises:
        ValueError: A file is malformed, the intervals do not fit the genome, no contig has a name that was
            given, or there is no window.

    >>> _ = Path("genome.fa").write_text(">chr1\\nACGTACGGTT\\n>chrM\\nGATC\\n")
    >>> windows = Windows("genome.fa", 4, exclude="chrM", edge="pad")
    >>> list(windows)
    [b'ACGT', b'ACGG', b'TTNN']
    >>> windows.interval(2)
    Interval(contig='chr1', start=8, end=10, strand='+')
    >>> windows.genome_of(2).name
    'genome.fa'
    >>> Windows("genome.fa", 4, targets=lambda places: {"middle": places.start + 2})[1]
    {'sequence': b'ACGG', 'middle': 6}
    """

    # Set in the twin that `resident` makes.
    _resident: Resident | None = None

    def __init__(
        self,
        genome: AnyPath | Iterable[AnyPath],
        length: int,
        *,
        contigs: Patterns | None = None,
        exclude: Patterns | None = None,
        bed: TableSource | None = None,
        stride: int | None = None,
        edge: Edge = "drop",
        max_shift: int = 0,
        reverse_complement: float = 0.0,
        max_n_fraction: float = 1.0,
        targets: TargetFunction | None = None,
        avoid: TableSource | None = None,
        strand: Strand = None,
        one_based: bool | None = None,
    ) -> None:
        self._length = whole_number("length", length, 1)
        stride = self._length if stride is None else whole_number("stride", stride, 1)
        if edge not in get_args(Edge):
            raise ValueError(f'edge must be "drop", "shift" or "pad", not {edge!r}')
        self._max_shift = whole_number("max_shift", max_shift, 0)
        self._flip_probability = fraction("reverse_complement", reverse_complement)
        self._max_n_fraction = fraction("max_n_fraction", max_n_fraction)
        self._genome = open_genome(genome)
        self._targets = None if targets is None else Targets(targets, self._genome, ["sequence"])
        if bed is not None:
            from gputok.io.intervals.reading import read_regions

            intervals = read_regions(bed, self._genome, strand, one_based)[0]
        elif strand is None and (one_based is None or avoid is not None):
            intervals = Regions.whole_contigs(self._genome)
        else:
            raise ValueError("strand= and one_based= say how to read bed=, which is not given")
        # For each interval that is tiled, its row of `bed` or its contig's number.
        self._rows = np.arange(len(intervals.contigs))
        if contigs is not None or exclude is not None:
            self._rows = np.flatnonzero(choose_contigs(self._genome, contigs, exclude)[intervals.contigs])
            if not len(self._rows):
                raise ValueError(f"contigs= and exclude= leave nothing of {self._genome.path}")
            intervals = intervals.take(self._rows)
        self._tiling = Tiling(self._genome, intervals, self._length, stride, edge)
        if not len(self):
            longest = (intervals.ends - intervals.starts).max(initial=0)
            raise ValueError(
                f"{self._genome.path if bed is None else table_label(bed)} gives no window of {length} "
                f"bases: its longest {'contig' if bed is None else 'interval'} has {longest}. "
                'Pass a shorter length, or edge="pad"'
            )
        if edge == "pad" and self._tiling.has_padding():
            refuse_protein(self._genome, 'edge="pad", which fills with N,')
        if self._flip_probability or intervals.minus.any():
            refuse_protein(self._genome, "the minus strand")
        if max_n_fraction < 1:
            self._tiling.skip_unknown(max_n_fraction)
            if not len(self):
                raise ValueError(
                    f"every window of {self._genome.path} has more N than {max_n_fraction=}. Raise it"
                )
        if avoid is not None:
            from gputok.io.intervals.reading import read_avoided

            avoided = read_avoided(avoid, self._genome, one_based)
            self._tiling.skip_overlaps(avoided, self._max_shift)
            if not len(self):
                raise ValueError(f"every window overlaps {table_label(avoid)}, which avoid= leaves out")
        self._avoids = avoid is not None

    def __len__(self) -> int:
        return self._tiling.count

    def __repr__(self) -> str:
        return f"<Windows: {len(self):,} of {self._length:,} bases in {self._genome.path.name}>"

    @property
    def lengths(self) -> Integers:
        """The length of each sample, as a read-only view of one number."""
        return np.broadcast_to(np.int64(self._length), len(self))

    def interval(self, index: int) -> Interval:
        """Where `self[index]` comes from in this epoch: 0-based, half-open, and without any padding.

        Returns:
            The named tuple `(contig, start, end, strand)`. The strand is "+" or "-".

        Raises:
            IndexError: There is no such window.
        """
        return Interval.of(self._locate(self._numbers([index]), self._current_draws())[0], self._genome)

    def genome_of(self, index: int) -> Path:
        """The file that `self[index]` comes from.

        Raises:
            IndexError: There is no such window.
        """
        found, _ = self._tiling.locate(self._numbers([index]))
        return self._genome.file_of(found.contigs.item(0)).absolute()

    @property
    def fixed_length(self) -> int:
        return self._length

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        found, intervals = self._locate(np.ascontiguousarray(indices, np.int64), draws)
        lengths = np.full(len(indices), self._length)
        if self._resident is None:
            limits = found.ends if self._tiling.edge == "pad" else None
            spans = read_genome(self._genome, found.contigs, found.starts, lengths, found.minus, limits)
        else:
            spans = resident_spans(self._resident, self._genome, found, lengths)
        if self._targets is None:
            return RawBatch({None: spans})
        fields = self._targets.at(indices, replace(found, ends=found.starts + lengths), self._rows[intervals])
        return RawBatch({"sequence": spans}, fields, "dict")

    def _samples(self, indices: Sequence[int]) -> list[Any]:
        # A `DataLoader` asks for few windows at a time, and their raw batch would cost more than their bases.
        if self._targets is not None:
            return super()._samples(indices)
        found, _ = self._locate(self._numbers(indices), self._current_draws())
        return cut_windows(self._genome, found, self._length, self._tiling.edge == "pad")

    def resident(self, genomes: ResidentGenomes) -> RawDataset:
        twin = copy(self)
        vars(twin)["_resident"] = genomes, genomes.reserve(self._genome, self._tiling.intervals.contigs)
        return twin

    def _numbers(self, indices: Sequence[int]) -> Integers | array[int]:
        """The tiling checks them faster, but does not know if a subclass has a length of its own."""
        return array("q", indices) if type(self) is Windows else self._checked(indices)

    def _locate(self, indices: Integers | array[int], draws: Draws) -> tuple[Regions, Integers]:
        shift = self._max_shift and draws.key("shift")
        return self._tiling.locate(
            indices, (self._max_shift, shift, self._flip_probability, draws.key("strand"))
        )

    @cached_property
    def fingerprint(self) -> str:
        return digest(self._identity())

    def _identity(self) -> Iterator[object]:
        tiled = self._tiling.intervals
        yield from (tiled.contigs, tiled.starts, tiled.ends, tiled.minus)
        yield self._length, self._tiling.stride, self._tiling.edge
        yield self._max_shift, self._flip_probability, self._max_n_fraction
        if self._avoids:
            yield from self._tiling.skipped
        found, _ = self._locate(np.array(spread(len(self))), Draws())
        for contig, start, end, minus in zip(*(column.tolist() for column in astuple(found)), strict=True):
            window = self._genome.read(contig, start, end).ljust(self._length, b"N")
            # Saved states have this with the complement of DNA, even for RNA.
            yield window.translate(COMPLEMENT)[::-1] if minus else window
