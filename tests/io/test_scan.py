"""The C loops against their statement in Python, on any bytes."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputok.io.sequences import _scan
from gputok.io.sequences.block import as_table

BLANKS = bytes(range(33))
PARTS = [
    b"\n",
    b"\n",
    b"ACGTACGTA",
    b"A",
    b" ",
    b"\t",
    b">",
    b"@",
    b"+",
    b";",
    b"#",
    b"*",
    b"\xc3\xa9",
    b"\0",
]
RECORDS = [b"@a b\nAC\n+\n@I\n", b"@\n\n+x\n\n", b"@a\nAC\n+\n"]
chunks = st.lists(st.sampled_from(PARTS + RECORDS), max_size=20).map(lambda parts: bytearray().join(parts))
examples = settings(max_examples=300, deadline=None, derandomize=True)


def lines_of(chunk):
    """Each line's number, start without its indent, end and text."""
    for number, found in enumerate(re.finditer(rb"(?!\Z)[\0-\t\x0b- ]*(.*)\n?", chunk)):
        yield number, *found.span(1), found[1]


@examples
@given(chunks)
def test_trim_lines(chunk):
    table, lines = bytearray(), list(lines_of(chunk))
    assert _scan.trim_lines(chunk, table) == len(lines)
    assert as_table(table, 3).tolist() == [
        [number, start, start + len(text.rstrip(BLANKS))]
        for number, start, _, text in lines
        if text and not text.startswith(b";")
    ]


@examples
@given(chunks)
def test_squeeze_fasta(chunk):
    letters, rows, lines = b"open", [], list(lines_of(chunk))
    for number, start, end, text in lines:
        kept = b"" if text.startswith((b">", b"@", b"#", b";")) else text.translate(None, BLANKS)
        if text.startswith((b">", b"@", b"#")) or b">" in kept:
            rows.append([number, start, end, len(letters), len(letters + kept)])
        letters += kept
    sequence, table = bytearray(b"open"), bytearray()
    assert _scan.squeeze_fasta(chunk, sequence, table) == len(lines)
    assert (sequence, as_table(table, 5).tolist()) == (letters, rows)


@examples
@given(st.lists(st.sampled_from(RECORDS), max_size=3).map(b"".join), chunks)
def test_take_tidy_fastq(opening, rest):
    chunk, end, records = opening + rest, 0, []
    tidy = re.compile(rb"(@.*\n)(?![@+;>])([^\0- ]*)\n\+.*\n([^\0- ]*)\n")
    while (found := tidy.match(chunk, end)) and len(found[2]) == len(found[3]):
        records.append(found)
        end = found.end()
    headers, sequences, lengths = bytearray(), bytearray(), bytearray()
    assert _scan.take_tidy_fastq(chunk, headers, sequences, lengths) == end
    assert [headers, sequences] == [b"".join(found[group] for found in records) for group in (1, 2)]
    assert as_table(lengths, 1).tolist() == [[len(found[2])] for found in records]


def test_buffers_that_overlap_are_refused():
    one, other = bytearray(b">a\nAC\n"), bytearray()
    with pytest.raises(BufferError):
        _scan.squeeze_fasta(one, one, other)
    with pytest.raises(ValueError, match="of its own"):
        _scan.squeeze_fasta(one, other, other)
