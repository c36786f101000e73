"""FASTA as a genome: through its index where one can describe the file, and through a clean copy if not."""

from __future__ import annotations

import shlex
from pathlib import Path

import numpy as np

from gputok.io.fasta_syntax import BLANKS, COMMENT, HEADER, contig_name, kind_of_line, without_blanks
from gputok.io.genome import fai
from gputok.io.genome.base import Genome, name_text
from gputok.io.genome.bgzf import Bgzf, starts_block
from gputok.io.mapped import Content, MappedFile
from gputok.io.sequences.spool import Spool
from gputok.io.text import numbered_lines

_STREAM_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


def open_fasta(file: MappedFile) -> Genome:
    content = _random_access(file)
    stale = None
    if fai.fai_path(file.path).exists():
        try:
            return IndexedFasta(content, fai.read_index(content))
        except fai.StaleIndexError as error:
            # samtools also indexes files with duplicate names or inner blanks, so the cause may lie there.
            stale = error
    entries = fai.build_index(content)
    if not entries:
        return UntidyFasta(file.path)
    genome = IndexedFasta(content, entries)
    if stale:
        raise stale
    fai.save_index(file.path, entries)
    return genome


class IndexedFasta(Genome):
    def __init__(self, content: Content, entries: list[fai.Entry]) -> None:
        names = [entry.name for entry in entries]
        if len(set(names)) < len(names):
            _check_lines(content.path)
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
    """Blank lines, blanks and comments among the bases leave no way to compute where a base lies."""

    def __init__(self, path: Path) -> None:
        self._spool = Spool([path])
        super().__init__(path, _check_lines(path), np.diff(self._spool.bounds))

    def read(self, contig: int, start: int, end: int) -> bytes:
        offset = int(self._spool.bounds[contig])
        return self._spool.read(offset + start, offset + end)


def _random_access(file: MappedFile) -> Content:
    head = file.read(0, 16)
    if starts_block(head):
        return Bgzf(file)
    for magic, program in _STREAM_COMPRESSIONS.items():
        if head.startswith(magic):
            source, target = shlex.quote(str(file.path)), shlex.quote(str(file.path.with_suffix(".bgz")))
            raise ValueError(
                f"{file.path} is compressed with plain {program}, which allows no random access. "
                f"Decompress it, or recompress it with bgzip: {program} -dc {source} | bgzip > {target}"
            )
    return file


def _check_lines(path: Path) -> list[bytes]:
    """The contigs' names, or an error at the line that repeats a name or is uneven."""
    header_lines: dict[bytes, int] = {}
    width, previous_line, previous_width = 0, 0, 0
    for number, line in numbered_lines(path):
        kind, letters = kind_of_line(line), without_blanks(line)
        if kind in ("blank", "comment"):
            continue
        if kind == "header":
            name = contig_name(line)
            if header_lines.setdefault(name, number) != number:
                raise ValueError(
                    f"{path}, line {number}: duplicate contig name {name_text(name)!r}, first used on line "
                    f"{header_lines[name]}. Rename one of them (`seqkit rename` does), or use Records"
                )
            width = previous_width = 0
            continue
        if not header_lines:
            raise ValueError(f"{path}, line {number}: this is not FASTA, which starts with '>'. Use Records")
        if width and (previous_width < width or len(letters) > width):
            line_number, found = (
                (previous_line, previous_width) if previous_width < width else (number, len(letters))
            )
            raise ValueError(
                f"{path}, line {line_number}: uneven line lengths, with {found} bases here and {width} in "
                "the contig's first line. If no bases were lost, wrap the file again: seqkit seq -w 60"
            )
        width = width or len(letters)
        previous_line, previous_width = number, len(letters)
    return list(header_lines)
