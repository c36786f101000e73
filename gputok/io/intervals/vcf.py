"""Text that holds variants: VCF, or a table whose heading names the contig, the position and the alleles."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gputok.io.intervals.columns import CONTIG_NAMES
from gputok.io.strings import Strings
from gputok.io.tables import ColumnName, Frame
from gputok.io.tables.delimited import Heading, NumberedRows, TableText, is_comment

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
    first = next((line for line in text.head if line.strip() and not is_comment(line)), "")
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
    return text.frames(heading._replace(names=fixed), _rows(text, heading.line, len(fixed)))


def _rows(text: TableText, heading_line: int, width: int) -> NumberedRows:
    for number, line in enumerate(text.lines_after(heading_line), heading_line + 1):
        cells = line.split("\t", width)
        if len(cells) < width:
            cells = line.split(None, width)
        # A spreadsheet quotes the cells that have commas.
        if '"' in line:
            cells = [cell.strip().strip('"') for cell in cells]
        if not any(map(str.strip, cells)) or is_comment(cells[0]):
            continue
        # A download that broke off inside ALT would leave another allele.
        if len(cells) < min(width, _LEAST_COLUMNS + 1):
            raise text.error(
                number, f"this row has {len(cells)} of the heading's {width} columns: is the file cut short?"
            )
        yield number, cells[:width]


def with_info_fields(frame: Frame, wanted: Iterable[ColumnName]) -> Frame:
    """Adds a column for each key of INFO among `wanted`. A flag is 1 or 0, and an absent value is empty."""
    if (info := frame.find(["info"])) is None:
        return frame
    for key in wanted:
        if not isinstance(key, str) or frame.find([key]) is not None:
            continue
        pattern = re.compile(rf"(?:^|;){re.escape(key)}(?:=([^;]*)|(?=;|$))")
        found = list(map(pattern.search, frame.text(info).as_str()))
        if any(found):
            is_flag = not any(match and match[1] is not None for match in found)
            cells = [str(int(bool(match))) if is_flag else (match and match[1]) or "" for match in found]
            frame = replace(frame, names=[*frame.names, key], columns=[*frame.columns, Strings.of(cells)])
    return frame
