"""Text that holds intervals: BED, with or without a heading, or a table that names its coordinates."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gputok.io.intervals.columns import CONTIG_NAMES, COORDINATE
from gputok.io.tables import Frame
from gputok.io.tables.delimited import Heading, Row, TableText, is_comment, split_line

# The names of the contig, the start and the end, each in the order of preference.
COORDINATE_NAMES = (
    CONTIG_NAMES,
    ("chromstart", "start", "chrom_start", "txstart", "genostart", "begin"),
    ("chromend", "end", "chrom_end", "txend", "genoend", "stop"),
)
_COORDINATE = re.compile(COORDINATE)
_NUMBER = re.compile(r"\W*\d[\d\We]*")
_BROWSER_LINE = re.compile(r"\s*(track|browser)(\s|$)")
_NO_HEADING = Heading(0, "\t", ["", "", ""])
_TO_BED = "Convert it to BED, whose starts are one less"
_FOREIGN = [
    (r"##fileformat=VCF|#CHROM\tPOS\t", "a VCF file", "Read it with Variants"),
    (r"##gff-version|([^\t]+\t){2}[^\t]*[A-Za-z][^\t]*\t\d+\t\d+\t[^\t]+\t[-+.?]\t", "GFF or GTF", _TO_BED),
    (r"@(HD|SQ)\t", "a SAM file or an interval list", _TO_BED),
    (r"(fixed|variable)Step\s", "a wiggle file", _TO_BED),
    (r"\S+:[\d,]+-[\d,]+\s*$", "a list of regions", _TO_BED),
]


def read_interval_text(text: TableText) -> Iterator[Frame]:
    rows = {number: cells for number, line in text.content().items() if (cells := _split(line))}
    first_line, first_row = next(iter(rows.items()), (len(text.head), []))
    for number, line in enumerate(text.head[:first_line], 1):
        for pattern, kind, fix in _FOREIGN:
            if re.match(pattern, line):
                raise text.error(number, f"this is {kind}, which is 1-based, and not BED. {fix}")

    heading = text.find_heading(lambda names: all(set(names) & set(known) for known in COORDINATE_NAMES))
    # A heading below a row of BED is one that `cat` has left there.
    if heading is None or (_is_bed_row(first_row) and heading.line > first_line):
        heading = text.without_heading()
        is_bed = heading.separator in "\t " or _is_bed_row(first_row)
        if not is_bed and _is_bed_row(split_line(text.first_line(), heading.separator)):
            return text.read(heading)
        heading = _unknown_heading(rows)
    elif is_comment(text.head[heading.line - 1]) and _is_prose(heading, first_row):
        heading = _NO_HEADING
    elif heading.separator not in "\t " or not _is_in_bed_order(heading.names):
        return text.read(heading)
    tabbed = (line.split("\t") for line in text.lines_after(heading.line))
    return text.frames(heading, tabbed, lambda row, _: _split("\t".join(row)), unusual=' "=')


def _is_bed_row(cells: Row) -> bool:
    return len(cells) >= 3 and all(map(_COORDINATE.fullmatch, cells[1:3]))


def _unknown_heading(rows: dict[int, Row]) -> Heading:
    """A first row of words is a heading with names of its own or, if it does not fit the rows, a title."""
    if len(rows) < 2:
        return _NO_HEADING
    (line, words), (_, below), *_ = rows.items()
    if len(words) < 3 or any(map(_NUMBER.fullmatch, words[1:])):
        return _NO_HEADING
    return Heading(line, "\t", words) if len(words) == len(below) else _NO_HEADING._replace(line=line)


def _is_in_bed_order(names: list[str]) -> bool:
    return all(name.lower() in known for name, known in zip(names, COORDINATE_NAMES, strict=False))


def _is_prose(heading: Heading, first_row: Row) -> bool:
    """As in `# the chrom, start and end of each peak`."""
    is_like_bed = len(first_row) >= 3 and len(heading.names) != len(first_row)
    return is_like_bed and (heading.separator != "\t" or not _is_in_bed_order(heading.names))


def _split(line: str) -> Row:
    """Nothing for a comment. Between tabs, a name may hold spaces and a cell may be empty."""
    line = line.strip()
    if not line or line[0] == "#" or (line[0] in "tb" and _BROWSER_LINE.match(line)):
        return []
    cells = line.split("\t")
    # A line may also use spaces, or mix the two.
    if " " in line:
        spaced = line.split()
        is_tabbed = len(cells) >= 3 and all(map(_NUMBER.fullmatch, cells[1:3]))
        if len(cells) < 3 or (not is_tabbed and all(map(_COORDINATE.fullmatch, spaced[1:3]))):
            cells = spaced
        elif len(cells) < 6 and spaced[-1] in ("+", "-"):
            cells[-1:] = cells[-1].split()
    return [cell.strip(' "') for cell in cells] if '"' in line else cells
