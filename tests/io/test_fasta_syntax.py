"""The C scanner reads a line as the stated rules do."""

import itertools

import pytest

from gputok.io.fasta_syntax import kind_of_line, record_name, without_blanks
from gputok.io.sequences import read_sequences


@pytest.mark.parametrize("indent", [b"", b" ", b"\t\x0b"])
def test_every_first_character(saved, indent):
    for first in itertools.filterfalse(b"\n\r".__contains__, range(1, 128)):
        line = indent + bytes([first]) + b"AC GT"
        path, kind = saved(b">a\nTT\n" + line + b"\n"), kind_of_line(line)
        if kind == "stray":
            with pytest.raises(ValueError, match="line 3"):
                list(read_sequences(path))
            continue
        expected = {
            "header": [("a", b"TT"), (record_name(line), b"")],
            "comment": [("a", b"TT")],
            "sequence": [("a", b"TT" + without_blanks(line))],
        }
        assert list(read_sequences(path)) == expected[kind]
