"""Batches that are read and encoded in blocks are those that would be made alone."""

import gc
import io
import tracemalloc
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from data.samples import AUGMENTED, NUMBERED, TEXTS, Computed
from torch.utils._pytree import tree_map

from gputok import Tokenizer, UnknownCharacterError
from gputok.data import CausalLM, Chunks, Loader, MaskedLM, Mixture, Records, Windows

BACKENDS = pytest.mark.parametrize(
    "backend", ["native", "torch", pytest.param("triton", marks=pytest.mark.triton)]
)
OPTIONS = [
    {"objective": MaskedLM((0.1, 0.6), softmask_weight=0.5)},
    {"objective": MaskedLM(softmask_weight=0.5), "dtype": torch.int32, "return_length": True},
    {"objective": CausalLM(shift=True), "packed": True},
    {
        "objective": MaskedLM(),
        "padding": "max_length",
        "truncation": True,
        "max_length": 20,
        "padding_side": "left",
    },
    {"padding": False, "return_length": True},
    {"pad_to_multiple_of": 8, "return_offsets_mapping": True, "return_special_tokens_mask": True},
    {"max_length": 12, "truncation_side": "random"},
    {"max_length": 16, "return_overflowing_tokens": True},
]


def values(batches):
    return [
        tree_map(
            lambda value: (value.dtype, value.tolist()) if torch.is_tensor(value) else value, dict(batch)
        )
        for batch in batches
    ]


def alone(loader, count):
    """A pass's first block is one batch, so each is taken from a pass of its own."""
    for _ in range(count):
        yield next(iter(loader))
        loader.load_state_dict(loader.state_dict())


@BACKENDS
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: " ".join(options))
def test_blocks_change_no_batch(genome, write, backend, options):
    pytest.importorskip(backend if backend == "triton" else "torch")
    tok, windows = Tokenizer.from_pretrained("dna", backend=backend), Windows(genome, 22, **AUGMENTED)
    # Texts of one length whose rows are not, since a blank is dropped.
    uneven = ["ACGTA", "AC GT", "A  GT", "ACGTT"] * 9
    datasets = [windows, uneven, NUMBERED, Mixture([windows, Records(write("a.txt", b"\n".join(TEXTS)))])]
    count, device = (
        (4, "cuda" if torch.cuda.is_available() else "cpu") if backend == "triton" else (11, "cpu")
    )
    for dataset in datasets[: 2 if backend == "triton" else None]:
        together, single = (
            Loader(dataset, tok, batch_size=2, shuffle=True, device=device, **options) for _ in range(2)
        )
        assert values(islice(together, count)) == values(alone(single, count))


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("options", [{}, {"packed": True}])
def test_blocks_of_stored_ids_and_of_several_sequences(encode, backend, options):
    tok, shards = Tokenizer.from_pretrained("dna", backend=backend), encode("corpus")
    rows = [{"a": text[:5], "b": text[-5:], "labels": at / 2} for at, text in enumerate(TEXTS)]
    masked = {"objective": MaskedLM()}
    for dataset, more in [
        (shards, masked),
        (Chunks(shards, 20), masked),
        (rows, {"sequence": "a", "text_pair": "b"}),
    ]:
        together, single = (Loader(dataset, tok, batch_size=3, **options, **more) for _ in range(2))
        assert values(islice(together, 12)) == values(alone(single, 12))
    nested = list(Loader(rows, tok, batch_size=3, sequence=("a", "b"), **options))
    for name in "ab":
        expected = [tok([row[name] for row in rows[at : at + 3]], **options) for at in range(0, 50, 3)]
        assert values(batch[name] for batch in nested) == values(expected)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"sequence": "AC?T", "labels": 1}, UnknownCharacterError, "row 1, position 2"),
        ({"sequence": None, "labels": 1}, TypeError, "sample 11"),
        ({"sequence": "ACGT"}, ValueError, "lacks 'labels'"),
    ],
)
def test_good_batches_come_before_an_error(backend, workers, bad, error, message):
    rows = [bad if at == 11 else {"sequence": "ACGT", "labels": at} for at in range(40)]
    tok = Tokenizer.from_pretrained("dna", strict=True, backend=backend)
    loader, seen = Loader(rows, tok, batch_size=2, num_workers=workers), []
    with pytest.raises(error, match=message):
        for batch in loader:
            seen += batch.labels.tolist()
    assert seen == list(range(10))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_batch_is_safe_to_change_and_to_save(genome, backend):
    def tracks(places):
        return {"track": torch.ones(len(places.start), 64)}

    tok, windows = Tokenizer.from_pretrained("dna", backend=backend), Windows(genome, 64, targets=tracks)
    loader = Loader(windows, tok, batch_size=2, objective=MaskedLM(), evaluation=True)
    batches, expected = list(loader), values(loader)
    embedding = torch.nn.Embedding(len(tok), 1)
    loss = embedding(batches[4].input_ids).sum()
    for tensor in batches[3].values():
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
        tensor.fill_(1)
    loss.backward()
    assert values(batches[:3] + batches[4:]) == expected[:3] + expected[4:]
    torch.save(batches[5], file := io.BytesIO())
    assert values([torch.load(io.BytesIO(file.getvalue()))]) == expected[5:6]


def test_a_batch_that_is_kept_on_the_cpu_holds_no_block(dna, genome):
    loader = Loader(Windows(genome, 500, stride=1), dna, batch_size=8, objective=MaskedLM(), steps=6400)
    list(islice(loader, 200))
    gc.collect()
    before = psutil.Process().memory_info().rss
    kept = list(islice(loader, 0, None, 64))
    size = sum(tensor.nbytes for batch in kept for tensor in batch.values())
    assert psutil.Process().memory_info().rss - before < 4 * size


def test_a_block_is_bounded_by_its_fields_too(dna, genome):
    sizes = []

    def tracks(places):
        sizes.append(len(places.start))
        return {"track": np.zeros((len(places.start), 1 << 16), np.float32)}

    tracemalloc.start()
    for _ in islice(Loader(Windows(genome, 8, targets=tracks), dna, batch_size=2), 40):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2 < max(sizes) <= 8 and peak < 12 << 20


def test_a_users_dataset_is_read_no_further_than_its_batch(dna):
    read = []
    batches = iter(Loader(Computed(lambda at: read.append(at) or TEXTS[at]), dna, batch_size=2))
    list(islice(batches, 5))
    assert read == list(range(10))


def test_a_look_inside_a_pass_leaves_its_aligned_fields_alone(dna):
    rows = [{"sequence": text, "labels": [at] * len(text)} for at, text in enumerate(TEXTS)]
    loader = Loader(rows, dna, batch_size=2, aligned={"labels": -100}, evaluation=True)
    expected = values(loader)
    assert values(batch for batch in loader if next(iter(loader))) == expected


def test_a_block_stays_bounded_where_lengths_jump(dna, write, monkeypatch):
    """In the first pass they jump up, and at the start of the second."""
    long, short, spanned = [b"ACGT" * 25_000] * 40, [b"ACGT"] * 300, []
    records = Records(write("a.txt", b"\n".join(long + short + long + short)))
    monkeypatch.setattr("gputok.data.loader.blocks._MOST_LETTERS", 3 << 20)
    read = records.read
    monkeypatch.setattr(
        records, "read", lambda at, draws: spanned.append(records.lengths[at].sum()) or read(at, draws)
    )
    loader = Loader(records, dna, batch_size=1)
    for _ in range(2):
        assert [batch.input_ids.shape[1] - 2 for batch in loader] == records.lengths.tolist()
    assert 100_000 < max(spanned) <= 3 << 20


def test_an_objective_that_stops_is_not_the_end_of_a_block(dna):
    turns = iter(range(1, 6))
    loader = Loader(TEXTS, dna, batch_size=2, objective=lambda batch, tok, generator: next(turns) and batch)
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(loader)
