"""FASTA as a genome: through its index where one can describe the file, and through a clean copy if not."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from gputok.io.arrays import Buffer, Integers
from gputok.io.fasta_syntax import HEADER, contig_name
from gputok.io.genome import fai
from gputok.io.genome.base import LINES, LINES_EXCERPT, PLAIN, Genome, stack_layouts
from gputok.io.genome.bgzf import Bgzf, starts_block
from gputok.io.mapped import Content, MappedFile
from gputok.io.sequences.reading import detect_format, read_blocks
from gputok.io.sequences.spool import Spool
from gputok.io.text import LineReader, open_decompressed

# gzip, bzip2, xz and zstd can be read only from the start.
_STREAM_COMPRESSIONS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def open_indexed(file: MappedFile) -> Genome | None:
    """None if no index can describe the file."""
    head = file.read(0, 16)
    if head.startswith(_STREAM_COMPRESSIONS) and not starts_block(head):
        return None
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
        return None
    # A .fai cannot hold a name twice.
    if len({entry.name for entry in entries}) == len(entries):
        if stale:
            raise stale
        fai.save_index(file.path, entries)
    return IndexedFasta(content, fai.Index.of(entries))


class IndexedFasta(Genome):
    def __init__(self, content: Content, index: fai.Index) -> None:
        super().__init__(content.path, index.names, index.numbers[:, 0])
        self._content = content
        # For each contig: its offset, and the bases and the bytes in a line.
        self._layouts = index.numbers[:, 1:].copy()

    @property
    def has_one_source(self) -> bool:
        return isinstance(self._content, MappedFile)

    def _list_layouts(self) -> Integers:
        kind = LINES if self.has_one_source else LINES_EXCERPT
        return stack_layouts(self.lengths, kind, *self._layouts.reshape(-1, 3).T)

    def source(self, contig: int, start: int, length: int) -> Buffer:
        if isinstance(self._content, MappedFile):
            return self._content.data
        first, last = max(start, 0), min(start + length, int(self.lengths[contig])) - 1
        if first > last:
            return b""
        offset, line_bases, line_bytes = self._layouts[contig].tolist()
        first, last = (offset + base // line_bases * line_bytes + base % line_bases for base in (first, last))
        return self._content.read(first, last + 1)

    def misfit(self, contig: int) -> ValueError:
        # Opening checks only the ends of each contig. An edit between them shows when it is read.
        return fai.stale_index(self.path, contig + 1, f"{self.name(contig)!r} has other lines than it says")


class UntidyFasta(Genome):
    """Plain gzip, uneven lines, blanks and comments leave no way to compute where a base lies."""

    # Its first record in the spool.
    _first = 0

    def __init__(self, path: Path, names: list[bytes], spool: Spool, first: int) -> None:
        super().__init__(path, names, np.diff(spool.bounds[first : first + len(names) + 1]))
        self._spool, self._first = spool, first

    def _list_layouts(self) -> Integers:
        return stack_layouts(self.lengths, PLAIN, self._spool.bounds[self._first :][: len(self.lengths)])

    def source(self, contig: int, start: int, length: int) -> Buffer:
        return self._spool.data


def copy_untidy(paths: Sequence[Path]) -> list[Genome]:
    """They share one temporary file, since there may be more of them than a process can keep open."""
    if not paths:
        return []
    for path in paths:
        _require_fasta(path)
    spool = Spool(paths, names=True)
    assert spool.names is not None
    names = [contig_name(HEADER + name) for name in spool.names.as_bytes()]
    # The genomes have their own, shorter names.
    spool.names = None
    files = zip(paths, pairwise(spool.first_records), strict=True)
    return [UntidyFasta(path, names[first:end], spool, first) for path, (first, end) in files]


def _require_fasta(path: Path) -> None:
    with open_decompressed(path) as (content, _):
        text = LineReader(content, path)
        if (found := detect_format(text)) != "fasta" and text.read_lines():
            line = text.line
            # A title above the first header has a message of its own.
            if found == "lines":
                next(read_blocks(path))
            raise text.error(line, "this is not FASTA, which starts with '>'. Use Records")
