"""Each function reads a chunk of lines and appends to the other arguments. Numbers are appended as int64.

Lines are counted from 0, and places are byte offsets.
"""

def trim_lines(chunk: bytearray, table: bytearray, /) -> int:
    """Counts the lines. Each that is neither blank nor a comment gets a row: line, start, end."""

def squeeze_fasta(chunk: bytearray, sequence: bytearray, table: bytearray, /) -> int:
    """Counts the lines, and copies the sequence lines without their blanks.

    Each line that starts with `@` or `#`, or holds a `>`, gets a row: line, start and end in the chunk,
    start and end in `sequence`.
    """

def take_tidy_fastq(chunk: bytearray, headers: bytearray, sequences: bytearray, lengths: bytearray, /) -> int:
    """Copies records while each is four whole lines, with no blank among its letters and qualities.

    Gives the place where it stopped. Header lines keep their line breaks.
    """
