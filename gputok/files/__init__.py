"""Streaming readers for FASTA, FASTQ and files of one sequence a line. Nothing here imports torch."""

from gputok.files.block import Block
from gputok.files.folders import find_inputs
from gputok.files.reading import read_blocks, read_sequences
from gputok.files.text import open_decompressed

__all__ = ["Block", "find_inputs", "open_decompressed", "read_blocks", "read_sequences"]
