"""Large batches, whose rows are read only as they are written, equal those that are read first."""

import os
from itertools import islice
from unittest import mock

import pytest
import torch
from data.genomes import bgzip, fasta, random_dna, twobit
from data.samples import AUGMENTED
from support import specimens
from torch.utils.data import ConcatDataset

from gputok import Tokenizer, UnknownCharacterError
from gputok.data import CausalLM, Chunks, Intervals, Loader, MaskedLM, Windows
from gputok.data.loader.tokens import TokenEncoder
from gputok.io.genome import Genome
from gputok.kernels.native._native import available_isas

CONTIGS = {"chr1": random_dna(400_003, 1), "short": random_dna(2500, 2), "chr2": random_dna(90_000, 3)}
BASES = specimens.generated_dna(500_000).upper().replace(b"N", b"A")
OPTIONS = [
    {},
    {"objective": MaskedLM()},
    {"objective": MaskedLM(0.9), "return_length": True},
    {"objective": MaskedLM(), "dtype": torch.int32, "pad_to_multiple_of": 64, "padding_side": "left"},
    {"objective": CausalLM(shift=True), "packed": True, "pad_to_multiple_of": 1000},
    {"packed": True},
]


def assert_same(batches, expected):
    for batch, other in zip(batches, expected, strict=True):
        torch.testing.assert_close(dict(batch), dict(other), rtol=0, atol=0)


def read_first(dataset, tok, **options):
    with mock.patch.object(TokenEncoder, "encode_unread", return_value=None):
        return list(Loader(dataset, tok, **options))


def compare(dataset, tok, **options):
    """Gives how many batches were not read row by row, and how many there are."""
    spies = {name: mock.Mock(wraps=getattr(TokenEncoder, name)) for name in ("encode", "encode_many")}
    methods = {name: lambda *given, spy=spy: spy(*given) for name, spy in spies.items()}
    with mock.patch.multiple(TokenEncoder, **methods):
        batches = list(Loader(dataset, tok, **options))
    assert_same(batches, read_first(dataset, tok, **options))
    in_blocks = sum(len(call.args[-1]) - 1 for call in spies["encode_many"].call_args_list)
    return spies["encode"].call_count + in_blocks, len(batches)


@pytest.fixture(params=available_isas())
def tok(request, monkeypatch):
    monkeypatch.setenv("GPUTOK_ISA", request.param)
    return Tokenizer.from_pretrained("dna")


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("options", [*OPTIONS, {"objective": MaskedLM(softmask_weight=0.5)}], ids=" ".join)
def test_windows(write, tok, options):
    windows = Windows(write("a.fa", fasta(CONTIGS)), 4099, stride=1700, **AUGMENTED)
    # The second size is large enough for streamed stores.
    for size in (20, 99):
        assert compare(windows, tok, batch_size=size, drop_last=True, **options)[0] == 0


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(
    "content",
    [fasta(CONTIGS, 10**6), fasta(CONTIGS).replace(b"\n", b"\r\n"), bgzip(fasta(CONTIGS)), twobit(CONTIGS)],
    ids=["one line", "crlf", "bgzip", "2bit"],
)
def test_every_format_gives_the_ids_of_its_windows(write, dna, content, resident):
    windows = Windows(
        [write("a", content), write("b", fasta({"b": BASES[:9000]}))], 3000, reverse_complement=0.5
    )
    options = {"batch_size": 30, "resident": resident, "drop_last": True}
    assert compare(windows, dna, **options) == (0, 5)
    windows.set_epoch(0)
    assert_same(
        Loader(windows, dna, **options),
        [dna(windows.__getitems__(range(at, at + 30))) for at in range(0, 150, 30)],
    )


@pytest.mark.parametrize("options", [{}, {"packed": True}, {"max_length": 2000, "truncation_side": "random"}])
def test_intervals_of_many_lengths_keep_their_labels(write, dna, options):
    lines = [f"chr1\t{at * 900}\t{at * 900 + 1 + at * 997 % 7000}\t{at}" for at in range(120)]
    bed = write("a.tsv", "chrom\tstart\tend\tlabel\n" + "\n".join(lines))
    intervals = Intervals(write("a.fa", fasta(CONTIGS)), bed, columns=["label"], reverse_complement=0.5)
    assert compare(intervals, dna, batch_size=30, **options) == (0, 4)


@pytest.mark.parametrize("options", OPTIONS, ids=" ".join)
def test_stored_ids(encode, tok, options):
    rows = [BASES[at * 4000 :][: 1 + at * 997 % 7000] for at in range(100)]
    shards = encode("corpus", "--shard-size", "100000", content=b"\n".join(rows))
    assert compare(shards, tok, batch_size=25, **options) == (0, 4)


@pytest.mark.parametrize("options", OPTIONS, ids=" ".join)
@pytest.mark.parametrize("shard_size", [10**9, 200_000])
def test_chunks(encode, dna, options, shard_size):
    rows = [BASES[at * 4000 :][: 1 + at * 997 % 27000] for at in range(40)]
    chunks = Chunks(encode("corpus", "--shard-size", str(shard_size), content=b"\n".join(rows)), 5000)
    settings = {"batch_size": 16, "shuffle": True, "drop_last": True, **options}
    first, count = compare(chunks, dna, **settings)
    # A chunk that runs on into the next shard has its block read at once.
    assert (first > 0, count) == (shard_size < 10**9, 5)
    assert_same(
        Loader(chunks, dna, **settings),
        Loader(chunks, Tokenizer.from_pretrained("dna", backend="torch"), **settings),
    )


def test_a_block_that_must_be_read_at_once_is_bounded_too(write, dna):
    part, sizes = Windows(write("a.fa", fasta(CONTIGS)), 50_000, stride=70), []

    def fetch(genome, contigs, starts, lengths, *more):
        sizes.append(lengths.sum())
        return whole(genome, contigs, starts, lengths, *more)

    whole = Genome.fetch
    with mock.patch.object(Genome, "fetch", fetch):
        for _ in Loader(ConcatDataset([part, part]), dna, batch_size=7, dtype=torch.uint8):
            pass
    assert 1 << 20 < max(sizes) <= 36 << 20


@pytest.mark.parametrize("options", [{"max_length": 2500}, {"add_special_tokens": False}])
def test_stored_rows_whose_ends_matter_are_read_first(encode, dna, options):
    shards = encode("corpus", content=b"\n".join([BASES[:3000]] * 60))
    assert compare(shards, dna, batch_size=30, **options) == (2, 2)


@pytest.mark.usefixtures("threads")
def test_only_the_batch_that_defies_the_guess_is_done_again(write):
    tok = specimens.load(specimens.nucleotide_transformer_like())
    genome = write("a.fa", fasta({"a": BASES[:300_000] + b"NN" + BASES[300_002:]}))
    assert compare(Windows(genome, 2400), tok, batch_size=30, drop_last=True) == (1, 6)


@pytest.mark.parametrize("track", [1, 1 << 20], ids=["in blocks", "batch by batch"])
def test_guessing_stops_where_it_fails(write, track):
    def targets(places):
        return {"track": torch.zeros(len(places.start), track, dtype=torch.uint8)}

    tok = specimens.load(specimens.dnabert2_like(100))
    windows = Windows(write("a.fa", fasta({"a": BASES})), 40_000, targets=targets)
    loader = Loader(windows, tok, batch_size=2)
    assert_same(loader, read_first(windows, tok, batch_size=2))
    with mock.patch("gputok.data.loader.tokens.expect_all", side_effect=AssertionError):
        assert len(list(loader)) == 6


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (b"?", UnknownCharacterError, "row 4, position 2000"),
        (b"\n", ValueError, "has other lines than it says"),
    ],
)
def test_good_batches_come_before_an_error(write, damage, error, message):
    path = write("a.fa", fasta({"a": BASES}, 10**6))
    Windows(path, 3000)
    content, index = bytearray(path.read_bytes()), path.with_suffix(".fa.fai")
    at = content.index(b"\n") + 1 + 94 * 3000 + 2000
    content[at : at + 1] = damage
    path.write_bytes(content)
    os.utime(index)
    batches = iter(Loader(Windows(path, 3000), Tokenizer.from_pretrained("dna", strict=True), batch_size=30))
    assert len(list(islice(batches, 3))) == 3
    with pytest.raises(error, match=message):
        next(batches)


def test_a_file_that_is_cut_short_inside_a_block_is_not_read(write, encode, dna):
    path, shards = write("a.fa", fasta(CONTIGS)), encode("corpus", content=b"\n".join([BASES[:3000]] * 160))
    for dataset, file in ((Windows(path, 3000), path), (shards, next(path.parent.glob("corpus/*.bin")))):
        batches = iter(Loader(dataset, dna, batch_size=30))
        assert len(list(islice(batches, 3))) == 3
        file.write_bytes(b"")
        with pytest.raises(ValueError, match="has changed since the dataset was made"):
            next(batches)


def test_a_later_pass_gives_the_same(write, dna):
    windows = Windows(write("a.fa", fasta(CONTIGS)), 3000, **AUGMENTED)
    options = {"batch_size": 30, "objective": MaskedLM(), "evaluation": True}
    loader = Loader(windows, dna, **options)
    list(loader)
    assert_same(loader, read_first(windows, dna, **options))
