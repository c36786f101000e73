"""Any bytes as a genome or its index give whole windows or a ValueError that names the file.

Where the streaming reader takes the same FASTA file, the two agree on its bases.
"""

import struct

from fuzz.choices import Choices, folder_holding
from fuzz.sequences import records_of

from gputok.data import Windows

LONGEST_INPUT = 400
FASTA = b">one first\nACGTAC\nGTacgt\nNN\n>two\nGGATCC\n"
INDEX = b"one\t14\t11\t6\t7\ntwo\t6\t33\t6\t7\n"
TWO_BIT = struct.pack(
    "<4IB3sI8I3s", 0x1A412743, 0, 1, 0, 3, b"one", 24, 10, 1, 2, 3, 1, 4, 5, 0, b"\x1b\xe4\x90"
)


def seeds():
    untidy = [FASTA.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf; note\n" + FASTA.replace(b"GTa", b"G\n\nT a")]
    return [*(b"\0" + content for content in (FASTA, *untidy, TWO_BIT)), b"\1" + INDEX]


def check(data):
    choices = Choices(data)
    is_index, content = choices.flag(), choices.rest()
    files = {"fuzzed": FASTA, "fuzzed.fai": content} if is_index else {"fuzzed": content}
    path = folder_holding(files) / "fuzzed"
    try:
        # The second time, the index that the first saved is read.
        found = [[windows[index] for index in range(len(windows))] for windows in _twice(path)]
    except ValueError as error:
        if "fuzzed" not in str(error):
            raise
        return False
    assert found[0] == found[1]
    assert all(len(window) == 3 for window in found[0])
    if records := records_of(path, 1 << 20):
        pieces = [bases[at : at + 3] for _, bases in records for at in range(0, len(bases), 3)]
        assert found[0] == [piece.ljust(3, b"N") for piece in pieces]
    return True


def _twice(path):
    return (Windows(path, 3, edge="pad") for _ in range(2))
