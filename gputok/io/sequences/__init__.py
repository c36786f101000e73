"""Streaming readers for FASTA, FASTQ and files of one sequence a line."""

from gputok.io.sequences.block import RecordBlock
from gputok.io.sequences.reading import read_blocks, read_sequences

__all__ = ["RecordBlock", "read_blocks", "read_sequences"]
