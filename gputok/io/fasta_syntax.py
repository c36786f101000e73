"""What a line of FASTA means. The streaming reader and the genome index both go by this.

A blank is any byte up to the space, and in a sequence also a no-break space. A line's first character that is
not a blank decides what it is: `>` opens a record, `;` is a comment, `@` and `#` are errors, and all else is
sequence, without its blanks. `sequences/_scan.c` is their fast form, and is tested against them.
"""

from __future__ import annotations

import re
from typing import Literal

BLANKS = bytes(range(ord(" ") + 1))
# Sequences copied from a web page have these.
NO_BREAK_SPACE = "\xa0".encode()
HEADER, COMMENT = b">", b";"
# Lines that would otherwise become part of the record above them, and what to tell the user.
STRAY_LINES = {
    b"@": "a FASTQ header in a FASTA file: give each format a file of its own",
    b"#": "a line that starts with '#' inside a record: start comments with ';'",
}
# A line that starts with one of these is not sequence.
MARKS = HEADER + COMMENT + b"".join(STRAY_LINES)

_INDENT = rb"[\0-\t\v- ]*"
HEADER_LINE = re.compile(rb"^(%b%b.*)" % (_INDENT, HEADER), re.MULTILINE)
SEQUENCE_LINE = re.compile(rb"%b[^\0- %b]" % (_INDENT, MARKS))
# The first character of a line that is neither blank nor a comment.
CONTENT_LINE = re.compile(rb"^%b([^\0- %b])" % (_INDENT, COMMENT), re.MULTILINE)

LineKind = Literal["blank", "comment", "header", "stray", "sequence"]
_KINDS: dict[bytes, LineKind] = {b"": "blank", COMMENT: "comment", HEADER: "header"}


def kind_of_line(line: bytes) -> LineKind:
    first = without_blanks(line)[:1]
    return "stray" if first in STRAY_LINES else _KINDS.get(first, "sequence")


def without_blanks(line: bytes) -> bytes:
    return line.translate(None, BLANKS).replace(NO_BREAK_SPACE, b"")


def record_name(header: bytes | bytearray) -> str:
    """A header line without its `>` or `@`. A byte that is not UTF-8 stays visible, as `\\xe9`."""
    return header.lstrip(BLANKS)[1:].strip().decode(errors="backslashreplace")


def contig_name(header: bytes) -> bytes:
    """The first word of a header line, as samtools names a contig."""
    return b"".join(header.lstrip(BLANKS)[1:].split(maxsplit=1)[:1])
