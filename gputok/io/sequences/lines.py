"""Files of one sequence a line. Inner spaces are kept, and a record's name is its number."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from gputok.io.sequences._scan import trim_lines
from gputok.io.sequences.block import RecordBlock, as_array, as_table, number_names
from gputok.io.text import LineReader


def parse_lines(text: LineReader, first_number: int = 1) -> Iterator[RecordBlock]:
    while chunk := text.read_lines():
        table = bytearray()
        count = trim_lines(chunk, table)
        lines, starts, ends = as_table(table, 3).T
        data = as_array(chunk)
        if len(headers := np.flatnonzero((data[starts] == ord(">")) | (data[starts] == ord("@")))):
            raise text.error(
                text.line + int(lines[headers[0]]),
                "a FASTA or FASTQ header, with a title or other text above the first header: "
                "remove that text, or start its lines with ';'",
            )
        text.line += count
        if len(lines):
            yield RecordBlock(
                data, starts.copy(), ends - starts, partial(number_names, first_number, len(lines))
            )
        first_number += len(lines)
        del chunk, data  # A chromosome must go before the next is read.
