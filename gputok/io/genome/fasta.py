"""FASTA as a genome: through its index where one can describe the file, and through a clean copy if not."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from gputok.io.fasta_syntax import BLANKS, COMMENT, HEADER, contig_name
from gputok.io.genome import fai
from gputok.io.genome.base import Genome
from gputok.io.genome.bgzf import Bgzf, starts_block
from gputok.io.mapped import Content, MappedFile
from gputok.io.sequences.reading import detect_format, read_blocks
from gputok.io.sequences.spool import Spool
from gputok.io.text import LineReader, open_decompressed

# gzip, bzip2, xz and zstd can be read only from the start.
_STREAM_COMPRESSIONS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def open_fasta(file: MappedFile) -> Genome:
    head = file.read(0, 16)
    if head.startswith(_STREAM_COMPRESSIONS) and not starts_block(head):
        return UntidyFasta(file.path)
    content = Bgzf(file) if starts_block(head) else file
    stale = None
    if fai.fai_path(file.path).exists():
        try:
            return IndexedFasta(content, fai.read_index(content))
        except fai.StaleIndexError as error:
            # samtools also indexes files with repeated names or inner blanks, so the cause may lie there.
            stale = error
    entries = fai.build_index(content)
    if not entries:
        return UntidyFasta(file.path)
    # A .fai cannot hold a name twice.
    if len({entry.name for entry in entries}) == len(entries):
        if stale:
            raise stale
        fai.save_index(file.path, entries)
    return IndexedFasta(content, entries)


class IndexedFasta(Genome):
    def __init__(self, content: Content, entries: list[fai.Entry]) -> None:
        names = [entry.name for entry in entries]
        super().__init__(content.path, names, [entry.length for entry in entries])
        self._content = content
        self._layouts = np.array([entry[2:] for entry in entries], dtype=np.int64)

    def read(self, contig: int, start: int, end: int) -> bytes:
        offset, line_bases, line_bytes = self._layouts[contig].tolist()
        first_line, first_column = divmod(start, line_bases)
        last_line, last_column = divmod(end - 1, line_bases)
        raw = self._content.read(
            offset + first_line * line_bytes + first_column, offset + last_line * line_bytes + last_column + 1
        )
        bases = raw.replace(b"\n", b"") if line_bytes == line_bases + 1 else raw.translate(None, BLANKS)
        # Opening checks only the ends of each contig. An edit between them shows here.
        line_ends = raw[line_bytes - 1 - first_column :: line_bytes] if last_line > first_line else b""
        if len(bases) != end - start or line_ends.strip(b"\n") or HEADER in bases or COMMENT in bases:
            raise fai.stale_index(
                self.path, contig + 1, f"{self.name(contig)!r} has other lines than it says"
            )
        return bases


class UntidyFasta(Genome):
    """Plain gzip, uneven lines, blanks and comments leave no way to compute where a base lies."""

    def __init__(self, path: Path) -> None:
        with open_decompressed(path) as (content, _):
            text = LineReader(content, path)
            if (found := detect_format(text)) != "fasta" and text.read_lines():
                line = text.line
                # A title above the first header has a message of its own.
                if found == "lines":
                    next(read_blocks(path))
                raise text.error(line, "this is not FASTA, which starts with '>'. Use Records")
        self._spool = Spool([path], names=True)
        assert self._spool.names is not None
        names = [contig_name(HEADER + name) for name in self._spool.names.as_bytes()]
        super().__init__(path, names, np.diff(self._spool.bounds))
        # The genome has its own, shorter names.
        self._spool.names = None

    def read(self, contig: int, start: int, end: int) -> bytes:
        offset = int(self._spool.bounds[contig])
        return self._spool.read(offset + start, offset + end)
