"""Any bytes as a BED file give windows that lie in the genome, or a ValueError that names the file."""

import gzip

from fuzz.choices import folder_holding

from gputok import reverse_complement
from gputok.data import Windows

LONGEST_INPUT = 512
CONTIGS = {"chr1": b"ACGTTGCAAC" * 6, "2": b"GGATC" * 3, "empty": b""}
GENOME = b"".join(b">%s\n%s\n" % (name.encode(), bases) for name, bases in CONTIGS.items())


def seeds():
    return [
        b"chr1\t0\t60\n2\t3\t12\tname\t0\t-\n",
        b'\xef\xbb\xbftrack name="a b"\r\nbrowser hide\r\n# note\r\nchr1 10 20\r\n',
        b'chrom\tstart\tend\tstrand\n"chr1"\t5\t25\t-\nempty\t0\t0\t.\n',
        "chr1\t１\t٢٠\n\u2003\t\xa0\t\x1c\n".encode(),
        gzip.compress(b"chr1\t0\t16\n", mtime=0),
    ]


def check(data):
    folder = folder_holding({"genome.fa": GENOME, "fuzzed.bed": data})
    try:
        windows = Windows(folder / "genome.fa", 4, bed=folder / "fuzzed.bed")
    except ValueError as error:
        if "fuzzed.bed" not in str(error):
            raise
        return False
    for index in {0, len(windows) - 1}:
        contig, start, end, strand = windows.interval(index)
        bases = CONTIGS[contig][start:end]
        assert windows[index] == (bases if strand == "+" else reverse_complement(bases))
        assert len(bases) == 4
    return True
