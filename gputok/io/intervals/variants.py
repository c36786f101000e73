"""The variants of a VCF or a table, one for each ALT, with REF checked against a genome."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gputok.errors import warn
from gputok.io.arrays import Bytes, Integers, span_indices
from gputok.io.genome import Genome
from gputok.io.intervals.columns import find_contigs, read_coordinates
from gputok.io.intervals.vcf import VARIANT_NAMES, read_variant_text, with_info_fields
from gputok.io.strings import END, Strings
from gputok.io.tables import ColumnName, Frame, TableSource, read_frame
from gputok.io.tables.fields import first_mismatch

# Each code's position has one bit for each of A, C, G and T that it stands for.
_CODES = b"-ACMGRSVTWYHKDBN"
_BASE_BITS = np.array(
    [max(_CODES.find(bytes([byte]).upper().replace(b"U", b"T")), 0) for byte in range(256)], np.uint8
)
_COMPLEMENT_BITS = np.array([int(f"{bits:04b}"[::-1], 2) for bits in range(16)], np.uint8)
_ANY_BASE = _CODES.index(b"N")
# R writes NA for a gap.
_ALLELE = rb"(?!NA\0)[ACGTUMRSVWYHKDBN]+"
# <DEL> and its kin, a breakend, the `*` of an overlapping deletion, and the `.` of a site with no ALT.
_SYMBOLIC = re.compile(rb"(?<![^\0])(?:[A-Z]*<[^\0]*>[A-Z]*|[^\0]*[\[\]][^\0]*|\*|\.[A-Z]*|[A-Z]+\.)\0")
_DIAGNOSED_ROWS = 1000


@dataclass(frozen=True)
class Alleles:
    """Parallel arrays, with an entry for each ALT."""

    # The table's row, and the contig's position in the genome's list.
    rows: Integers
    contigs: Integers
    # Where REF starts, from 0.
    starts: Integers
    ref_lengths: Integers
    # In capitals, and with T or U as their contig has it.
    alts: Strings


def read_variants(
    source: TableSource, genome: Genome, wanted: Iterable[ColumnName] = ()
) -> tuple[Alleles, Frame]:
    """The alleles, and a table with a row for each, which has the `wanted` keys of INFO as columns too.

    In that table, the alleles' columns are called `ref_allele` and `alt_allele`.
    """
    frame = read_frame(source, read_variant_text)
    if not len(frame):
        raise ValueError(f"{frame.label} holds no variants")
    contig, position, ref, alt = (frame.find(names) for names in VARIANT_NAMES)
    if contig is None or position is None or ref is None or alt is None:
        raise ValueError(
            f"{frame.label} needs the columns chrom, pos, ref and alt. {frame.describe_columns()}"
        )
    rows, alt_numbers, alts = _spelled_alleles(frame, alt)
    frame = frame.take(rows)
    positions = read_coordinates(frame, position, "a position that is a whole number from 1")
    refs = Strings.from_data(frame.text(ref).data.upper())
    _check_letters(frame, "REF", refs)
    _check_letters(frame, "ALT", alts)
    contigs = find_contigs(frame, contig, genome)
    found = Alleles(rows, contigs, positions - 1, refs.lengths, _in_letters_of(genome, contigs, alts))
    _check_reference(frame, found, refs, genome)

    names, columns = list(frame.names), list(frame.columns)
    names[ref], names[alt] = "ref_allele", "alt_allele"
    columns[position], columns[ref], columns[alt] = positions, refs, alts
    frame = replace(frame, names=names, columns=columns, always_text=frozenset([contig, ref, alt]))
    return found, with_info_fields(frame, wanted, alt_numbers)


def _spelled_alleles(frame: Frame, column: int) -> tuple[Integers, Integers, Strings]:
    """For each ALT that is not symbolic: its row, its number within the row, and its bases."""
    cells = frame.text(column)
    alts = Strings.from_data(cells.data.upper().replace(b", ", END).replace(b",", END))
    commas = np.flatnonzero(np.frombuffer(cells.data, np.uint8) == ord(","))
    counts = 1 + np.diff(commas.searchsorted(cells.bounds))
    rows, numbers = np.repeat(np.arange(len(cells)), counts), span_indices(np.zeros_like(counts), counts)
    if first_mismatch(alts, _ALLELE) is None:
        return rows, numbers, alts
    symbolic = alts.bounds.searchsorted([match.start() for match in _SYMBOLIC.finditer(alts.data)])
    if len(symbolic) == len(alts):
        raise ValueError(
            f"{frame.label} has only symbolic alleles, such as {alts[0]!r}, which spell no bases"
        )
    if len(symbolic):
        warn(
            f"{frame.label}: skipped {len(symbolic):,} symbolic allele{'s' * (len(symbolic) > 1)}, such as "
            f"{alts[symbolic[0]]!r}, which spells no bases"
        )
    kept = np.delete(np.arange(len(alts)), symbolic)
    return rows[kept], numbers[kept], alts.take(kept)


def _in_letters_of(genome: Genome, contigs: Integers, alleles: Strings) -> Strings:
    """VCF writes T for the U of an RNA too, and a vocabulary may have only one of the two."""
    are_rna = genome.are_rna(contigs).repeat(np.diff(alleles.bounds))
    as_rna, as_dna = (
        np.frombuffer(alleles.data.replace(*pair), np.uint8) for pair in ((b"T", b"U"), (b"U", b"T"))
    )
    return Strings(np.where(are_rna, as_rna, as_dna).tobytes(), alleles.bounds)


def _check_letters(frame: Frame, name: str, alleles: Strings) -> None:
    if (row := first_mismatch(alleles, _ALLELE)) is not None:
        as_vcf = "Write an insertion or deletion as VCF does, with the base before it"
        fix = as_vcf if alleles[row] in ("", "-") else "Correct it"
        raise frame.error(row, f"{name} must be bases, not {alleles[row][:40]!r}. {fix}")


def _check_reference(frame: Frame, found: Alleles, refs: Strings, genome: Genome) -> None:
    wrong = np.flatnonzero(~_are_at(genome, found.contigs, found.starts, _bits(refs), refs.lengths))
    if not len(wrong):
        return
    first = int(wrong[0])
    row, contig, start = int(found.rows[first]), int(found.contigs[first]), int(found.starts[first])
    end, size = start + int(refs.lengths[first]), int(genome.lengths[contig])
    if start < 0 or end > size:
        there = f"that contig runs from 1 to {size}"
    else:
        there = (
            f"{genome.path} has {genome.read(contig, start, min(end, start + 40)).decode(errors='replace')}"
        )
    raise frame.error(
        first,
        f"REF is {refs[first][:40]} at {genome.name(contig)}:{start + 1} (row {row}), but {there}. "
        f"{len(np.unique(found.rows[wrong])):,} of {len(np.unique(found.rows)):,} rows disagree with the "
        f"genome. {_likely_cause(found, refs, wrong[:_DIAGNOSED_ROWS], genome)}",
    )


def _likely_cause(found: Alleles, refs: Strings, wrong: Integers, genome: Genome) -> str:
    """The first explanation that fits every one of the `wrong` alleles."""
    contigs, starts = found.contigs[wrong], found.starts[wrong]
    stated, alts = refs.take(wrong), found.alts.take(wrong)
    backwards = Strings.of([ref[::-1] for ref in stated.as_str()])
    unknown = np.full(int(stated.lengths.sum()), _ANY_BASE, np.uint8)
    ref_bits, complement = _bits(stated), _COMPLEMENT_BITS[_bits(backwards)]
    explanations = [
        (1, ref_bits, stated, "They fit one base further on: the positions seem 0-based, so add 1"),
        (0, _bits(alts), alts, "The genome has their ALT: REF and ALT seem swapped"),
        (0, complement, stated, "They fit the other strand: give plus-strand alleles"),
        (-1, ref_bits, stated, "They fit one base earlier: 1 seems to have been added to 1-based positions"),
        (0, unknown, stated, "The genome has N there: use one that is not hard-masked"),
    ]
    for shift, bits, alleles, cause in explanations:
        if _are_at(genome, contigs, starts + shift, bits, alleles.lengths).all():
            return f"{cause}. If not, the variants are of another assembly"
    return "The variants are likely of another assembly"


def _bits(alleles: Strings) -> Bytes:
    """The alleles' bases, end to end."""
    return _BASE_BITS[np.frombuffer(alleles.data.replace(END, b""), np.uint8)]


def _are_at(
    genome: Genome, contigs: Integers, starts: Integers, bits: Bytes, lengths: Integers
) -> NDArray[np.bool_]:
    """Whether each allele is what the genome has at its place."""
    # In the genome's order, neighbours share a block of a compressed file.
    order = np.lexsort((starts, contigs))
    firsts = np.cumsum(lengths) - lengths
    there = np.empty_like(bits)
    bases = genome.fetch(contigs[order], starts[order], lengths[order])
    there[span_indices(firsts[order], lengths[order])] = _BASE_BITS[bases]
    # VCF spells an ambiguity code of the genome, such as R, as one of its bases or as N.
    is_ambiguous = (there & (there - 1) != 0) & (there != _ANY_BASE)
    fits = (there == bits) | (is_ambiguous & (there & bits != 0))
    are_inside = (starts >= 0) & (starts + lengths <= genome.lengths[contigs])
    return are_inside & np.logical_and.reduceat(fits, firsts)
