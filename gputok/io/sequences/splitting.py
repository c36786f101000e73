"""Cuts a large uncompressed file into parts that hold whole records."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from gputok.io.formats import Format
from gputok.io.sequences.reading import Part, detect_format, read_blocks
from gputok.io.text import LineReader, open_decompressed

_SEARCH_BYTES = 1 << 20
# Each matches at the line break before a record. A line of qualities can start with `@` too, so FASTQ needs
# the shape of a whole record. Wrapped qualities could fake even that, but then the part before the cut ends
# inside a record, which is an error and never a wrong record.
_BEFORE_RECORD: dict[Format, re.Pattern[bytes]] = {
    "fasta": re.compile(rb"\n>"),
    "fastq": re.compile(rb"\n@.*\n[A-Za-z]+[ \t]*\r?\n\+.*\n.+\s*\n@"),
    "lines": re.compile(rb"\n"),
}


def split_file(path: str, part_bytes: int) -> list[Part]:
    """Parts of at least `part_bytes`, but for the last. A compressed file is one part."""
    size = Path(path).stat().st_size
    if size <= part_bytes:
        return [Part(path)]
    with open_decompressed(path) as (content, stored):
        if content is not stored:
            return [Part(path)]
        found = detect_format(LineReader(content, path))
        cuts = [0]
        while (cut := _next_record(stored, cuts[-1] + part_bytes, found)) is not None and cut < size:
            cuts.append(cut)

    parts: list[Part] = []
    for start, stop in pairwise([*cuts, size]):
        part = Part(path, start, stop, found)
        if found == "lines" and parts:
            # These records are named by their numbers, so the earlier ones must be counted.
            part = replace(part, first_number=parts[-1].first_number + sum(map(len, read_blocks(parts[-1]))))
        parts.append(part)
    return parts


def _next_record(file: BinaryIO, offset: int, found: Format) -> int | None:
    file.seek(offset - 1)
    window = b""
    while data := file.read(_SEARCH_BYTES):
        window = window[-_SEARCH_BYTES:] + data
        if match := _BEFORE_RECORD[found].search(window):
            return file.tell() - len(window) + match.start() + 1
    return None
