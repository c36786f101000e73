"""From places in a genome to the sequences of a raw batch, on either strand."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gputok.bases import COMPLEMENT, RNA_COMPLEMENT
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.raw_batch import Sequences
from gputok.io.arrays import Bytes, Integers
from gputok.io.gather import reverse_spans
from gputok.io.genome import Genome
from gputok.io.intervals.regions import Regions
from gputok.io.unread import Unread

Flags = NDArray[np.bool_]
# The buffer that holds a genome on a device, and where each contig starts in it.
Resident = tuple[ResidentGenomes, Integers]


def read_genome(
    genome: Genome,
    contigs: Integers,
    starts: Integers,
    lengths: Integers,
    minus: Flags,
    limits: Integers | None = None,
) -> Sequences:
    """Windows as `Genome.fetch` reads them, each on its strand."""
    are_rna = genome.are_rna(contigs) if np.count_nonzero(minus) else minus
    return stranded(genome.find(contigs, starts, lengths, limits), lengths, minus, are_rna)


def cut_windows(genome: Genome, found: Regions, length: int, may_pad: bool) -> list[bytes]:
    """The same, each on its own, for windows of one length."""
    lengths, limits = _repeated(length, len(found.starts)), found.ends if may_pad else None
    if True in found.minus.tobytes() and genome.has_rna(found.contigs):
        return read_genome(genome, found.contigs, found.starts, lengths, found.minus, limits).texts()
    return genome.cut(found.contigs, found.starts, lengths, limits, found.minus, COMPLEMENT)


@lru_cache(16)
def _repeated(length: int, count: int) -> Integers:
    return np.full(count, length)


def resident_spans(resident: Resident, genome: Genome, found: Regions, lengths: Integers) -> Sequences:
    """The same windows as places in a resident genome. N stands for what `lengths` has beyond their ends."""
    genomes, offsets = resident
    starts, present = offsets[found.contigs] + found.starts, found.ends - found.starts
    spans = Sequences.of_spans(
        genomes.bases, starts, lengths, present, found.minus, alphabet=genomes.alphabet
    )
    if spans.minus is not None and (rna := spans.minus & genome.are_rna(found.contigs)).any():
        return replace(spans, rna=rna)
    return spans


def refuse_protein(genome: Genome, use: str) -> None:
    """N is asparagine in a protein, and a protein has no other strand."""
    if genome.is_protein():
        raise ValueError(f"{genome.path} holds proteins, and {use} makes sense only for nucleotides")


def stranded(bases: Bytes | Unread, lengths: Integers, minus: Flags, are_rna: Flags) -> Sequences:
    """Takes over sequences that lie end to end on the plus strand.

    The kernels turn DNA round as they read it. RNA has another complement, and is turned here.
    """
    spans = Sequences.end_to_end(bases, lengths)
    if np.count_nonzero(are_rna):
        turned = minus & are_rna
        reverse_spans(spans.data.numpy(), spans.starts[turned], lengths[turned], RNA_COMPLEMENT)
        minus = minus & ~are_rna
    return Sequences.of_spans(spans.source, spans.starts, lengths, None, minus)
