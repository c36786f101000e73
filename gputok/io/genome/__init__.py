"""Random access to the bases of a genome file."""

from __future__ import annotations

from gputok.io.genome.base import Genome
from gputok.io.genome.fasta import open_fasta
from gputok.io.genome.twobit import BYTE_ORDERS, TwoBit
from gputok.io.mapped import MappedFile
from gputok.io.text import AnyPath, as_path

__all__ = ["Genome", "open_genome"]


def open_genome(path: AnyPath) -> Genome:
    """Opens FASTA, in any compression, or 2bit, whatever the file is called."""
    file = MappedFile(as_path(path))
    return TwoBit(file) if file.read(0, 4) in BYTE_ORDERS else open_fasta(file)
