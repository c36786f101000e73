"""One sample for each interval of a BED file or a table."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gputok.data.arguments import fraction, whole_number
from gputok.data.datasets.base import RawDataset, SequenceDataset, digest, spread
from gputok.data.datasets.places import Interval, TargetFunction, Targets
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.datasets.spans import Resident, read_genome, refuse_protein, resident_spans, stranded
from gputok.data.draws import Draws
from gputok.data.raw_batch import RawBatch, Sequences
from gputok.io.arrays import Integers, span_indices
from gputok.io.genome import open_genome
from gputok.io.intervals.regions import Regions, Strand
from gputok.io.tables import Columns, Sample, TableSource, Where, table_label
from gputok.io.text import AnyPath


class Intervals(SequenceDataset[Sample]):
    """Intervals of a genome, as a map-style dataset of `{"sequence": bytes, "row": int, <columns>}`.

    Each is read on its strand. `row` counts the source's data rows from 0, before `where`, so it indexes an
    array of targets that was made from the same file.

    Args:
        genome: A FASTA or 2bit file. Its case is kept.
        bed: A BED file, or whatever `Table` reads if it has the columns chrom, start and end. Both are
            0-based and half-open.
        length: The bases in each sample, which then starts at `start - (length - (end - start)) // 2`. Its
            flanks are the genome's, and N past a contig's ends. By default, each interval as it is.
        where: Keeps the rows in which each of these columns has this value, or one of a list of values.
            A column goes by its name, or by its number from 0.
        columns: As in `Table`. The columns of a BED file without a heading have no names.
        max_shift: In each epoch, a sample moves by up to this many bases either way.
        reverse_complement: The probability that a sample changes strand, drawn in each epoch.
        targets: As in `Windows`. Its fields join the columns.
        avoid: A BED file or a table. Samples that could overlap it, at any shift, are left out.
        strand: The column of strands, by its name or its number from 0, or False for none. By default, the
            one called `strand`, or the sixth of a file without a heading.
        one_based: Whether the starts count from 1. By default they count from 0, unless a column `length` or
            `width` proves otherwise.
        center: With "summit", a sample starts at `start + summit - length // 2`, by narrowPeak's tenth
            column. A summit of -1 means the middle.
        blocks: Joins the blocks of BED12, such as exons, in ascending order, and then takes the strand.

    Raises:
        ValueError: A file is malformed or ambiguous, an interval does not lie in the genome, or no row
            matches `where`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("genome.fa").write_text(">chr1\\nACGTACGGTT\\n")
        >>> _ = Path("peaks.bed").write_text("chr1 4 6 test 0 +\\nchr1 0 2 train 1 -\\n")
        >>> Intervals("genome.fa", "peaks.bed")[0]
        {'sequence': b'AC', 'row': 0}
        >>> Intervals("genome.fa", "peaks.bed", 4).interval(1)
        Interval(contig='chr1', start=0, end=3, strand='-')
        >>> list(Intervals("genome.fa", "peaks.bed", 4, where={3: "train"}, columns={4: "labels"}))
        [{'sequence': b'CGTN', 'row': 1, 'labels': 1}]
    """

    # Set in the twin that `resident` makes.
    _resident: Resident | None = None

    def __init__(
        self,
        genome: AnyPath,
        bed: TableSource,
        length: int | None = None,
        *,
        where: Where = None,
        columns: Columns = None,
        max_shift: int = 0,
        reverse_complement: float = 0.0,
        targets: TargetFunction | None = None,
        avoid: TableSource | None = None,
        strand: Strand = None,
        one_based: bool | None = None,
        center: Literal["middle", "summit"] = "middle",
        blocks: bool = False,
    ) -> None:
        from gputok.io.intervals.peaks import BLOCK_COLUMNS, SUMMIT_COLUMNS, read_blocks, read_summits
        from gputok.io.intervals.reading import read_avoided, read_regions
        from gputok.io.tables.fields import Fields, choice_of

        self._length = None if length is None else whole_number("length", length, 1)
        self._max_shift = whole_number("max_shift", max_shift, 0)
        self._flip_probability = fraction("reverse_complement", reverse_complement)
        if center not in ("middle", "summit"):
            raise ValueError(f'center must be "middle" or "summit", not {center!r}')
        if center == "summit" and length is None:
            raise ValueError('center="summit" needs a length, for the window around the summit')
        if blocks and (length is not None or max_shift or targets is not None):
            raise ValueError("blocks=True goes with neither length, max_shift nor targets")
        self._genome, choice = open_genome(genome), choice_of(columns)
        more = BLOCK_COLUMNS if blocks else SUMMIT_COLUMNS if center == "summit" else ()
        regions, rows, self._rows = read_regions(
            bed, self._genome, strand, one_based, choice=choice, where=where, more=more
        )
        if self._length is not None:
            starts = regions.starts - (self._length - (regions.ends - regions.starts)) // 2
            if center == "summit":
                summits = read_summits(rows, regions)
                starts = np.where(summits < 0, starts, summits - self._length // 2)
            regions = Regions(regions.contigs, starts, starts + self._length, regions.minus)
        if avoid is not None:
            pieces, bounds = read_blocks(rows, regions) if blocks else (regions, np.arange(rows.count + 1))
            avoided = read_avoided(avoid, self._genome, one_based)
            met = pieces.widened(self._max_shift).overlaps(avoided, self._genome)[0]
            kept = np.delete(np.arange(rows.count), bounds.searchsorted(met, "right") - 1)
            if not len(kept):
                raise ValueError(f"every interval overlaps {table_label(avoid)}, which avoid= leaves out")
            regions, rows, self._rows = regions.take(kept), rows.take(kept), self._rows[kept]
        self._regions, self._lengths = regions, regions.ends - regions.starts
        self._blocks = read_blocks(rows, regions) if blocks else None
        if self._blocks is not None:
            pieces, bounds = self._blocks
            self._lengths = np.add.reduceat(pieces.ends - pieces.starts, bounds[:-1])
        if self._overhang():
            refuse_protein(self._genome, "a sample that passes a contig's end, and so is filled with N,")
        if self._flip_probability or regions.minus.any():
            refuse_protein(self._genome, "the minus strand")
        self._fields = Fields(rows, choice, own=["sequence", "row"])
        moves = self._max_shift or self._flip_probability
        if moves and (per_base := self._fields.with_list_lengths(self._lengths)):
            raise ValueError(
                f"the column {per_base[0]!r} has an entry for each base, and would not follow max_shift or "
                "reverse_complement. Leave it out with columns=, and compute it in targets=, which gets "
                "each sample's row, place and strand"
            )
        taken = ["sequence", "row", *self._fields.names]
        self._targets = None if targets is None else Targets(targets, self._genome, taken)

    def _overhang(self) -> int:
        """How far any sample can lie outside its contig."""
        reach = self._regions.widened(self._max_shift)
        return int(max(0, -reach.starts.min(), (reach.ends - self._genome.lengths[reach.contigs]).max()))

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        size = "" if self._length is None else f" of {self._length:,} bases"
        return f"<Intervals: {len(self):,}{size} in {self._genome.path.name}>"

    def interval(self, index: int) -> Interval:
        """Where `self[index]` comes from in this epoch: 0-based, half-open, and without any padding.

        Returns:
            The named tuple `(contig, start, end, strand)`. The strand is "+" or "-". With `blocks`, it spans
            them all.

        Raises:
            IndexError: There is no such sample.
        """
        return Interval.of(self._locate(self._checked([index]), self._current_draws()), self._genome)

    @property
    def fixed_length(self) -> int | None:
        return self._length

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers:
        return self._lengths[indices]

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        found, rows = self._locate(indices, draws), self._rows[indices]
        targets: dict[Any, Any] = {} if self._targets is None else self._targets.at(indices, found, rows)
        fields: Sample = {"row": rows, **self._fields.at(indices), **targets}
        return RawBatch({"sequence": self._read_bases(indices, found)}, fields, "dict")

    def _locate(self, indices: Integers, draws: Draws) -> Regions:
        found = self._regions.take(indices)
        starts, ends, minus = found.starts, found.ends, found.minus
        if self._max_shift:
            shifts = draws.below("shift", indices, 2 * self._max_shift + 1) - self._max_shift
            starts, ends = starts + shifts, ends + shifts
        if self._flip_probability:
            draws.flip("strand", indices, self._flip_probability, minus)
        return Regions(found.contigs, starts, ends, minus)

    def _read_bases(self, indices: Integers, found: Regions) -> Sequences:
        lengths = self._lengths[indices]
        if self._resident is not None:
            return resident_spans(self._resident, self._genome, found, lengths)
        if self._blocks is None:
            return read_genome(self._genome, found.contigs, found.starts, lengths, found.minus)
        blocks, bounds = self._blocks
        own = blocks.take(span_indices(bounds[indices], bounds[indices + 1] - bounds[indices]))
        bases = self._genome.fetch(own.contigs, own.starts, own.ends - own.starts)
        return stranded(bases, lengths, found.minus, self._genome.are_rna(found.contigs))

    def resident(self, genomes: ResidentGenomes) -> RawDataset:
        if self._blocks is not None:
            raise ValueError(
                "resident=True needs each sample to be one stretch of the genome, so not blocks=True"
            )
        twin = copy(self)
        offsets = genomes.reserve(self._genome, self._regions.contigs, self._overhang())
        vars(twin)["_resident"] = genomes, offsets
        return twin

    @cached_property
    def fingerprint(self) -> str:
        return digest(self._identity())

    def _identity(self) -> Iterator[object]:
        regions = self._regions
        yield from (self._rows, regions.contigs, regions.starts, self._lengths, regions.minus)
        yield self._max_shift, self._flip_probability
        some = np.array(spread(len(self)))
        for indices in some[:, None]:
            yield from self._read_bases(indices, self._locate(indices, Draws())).texts()
