"""Finds records that are words for people. That is never certain, so they get a warning and no refusal."""

from __future__ import annotations

import re

import numpy as np

from gputok.errors import warn
from gputok.io.sequences.block import RecordBlock

# What BioMart, other servers and R write where a sequence should be. FASTA records have lost their spaces.
_NOTICE = re.compile(
    rb"(?i)(sequence)?(is)?(unavailable|notavailable|notfound)|no(sequence|utr|data|result)|error\W"
    rb"|(n/?a|null)$"
)
_NOTICE_OPENINGS = [int.from_bytes(pair, "big") for pair in (b"se", b"un", b"no", b"er", b"n/", b"na", b"nu")]
_LONGEST_NOTICE = 200
_LOWER_CASE_BIT = 0x20
# A word in lower case, or with one capital, that is not a run of nucleotide codes.
_WORD = re.compile(rb"(?<!\S)(?![ACGTUNacgtun]+\b)[A-Za-z][a-z_]{2,}[.,:!]?(?!\S)")
_CAPITAL_HEADINGS = (b"SEQUENCE", b"SEQUENCES")
_NAME_AND_SEQUENCE = re.compile(rb"(\S+) +([A-Za-z]{6,})")
_JUDGED_LINES = 20


def find_notice(block: RecordBlock) -> int | None:
    """The first record that says that there is no sequence."""
    short = np.flatnonzero((block.lengths >= 2) & (block.lengths <= _LONGEST_NOTICE))
    first, second = (block.data[block.starts[short] + at] | _LOWER_CASE_BIT for at in (0, 1))
    # Two letters rule out nearly every record, so that a file of reads costs no Python work for each.
    for record in short[
        np.isin(first.astype(np.uint16) << 8 | second, _NOTICE_OPENINGS, kind="table")
    ].tolist():
        if _NOTICE.match(block.sequence(record).replace(b" ", b"")):
            return int(record)
    return None


def find_prose(block: RecordBlock) -> int | None:
    """Among the first lines of a file: a sentence, a title above lines that are unlike it, or names."""
    lines = [block.sequence(record, _LONGEST_NOTICE) for record in range(min(len(block), _JUDGED_LINES))]
    words = [len(_WORD.findall(line)) for line in lines]
    if lines and (lines[0] in _CAPITAL_HEADINGS or all(map(_is_name_and_sequence, lines))):
        return 0
    for record, line in enumerate(lines):
        is_title = record == 0 and words[0] > 0 and len(lines) > 1 and not any(words[1:])
        is_sentence = words[record] > 1 and len(set(map(len, line.split()))) > 1
        if is_title or is_sentence or line.startswith((b"#", b'"')):
            return record
    return None


def _is_name_and_sequence(line: bytes) -> bool:
    """Spaced k-mers are of one length, and chess moves are short or have digits."""
    found = _NAME_AND_SEQUENCE.fullmatch(line)
    return found is not None and len(found[1]) != len(found[2])


def warn_of_words(place: str, block: RecordBlock, record: int) -> None:
    text = block.sequence(record, 60).decode(errors="replace")
    warn(
        f"{place} reads {text!r}, which looks like words and not a sequence. "
        "Remove it and any others like it, or they will be tokenized"
    )
