"""Text that holds variants: VCF, or a table whose heading names the contig, the position and the alleles."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from gputok.io.arrays import Integers
from gputok.io.intervals.columns import CONTIG_NAMES
from gputok.io.strings import Strings
from gputok.io.tables import ColumnName, Frame
from gputok.io.tables.delimited import Heading, Row, TableText, is_comment

# The names of the contig, the position and the two alleles, each in the order of preference.
VARIANT_NAMES = (
    CONTIG_NAMES,
    ("pos", "position"),
    ("ref", "reference", "ref_allele"),
    ("alt", "alternate", "alternative", "alt_allele"),
)
# The columns after these are the samples' genotypes, which may be thousands, and are never split.
_FIXED = ["chrom", "pos", "id", "ref", "alt", "qual", "filter", "info"]
_LEAST_COLUMNS = 5


def read_variant_text(text: TableText) -> Iterator[Frame]:
    heading = text.find_heading(lambda names: all(set(names) & set(known) for known in VARIANT_NAMES))
    first = text.first_line()
    if heading is None:
        # `bcftools view -H` and `grep -v '#'` leave only the rows.
        if first and not re.match(r"\S+\t\d+\t\S+\t[A-Za-z]+\t\S+\t[-+.\deE]+\t\S+\t\S", first):
            raise ValueError(
                f"{text.label} is neither VCF nor a table with the columns chrom, pos, ref and alt: "
                f"it starts with {first.strip()[:80]!r}"
            )
        heading = Heading(0, "\t", _FIXED)
    names = [name.lower() for name in heading.names]
    fixed = names[: len(_FIXED)]
    is_vcf = fixed == _FIXED[: len(fixed)] and names[len(_FIXED) :][:1] in ([], ["format"], [""])
    if not is_vcf or heading.separator not in "\t ":
        return text.read(heading)
    text.check_title(heading)
    width = len(fixed)
    rows = (line.split("\t", width)[:width] for line in text.lines_after(heading.line))
    return text.frames(heading._replace(names=fixed), rows, partial(_mended, text, width), unusual='"')


def _mended(text: TableText, width: int, cells: Row, line: int) -> Row:
    if len(cells) < width:
        cells = " ".join(cells).split(None, width)[:width]
    # A spreadsheet quotes the cells that have commas.
    cells = [cell.strip().strip('"') for cell in cells]
    if not any(cells) or is_comment(cells[0]):
        return []
    # A download that broke off inside ALT would leave another allele.
    if len(cells) < min(width, _LEAST_COLUMNS + 1):
        cause = f"this row has {len(cells)} of the heading's {width} columns: is the file cut short?"
        raise text.error(line, cause)
    return cells


def with_info_fields(frame: Frame, wanted: Iterable[ColumnName], alt_numbers: Integers) -> Frame:
    """Adds a column for each key of INFO among `wanted`. A flag is 1 or 0, and an absent value is empty.

    Each row stands for one ALT of its line, and `alt_numbers` says for which, from 0.
    """
    if (info := frame.find(["info"])) is None:
        return frame
    for key in wanted:
        if not isinstance(key, str) or frame.find([key]) is not None:
            continue
        name = re.escape(key)
        # The search is much faster for a pattern that starts with the name than with what precedes it.
        pattern = re.compile(rf"{name}(?<![^;]{name})(?:=([^;]*)|(?=;|$))")
        found = [match and (match[1] or "") for match in map(pattern.search, frame.text(info).as_str())]
        declared = re.search(rf"INFO=<ID={name},\s*Number=([^,]*)", frame.preamble)
        if not declared and found.count(None) == len(found):
            continue
        cells = [value or "" for value in found]
        is_flag = declared[1] == "0" if declared else not any(cells)
        if is_flag:
            cells = ["0" if value is None else "1" for value in found]
        elif declared and declared[1] == "A":
            pairs = zip(cells, alt_numbers.tolist(), strict=True)
            cells = [
                "".join(cell.split(",")[at : at + 1]) if "," in cell or at else cell for cell, at in pairs
            ]
        frame = replace(frame, names=[*frame.names, key], columns=[*frame.columns, Strings.of(cells)])
    return frame
