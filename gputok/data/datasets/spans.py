"""From places in a genome to the sequences of a raw batch, on either strand."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from gputok.bases import COMPLEMENT, RNA_COMPLEMENT
from gputok.data.raw_batch import Sequences
from gputok.io.arrays import Bytes, Integers
from gputok.io.gather import reverse_spans
from gputok.io.genome import Genome

Flags = NDArray[np.bool_]


def genome_reader(
    genome: Genome,
    contigs: Integers,
    starts: Integers,
    lengths: Integers,
    minus: Flags,
    limits: Integers | None = None,
) -> Callable[[slice], Sequences]:
    """Prepares many windows at once. The function gives a run of them, read as by `Genome.fetch`."""
    fetch = genome.fetcher(contigs, starts, lengths, limits)
    are_rna = genome.are_rna(contigs) if np.count_nonzero(minus) else minus
    return lambda rows: stranded(fetch(rows), lengths[rows], minus[rows], are_rna[rows])


def stranded(bases: Bytes, lengths: Integers, minus: Flags, are_rna: Flags) -> Sequences:
    """Takes over sequences that lie end to end on the plus strand.

    The kernels turn DNA round as they read it. RNA has another complement, and is turned here.
    """
    starts = lengths.cumsum() - lengths
    if np.count_nonzero(are_rna):
        turned = minus & are_rna
        reverse_spans(bases, starts[turned], lengths[turned], RNA_COMPLEMENT)
        minus = minus & ~are_rna
    return Sequences.of_spans(torch.from_numpy(bases), starts, lengths, None, minus)


def as_bytes(spans: Sequences) -> list[bytes]:
    """Uses up what `stranded` gave, for a sample's worth of bytes each."""
    bases = spans.data.numpy()
    if spans.minus is not None:
        reverse_spans(bases, spans.starts[spans.minus], spans.lengths[spans.minus], COMPLEMENT)
    bounds = zip(spans.starts.tolist(), (spans.starts + spans.lengths).tolist(), strict=True)
    return [bases[start:end].tobytes() for start, end in bounds]
