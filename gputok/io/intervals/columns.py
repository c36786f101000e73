"""The columns that intervals and variants share: a contig, and whole numbers along it."""

from __future__ import annotations

import re

import numpy as np

from gputok.io.arrays import Integers
from gputok.io.genome import Genome
from gputok.io.genome.choosing import name_hint
from gputok.io.strings import Strings
from gputok.io.tables import Frame
from gputok.io.tables.fields import first_mismatch, parse_numbers

CONTIG_NAMES = (
    "chrom",
    "chr",
    "chromosome",
    "contig",
    "chrom_name",
    "seqnames",
    "seqname",
    "seqid",
    "genoname",
)
# pandas writes 100.0 for a column that once had a gap in it.
COORDINATE = r"[0-9]{1,18}(?:\.0)?"
_EXPONENT = re.compile(r"[0-9.]+[eE]\+?[0-9]+")


def parse_coordinates(cells: Strings) -> Integers:
    """Each is known to match `COORDINATE`."""
    return parse_numbers(cells.data.replace(b".0", b""), np.int64)


def read_coordinates(frame: Frame, column: int, expected: str) -> Integers:
    """`expected` opens the message about a cell that is no whole number."""
    cells = frame.columns[column]
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "i" and (cells >= 0).all():
        return cells.astype(np.int64)
    cells = frame.text(column)
    if (row := first_mismatch(cells, COORDINATE.encode())) is None:
        return parse_coordinates(cells)
    if _EXPONENT.fullmatch(cells[row]):
        raise frame.error(
            row,
            f"{cells[row]} is in scientific notation, and may have been rounded. "
            "Write whole numbers in full; in R, set options(scipen=999) first",
        )
    found = " ".join(frame.text(number)[row] for number in range(min(len(frame.columns), 6))).strip()
    raise frame.error(row, f"expected {expected}, but found {found[:80]!r}. Correct the row, or remove it")


def find_contigs(frame: Frame, column: int, genome: Genome) -> Integers:
    """For each row, its contig's position in the genome's list."""
    numbers: dict[str, int] = {}
    repeated = set()
    for contig in range(len(genome.lengths)):
        if numbers.setdefault(name := genome.name(contig), contig) != contig:
            repeated.add(name)
    names, codes = frame.text(column).distinct()
    known = np.array([-1 if name in repeated else numbers.get(name, -1) for name in names], np.int64)
    contigs: Integers = known[codes]
    for row in np.flatnonzero(contigs < 0)[:1].tolist():
        name = names[codes[row]]
        if name in repeated:
            cause = (
                f"duplicate contig name {name!r} in {genome.path}. Rename all but one (`seqkit rename` does)"
            )
            raise frame.error(row, cause)
        raise frame.error(
            row,
            f"{name!r} is not a contig of {genome.path}. {name_hint(name, list(numbers))}. Rename or remove "
            "the row, or use the assembly that the rows were made for",
        )
    return contigs
