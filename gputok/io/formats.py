"""Tells which format a file is in, and names the formats that must not be mistaken for sequences."""

from __future__ import annotations

import re
from typing import Literal

from gputok.io.fasta_syntax import CONTENT_LINE, HEADER

Format = Literal["fasta", "fastq", "lines"]

_ACCEPTED = "gputok reads FASTA, FASTQ or one sequence a line"
_CONVERT = "convert it to FASTA"
_SAMTOOLS = "convert it with `samtools fasta`"
_GAMES = "write the moves of one game on each line"
_BINARY = [
    (rb"BAM\x01", "a BAM file", _SAMTOOLS),
    (rb"CRAM", "a CRAM file", _SAMTOOLS),
    (rb"\x1a\x41\x27\x43|\x43\x27\x41\x1a", "a 2bit file", "convert it with `twoBitToFa`"),
    (rb"\xff\xfe|\xfe\xff|(?:[^\0]\0){2}|(?:\0[^\0]){2}", "UTF-16 or UTF-32 text", "save it as UTF-8"),
    (rb"PK\x03\x04", "a zip archive or an office document", "unpack it, or save it as plain text"),
    (rb"(?s:.{257})ustar", "a tar archive", "unpack it"),
    (rb"PAR1", "a Parquet file", _CONVERT),
    (rb"\x1f\x8b", "compressed twice", "decompress it once"),
]
# A line of any of these formats would otherwise pass for a record.
_FOREIGN: dict[Format, list[tuple[bytes, str, str]]] = {
    "fasta": [(rb"\A>(?:P1|F1|DL|DC|RL|RC|N1|N3|XX);", "a PIR file", _CONVERT)],
    "fastq": [(rb"\A@(?:HD|SQ|RG|PG)\t[A-Z]{2}:", "a SAM file", _SAMTOOLS)],
    "lines": [
        (rb"^LOCUS[ \t]+\S+.*\d", "a GenBank file", _CONVERT),
        (rb"^ID   \S+.*;", "an EMBL or Swiss-Prot file", _CONVERT),
        (rb'^[ \t]*\[\w+ +".*"\]', "a PGN file", _GAMES),
        (rb"\A\S+\t\d+\t\S+\t\d+\t\d+\t(?:\*|\d+[MIDNSHP=X])", "a SAM file", _SAMTOOLS),
        (rb"\A\S+\t\d+\t\d+\b", "a table of positions (BED or .fai)", "name the sequence file"),
        (rb"\A##(?:fileformat=VCF|gff-version)", "a VCF or GFF file", "name the sequence file"),
        (rb"\A(?:# STOCKHOLM|CLUSTAL |#NEXUS|\d+ +\d+[ \t]*$)", "an alignment", _CONVERT),
        (rb"\A(?:HEADER {4}|ATOM {2,}\d|data_\w+\s+#)", "a PDB or mmCIF structure", _CONVERT),
        (rb'\A\{\s*"', "JSON", "for gputok's own output, use `gputok decode`"),
        (rb"\A(?i:<\?xml|<!doctype|<html)", "XML or a web page", "check the download"),
        (rb"\A\{\\rtf", "rich text", "save it as plain text"),
        (rb"\Aversion https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"),
        (
            rb'\A(?i:(?=.*[,;\t]\S)(?:.*[,;\t])?"?(?:seq|sequences?|text|labels?)"?(?:[,;\t]|$))',
            "a table",
            "cut out one column",
        ),
        (rb'\A"?(?:[Ss]eq|[Ss]equences?|[Tt]ext)"?[ \t]*$', "a table's column", "remove its heading"),
    ],
}


def describe_binary(head: bytes) -> str:
    for pattern, kind, fix in _BINARY:
        if re.match(pattern, head):
            return f"this is {kind}, and {_ACCEPTED}: {fix}"
    return f"a zero byte, so this is a binary or damaged file, and {_ACCEPTED}"


def find_content(lines: bytearray) -> int | None:
    """Where the first line that is neither blank nor a comment has its first character."""
    found = CONTENT_LINE.search(lines)
    return found.start(1) if found else None


def format_of(head: bytes) -> Format:
    return "fasta" if head.startswith(HEADER) else "fastq" if head.startswith(b"@") else "lines"


def describe_foreign(head: bytes) -> tuple[int, str] | None:
    """If `head` opens a file of another format: how many lines in that shows, and what to tell the user."""
    for pattern, kind, fix in _FOREIGN[format_of(head)]:
        if found := re.search(pattern, head, re.MULTILINE):
            return head.count(b"\n", 0, found.start()), f"this is {kind}, and {_ACCEPTED}: {fix}"
    return None
