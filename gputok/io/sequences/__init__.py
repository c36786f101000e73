"""Streaming readers for FASTA, FASTQ and files of one sequence a line."""

from gputok.io.sequences.block import Block
from gputok.io.sequences.reading import read_blocks, read_sequences

__all__ = ["Block", "read_blocks", "read_sequences"]
