"""The intervals of a BED file, checked against a genome."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gputok.io.arrays import Integers
from gputok.io.genome import Genome
from gputok.io.text import numbered_lines

_STRAND_COLUMN = 5
_IS_MINUS = {"+": False, "-": True, ".": False, "*": False, "": False}
# pandas writes 100.0 for a column that once had a gap in it.
_COORDINATE = re.compile(r"[0-9]{1,18}(\.0)?")
_EXPONENT = re.compile(r"[0-9.]+[eE]\+?[0-9]+")
_NUMBER = re.compile(r"\W*\d[\d\We]*")


@dataclass(frozen=True)
class Regions:
    """0-based and half-open. `contigs` are positions in the genome's list."""

    contigs: Integers
    starts: Integers
    ends: Integers
    minus: NDArray[np.bool_]

    @classmethod
    def whole_contigs(cls, genome: Genome) -> Regions:
        count = len(genome.lengths)
        return cls(np.arange(count), np.zeros(count, np.int64), genome.lengths, np.zeros(count, np.bool_))


def read_bed(path: Path, genome: Genome) -> Regions:
    contigs = {genome.name(contig): contig for contig in range(len(genome.lengths))}
    lengths = genome.lengths.tolist()
    rows = array("q")
    column_names: list[str] = []
    for number, fields in _data_lines(path):
        place = f"{path}, line {number}"
        if fields == column_names or (not rows and _names_columns(fields, contigs)):
            column_names = fields
            continue
        name, (start, end) = fields[0], _coordinates(fields, place)
        if name not in contigs:
            raise ValueError(f"{place}: {name!r} is not a contig of {genome.path}. {_hint(name, contigs)}")
        if start > end:
            raise ValueError(f"{place}: the start {start} is after the end {end}. Swap them")
        if end > lengths[contigs[name]]:
            raise ValueError(
                f"{place}: the interval ends at {end}, past the end of {name}, which has "
                f"{lengths[contigs[name]]} bases in {genome.path}. Check that both files are of the same "
                "assembly, or clip the interval"
            )
        strand = _strand(fields, column_names)
        if strand not in _IS_MINUS:
            raise ValueError(
                f"{place}: the strand must be +, - or a dot, not {strand!r}. "
                "If the file has no strands, keep its first three columns: cut -f1-3"
            )
        rows.extend((contigs[name], start, end, _IS_MINUS[strand]))
    if not rows:
        raise ValueError(f"{path} holds no intervals. Each line should give a contig, a start and an end")
    contig_numbers, starts, ends, minus = np.frombuffer(rows, dtype=np.int64).reshape(-1, 4).T.copy()
    return Regions(contig_numbers, starts, ends, minus.astype(np.bool_))


def _data_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, raw_line in numbered_lines(path):
        line = raw_line.decode(errors="surrogateescape").strip()
        fields = _split(line)
        if fields and not line.startswith("#") and fields[0].split()[0] not in ("track", "browser"):
            yield number, [field.strip(' "') for field in fields]


def _split(line: str) -> list[str]:
    """Between tabs, a name may hold spaces and a column may be empty. But a line may mix the two."""
    tabbed, spaced = line.split("\t"), line.split()
    if len(tabbed) < 3:
        return spaced
    is_mixed = not all(map(_NUMBER.fullmatch, tabbed[1:3])) and all(map(_COORDINATE.fullmatch, spaced[1:3]))
    return spaced if is_mixed else tabbed


def _coordinates(fields: list[str], place: str) -> tuple[int, int]:
    if len(fields) >= 3 and all(map(_COORDINATE.fullmatch, fields[1:3])):
        return int(fields[1].removesuffix(".0")), int(fields[2].removesuffix(".0"))
    for field in filter(_EXPONENT.fullmatch, fields[1:3]):
        raise ValueError(
            f"{place}: {field} is in scientific notation, and may have been rounded. "
            "Write whole numbers in full; in R, set options(scipen=999) first"
        )
    raise ValueError(
        f"{place}: expected a contig, a start and an end (whole numbers from 0) with tabs or spaces "
        f"between them, but found {' '.join(fields)[:80]!r}. Correct the line, or start it with #"
    )


def _names_columns(fields: list[str], contigs: dict[str, int]) -> bool:
    return len(fields) >= 3 and fields[0] not in contigs and not any(map(_NUMBER.fullmatch, fields[1:]))


def _strand(fields: list[str], column_names: list[str]) -> str:
    names = [name.lower() for name in column_names]
    column = names.index("strand") if "strand" in names else _STRAND_COLUMN
    if column < len(fields):
        return fields[column]
    # `bedtools merge` and hand-made files put the strand right after the columns that they have.
    return "-" if fields[-1].split()[-1:] == ["-"] else "+"


def _hint(name: str, contigs: dict[str, int]) -> str:
    def bare(contig: str) -> str:
        return contig.lower().removeprefix("chr").replace("mt", "m")

    for contig in contigs:
        if bare(contig) == bare(name):
            return f"The genome calls it {contig!r}: rename the contigs of one file to match the other"
    listed = ", ".join(list(contigs)[:5]) + (", ..." if len(contigs) > 5 else "")
    return f"The genome has {listed}. Remove the line, or use the assembly that the intervals were made for"
