"""Any bytes as a sequence file give records or a ValueError that names the file, wherever the chunks end."""

import bz2
import gzip
import lzma
from unittest import mock

from fuzz.choices import Choices, folder_holding

from gputok.data import read_sequences
from gputok.io import text
from gputok.io.formats import describe_foreign

LONGEST_INPUT = 600
FASTA = b">one first\nACGTACGTACGTACGTacgtNN\nACG\n; note\n\n>two\n<+>MKV<mask>*\n>empty\n"
FASTQ = b"@one\nACGTACGTAC\n+\n@IIIIIIII+\n@two\nACGT\nAC\n+two\n>III\nII\n@empty\n\n+\n\n"
LINES = b"; note\ne2e4 e7e5\n\n  ACGT \n"


def seeds():
    plain = [FASTA, FASTQ, LINES]
    saved = [b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n") for content in plain]
    packed = [gzip.compress(FASTQ, mtime=0), bz2.compress(FASTA), lzma.compress(LINES, preset=0)]
    return [b"\x07" + content for content in (*plain, *saved, *packed)]


def records_of(path, chunk_bytes):
    """None if the file is refused."""
    with mock.patch.object(text, "CHUNK_BYTES", chunk_bytes):
        try:
            return list(read_sequences(path))
        except ValueError as error:
            if path.name not in str(error):
                raise
            return None


def check(data):
    choices = Choices(data)
    chunk_bytes = 1 + choices.below(40)
    path = folder_holding({"fuzzed": choices.rest()}) / "fuzzed"
    whole, in_chunks = records_of(path, text.CHUNK_BYTES), records_of(path, chunk_bytes)
    # Another format is recognised by the first chunk, so a tiny chunk may let one pass.
    # A table is told by most of its first lines, of which a tiny chunk may hold only an odd one.
    if whole is not None:
        assert in_chunks == whole or (in_chunks is None and _has_a_row_of_a_table(whole))
        assert not any(b"\n" in sequence or "\n" in name for name, sequence in whole)
    return whole is not None


def _has_a_row_of_a_table(records):
    return any(describe_foreign(sequence + b"\n") for _, sequence in records)
