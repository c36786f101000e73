"""The C that reads many places of mapped files: against slices, and with arguments that do not fit."""

import gzip
import random
from collections import deque
from itertools import product

import numpy as np
import pytest
from data.genomes import CONTIGS, bgzip, fasta, twobit

from gputok.bases import COMPLEMENT
from gputok.io import gather, mapped
from gputok.io.genome import fai, open_genome
from gputok.io.genome.base import LINES, PLAIN, TWO_BIT

FORMS = {f"width {width}": fasta(width=width) for width in (1, 15, 16, 17, 48, 49, 64, 65, 80, 81, 10**6)}
FORMS |= {"crlf": fasta().replace(b"\n", b"\r\n"), "bgzip": bgzip(fasta()), "gzip": gzip.compress(fasta())}
FORMS |= {"2bit": twobit(), "big-endian 2bit": twobit(order=">")}


def numbers(*values):
    return np.array(values, np.int64)


def test_a_minus_strand_is_turned_whatever_byte_it_holds():
    bases = bytes(random.Random(0).choices(b"ACGTacgt", k=50))
    for at, byte in product((0, 1, 17, 33, 34, 49), range(256)):
        text = bases[:at] + bytes([byte]) + bases[at + 1 :]
        turned = gather.cut_rows([text], numbers(0), numbers(50), None, np.array([True]), COMPLEMENT)
        assert turned == [text[::-1].translate(COMPLEMENT)]


@pytest.mark.parametrize("form", [*FORMS, "all as one"])
def test_windows_have_n_outside_their_contig(write, form):
    paths = [write(name, content) for name, content in FORMS.items() if form in (name, "all as one")]
    sequences, rng = list(CONTIGS.values()) * len(paths), random.Random(0)
    contigs = [rng.randrange(len(sequences)) for _ in range(1000)]
    starts = [rng.randrange(-250, len(sequences[contig]) + 50) for contig in contigs]
    lengths = [rng.choice([0, 1, 3, 16, 61, rng.randrange(400)]) for _ in contigs]
    expected = [
        (b"N" * 250 + sequences[contig] + b"N" * 450)[250 + start :][:length]
        for contig, start, length in zip(contigs, starts, lengths, strict=True)
    ]
    genome = open_genome(paths)
    assert genome.fetch(*map(np.array, (contigs, starts, lengths))).tobytes() == b"".join(expected)
    assert b"".join(genome.chunks(np.arange(len(sequences)))) == b"".join(sequences)


@pytest.mark.parametrize("stray", [b" ", b"\n", b"\r", b">", b";"])
@pytest.mark.parametrize("column", [0, 20, 59])
def test_a_stray_byte_among_the_bases_is_found(write, stray, column):
    content = bytearray(fasta({"a": b"AC-*" * 75}))
    path = write("a.fa", bytes(content))
    assert open_genome(path).read(0, 0, 300) == b"AC-*" * 75
    content[content.index(b"\n") + 1 + 2 * 61 + column] = stray[0]
    path.write_bytes(content)
    with pytest.raises(ValueError, match="stale"):
        open_genome(path).read(0, 0, 300)


def test_no_layout_reads_outside_its_source():
    rng, outcomes = random.Random(0), set()
    sizes = [0, 1, 2, 4, 5, 16, 17, 40, 99, 100, -1, 2**31, 2**60 - 1, 2**63 - 1, -(2**63)]
    for _ in range(20_000):
        # An exact allocation, so that the sanitizers see one byte too many.
        source = np.frombuffer(rng.choice([b"ACGT\n" * 20, b"\1\0\0\0" * 25]), np.uint8).copy()
        layout = numbers(rng.choice(sizes), rng.choice([PLAIN, LINES, TWO_BIT]), *rng.choices(sizes, k=3))
        start, out = numbers(rng.choice(sizes)), np.empty(rng.randrange(40), np.uint8)
        outcomes.add(gather.copy_windows([source], start, numbers(len(out)), out, layout))
        outcomes.add(gather.search_tables([source], start, layout[:1], numbers(0), layout[2:3]))
        outcomes.add(gather.copy_spans([source], start, numbers(len(out)), out))
        gather.find_tidy_contigs(source, start, layout, b"a", numbers(0), numbers(1), np.empty(1, bool))
    assert outcomes == {0, 1}


@pytest.mark.parametrize(
    "call",
    [
        lambda out: gather.copy_spans([b"ACGTA"], numbers(0), numbers(5), out),
        lambda out: gather.copy_windows([b"ACGT"], numbers(0), numbers(-1), out, numbers(4, 0, 0, 0, 0)),
        lambda out: gather.copy_spans([b"ACGT"], numbers(0, 0), numbers(1), out),
        lambda out: gather.copy_spans([], numbers(0), numbers(1), out),
        lambda out: gather.copy_spans([b"A", None], numbers(0, 0), numbers(1, 1), out),
        lambda out: gather.copy_windows([b"ACGT"], numbers(0), numbers(1), out, numbers(4, 0)),
        lambda out: gather.search_tables([bytes(8)], numbers(0), numbers(8), out, numbers(0)),
        lambda out: gather.reverse_spans(out, numbers(2), numbers(3), bytes(256)),
        lambda out: gather.reverse_spans(out, numbers(0), numbers(4), bytes(4)),
        lambda out: gather.find_molecules(out, numbers(-1), numbers(1)),
    ],
)
def test_arguments_that_do_not_fit(call):
    with pytest.raises((ValueError, TypeError)):
        call(np.zeros(4, np.uint8))


@pytest.mark.parametrize("pack", [bytes, bgzip])
def test_a_usual_index_is_checked_without_python_for_each_contig(write, monkeypatch, pack):
    content = fasta({f"c{number}": b"ACGT" * (1 + number % 40) for number in range(500)})
    path, checked, check = write("a.fa", pack(content)), [], fai._has_shape
    open_genome(path)
    monkeypatch.setattr(fai, "_has_shape", lambda *given: checked.append(given) or check(*given))
    assert open_genome(path).name(499) == "c499" and len(checked) <= 1
    path.write_bytes(pack(content.replace(b">c321 ", b">d321 ")))
    with pytest.raises(ValueError, match="line 322: the index is stale"):
        open_genome(path)


def test_the_quick_check_of_an_index_accepts_nothing_that_the_full_one_refuses(write):
    content, rng = fasta({"a": b"ACGTACGTAC", "bb": b"ACG", "c": b"ACGTACGT"}, width=4), random.Random(0)
    index, accepted = fai.Index.of(fai.build_index(mapped.MappedFile(write("clean", content)))), set()
    for number in range(300):
        edited, at = bytearray(content), rng.randrange(len(content))
        edited[at : at + rng.randrange(2)] = rng.choice([b"", b"A", b" ", b"\n", b"\r", b">", b"\0"])
        file = mapped.MappedFile(write(str(number), bytes(edited)))
        fit = np.flatnonzero(fai._surely_fit(file, index))
        for contig in fit:
            entry, after = index.entry(contig), index.entry(contig - 1).end if contig else 0
            assert fai._follows_header(file, after, entry) and fai._has_shape(file, entry)
        accepted.add(len(fit))
    assert accepted == {0, 1, 2, 3}


def test_a_map_that_was_let_go_comes_back_only_for_the_same_file(write, monkeypatch):
    monkeypatch.setattr(mapped, "_MOST_MAPPED", 2)
    monkeypatch.setattr(mapped, "_mapped", deque())
    files = [mapped.MappedFile(write(name, name * 2)) for name in "abcd"]
    for name in "bd":
        write("new", "xx").replace(files[0].path.with_name(name))
    assert (files[3].read(0, 2), files[0].read(0, 2)) == (b"dd", b"aa")
    with pytest.raises(ValueError, match="b has changed"):
        files[1].read(0, 2)
