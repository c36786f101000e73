"""Cuts a large uncompressed file into parts, by reading a little at each cut."""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from gputok.io.formats import Format
from gputok.io.sequences.reading import Part, detect_format, find_record, read_blocks
from gputok.io.text import LineReader, open_decompressed

_SEARCH_BYTES = 1 << 20
# Matches at the line break before a record. A line of qualities can start with `@` too, so it takes the shape
# of a whole record. Wrapped qualities could fake even that, but then the part before the cut ends inside a
# record, which is an error and never a wrong record.
_BEFORE_FASTQ = re.compile(rb"\n@.*\n[A-Za-z]+[ \t]*\r?\n\+.*\n.+\s*\n@")


def split_file(path: str, part_bytes: int) -> list[Part]:
    """Parts of at least `part_bytes`, but for the last. A compressed file is one part.

    In a file of one sequence a line, only the first part knows the numbers of its records.
    """
    size = Path(path).stat().st_size
    if size <= part_bytes:
        return [Part(path)]
    with open_decompressed(path) as (content, stored):
        if content is not stored:
            return [Part(path)]
        found = detect_format(LineReader(content, path))
        cuts = [0]
        while (cut := _next_cut(stored, cuts[-1] + part_bytes, size, found)) < size:
            cuts.append(cut)
    bounds = pairwise([*cuts, size])
    return [
        Part(path, start, stop, found, None if start and found == "lines" else 1) for start, stop in bounds
    ]


def count_records(part: Part) -> int:
    return sum(map(len, read_blocks(part)))


def _next_cut(file: BinaryIO, offset: int, size: int, found: Format) -> int:
    if found == "fastq":
        return _next_fastq(file, offset, size)
    # A cut inside a chromosome stays there, and the readers of the two parts look for the record's end.
    limit = min(offset + _SEARCH_BYTES, size)
    cut = find_record(file, found, offset, limit)
    return cut if cut < limit or limit == size else offset


def _next_fastq(file: BinaryIO, offset: int, size: int) -> int:
    file.seek(offset - 1)
    window = b""
    while data := file.read(_SEARCH_BYTES):
        window = window[-_SEARCH_BYTES:] + data
        if match := _BEFORE_FASTQ.search(window):
            return file.tell() - len(window) + match.start() + 1
    return size
