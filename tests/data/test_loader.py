import json
import os
import random
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from data.genomes import CONTIGS, random_dna
from torch.utils.data import ConcatDataset, IterableDataset, Subset, get_worker_info

from gputok import Tokenizer, UnknownCharacterError
from gputok.data import CausalLM, Loader, MaskedLM, Records, Windows, read_sequences

TEXTS = [random_dna(5 + number * 7 % 40, number) for number in range(50)]
NUMBERED = [{"sequence": text, "number": number} for number, text in enumerate(TEXTS)]
AUGMENTED = {"edge": "pad", "max_shift": 5, "reverse_complement": 0.5}


def plain(batches):
    return [{name: torch.as_tensor(value).tolist() for name, value in batch.items()} for batch in batches]


def numbers(loader):
    return [batch["number"].tolist() for batch in loader]


def flat(batches):
    return [number for batch in batches for number in batch]


class Stream(IterableDataset):
    def __init__(self, splits_itself=False):
        self.splits_itself = splits_itself

    def __iter__(self):
        worker = get_worker_info()
        return iter(NUMBERED[worker.id :: worker.num_workers] if worker and self.splits_itself else NUMBERED)


class Computed:
    def __init__(self, make, size=50):
        self.make, self.size = make, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)


@pytest.mark.parametrize("options", [{}, {"packed": True}, {"truncation": True, "max_length": 9}])
def test_batches_are_the_tokenizers(dna, options):
    texts = [*TEXTS, "", "é[MASK]a"]
    loader = Loader(texts, dna, batch_size=8, **options)
    encoded = [text if isinstance(text, bytes) else text.encode() for text in texts]
    assert plain(loader) == plain(dna(encoded[start : start + 8], **options) for start in range(0, 52, 8))
    assert len(loader) == 7


def test_a_batch_of_empty_sequences(dna):
    assert plain(Loader(["", ""], dna, batch_size=2, num_workers=1)) == plain([dna(["", ""])])


def test_other_fields_ride_along(dna):
    rows = [
        {
            "name": "a",
            "seq": "AC",
            "labels": 1,
            "score": 0.5,
            "many": [1, 0],
            "track": np.ones(3),
            "ragged": [1],
        },
        {"name": "b", "seq": "G", "labels": 0, "score": 2, "many": [0, 0], "track": np.ones(3), "ragged": []},
    ]
    (batch,) = Loader(rows, dna, batch_size=2, num_workers=1)
    assert batch["input_ids"].tolist() == [[2, 5, 6, 3], [2, 7, 3, 0]]
    assert (batch["name"], batch["ragged"], batch["many"].tolist()) == (
        ["a", "b"],
        [[1], []],
        [[1, 0], [0, 0]],
    )
    assert (batch["labels"].dtype, batch["score"].dtype) == (torch.int64, torch.float32)
    assert batch["track"].shape == (2, 3) and "seq" not in batch


def test_tuples_stay_tuples(dna, genome):
    ((batch, classes),) = Loader([("AC", 3), ("G", 4)], dna, batch_size=2, objective=CausalLM())
    assert (batch.labels[0].tolist(), classes.tolist()) == ([2, 5, 6, 3], [3, 4])
    loader = Loader(read_sequences(genome), dna, batch_size=5, num_workers=2)
    ((names, batch),) = loader
    assert [name.split()[0] for name in names] == list(CONTIGS)
    with pytest.raises(ValueError, match="one pass"):
        list(loader)


def test_draws_follow_seed_and_epoch_but_not_workers(dna, genome):
    def run(epoch, **settings):
        part = Subset(Windows(genome, 64, **AUGMENTED), range(40))
        loader = Loader(part, dna, batch_size=8, objective=MaskedLM(), **settings)
        loader.set_epoch(epoch)
        return plain(loader)

    def masks(batches):
        return [(np.array(batch["labels"]) != -100).tolist() for batch in batches]

    def sequences(batches):
        return [np.where(np.equal(b["labels"], -100), b["input_ids"], b["labels"]).tolist() for b in batches]

    first = run(0, num_workers=2)
    assert first == run(0, num_workers=2) == run(0) == run(0, num_workers=1)
    assert masks(first)[0] != masks(first)[1]
    for other in (run(1, num_workers=2), run(0, seed=1)):
        assert masks(other) != masks(first) and sequences(other) != sequences(first)


def test_global_generators_are_seeded_for_the_dataset_and_left_alone(dna):
    def draw(_=None):
        return {"seq": "A", "draws": [random.random(), np.random.rand(), torch.rand(()).item()]}

    def reseed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    reseed()
    untouched = draw()
    reseed()
    runs = [
        plain(Loader(Computed(draw, 4), dna, batch_size=2, objective=MaskedLM(), num_workers=n))
        for n in (0, 2)
    ]
    assert draw() == untouched
    assert runs[0] == runs[1] and runs[0][0]["draws"] != runs[0][1]["draws"]


@pytest.mark.parametrize("settings", [{}, AUGMENTED, {"reverse_complement": 1.0, "max_n_fraction": 0.1}])
@pytest.mark.parametrize("options", [{"batch_size": 7}, {"max_tokens": 300, "packed": True}])
@pytest.mark.parametrize("objective", [MaskedLM(), CausalLM(softmask_weight=0.1)])
def test_resident_gives_the_same_batches(dna, genome, write, settings, options, objective):
    for bed in (None, write("a.bed", "chr2 7 1200 . . -\nchrM 0 333\n")):
        windows = Windows(genome, 64, bed=bed, **settings)
        ordinary, resident = (
            plain(Loader(windows, dna, objective=objective, shuffle=True, resident=flag, **options))
            for flag in (False, True)
        )
        assert ordinary == resident


def test_resident_genome_must_fit(dna, genome, monkeypatch):
    monkeypatch.setattr("gputok.data.resident._available_bytes", lambda device: 1000)
    with pytest.raises(MemoryError, match=r"genome\.fa does not fit on cpu.*resident=False"):
        Loader(Windows(genome, 64), dna, batch_size=1, resident=True)


@pytest.mark.parametrize("dataset", [NUMBERED, Stream()], ids=["map", "stream"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True},
        {"pad_to_multiple_of": 16},
        {"add_special_tokens": False},
        {"padding": "max_length", "max_length": 60},
        {"truncation": True, "max_length": 20},
    ],
)
def test_max_tokens_over_ranks(dna, dataset, options):
    shares = [
        list(Loader(dataset, dna, max_tokens=200, shuffle=True, rank=rank, world_size=3, **options))
        for rank in range(3)
    ]
    batches = [batch for share in shares for batch in share]
    sizes = [batch["input_ids"].numel() for batch in batches]
    assert len(set(map(len, shares))) == 1
    assert sorted(flat(numbers(batches))) == list(range(50))
    assert 170 < max(sizes) <= 200


def test_parts_and_chains_are_measured_without_reading(dna, genome, monkeypatch):
    dataset = Subset(ConcatDataset([Records(genome, crop=48), Windows(genome, 98)]), [0, 3, 5, 6, -1])
    monkeypatch.setattr("gputok.data.dataset.SequenceDataset.__getitems__", None)
    assert len(Loader(dataset, dna, max_tokens=200)) == 3


@pytest.mark.parametrize("splits_itself", [False, True])
def test_a_stream_is_seen_once_whatever_the_workers(dna, splits_itself):
    runs = [
        numbers(Loader(Stream(splits_itself), dna, batch_size=8, shuffle=True, num_workers=n)) for n in (0, 2)
    ]
    assert runs[0] == runs[1]
    assert sorted(flat(runs[0])) == list(range(50)) != flat(runs[0])


def test_evaluation_keeps_what_training_leaves_out(dna):
    def counts(dataset, **settings):
        return [
            len(list(Loader(dataset, dna, batch_size=1, rank=r, world_size=3, **settings))) for r in range(3)
        ]

    assert counts(TEXTS) == counts(Stream()) == [16, 16, 16]
    assert counts(TEXTS, evaluation=True) == counts(Stream(), evaluation=True) == [17, 17, 16]
    assert counts(["A"], evaluation=True) == [1, 0, 0]
    with pytest.raises(ValueError, match="too few"):
        counts(["A"])


def test_rank_comes_from_torchrun(dna, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert numbers(Loader(NUMBERED[:4], dna, batch_size=2)) == [[2, 3]]
    assert numbers(Loader(NUMBERED[:4], dna, batch_size=2, world_size=1)) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    "size", [{"batch_size": 6}, {"max_tokens": 250}, {"max_tokens": 250, "packed": True}]
)
@pytest.mark.parametrize("kind", ["windows", "records", "stream"])
def test_resuming_at_every_step(dna, genome, write, size, kind):
    dataset = {
        "windows": Windows(genome, 60, stride=200, **AUGMENTED),
        "records": Records(write("a.txt", b"\n".join(TEXTS)), crop=30, random_crop=True),
        "stream": Stream(),
    }[kind]

    def make(**settings):
        return Loader(
            dataset, dna, objective=MaskedLM(), shuffle=True, seed=5, rank=1, world_size=2, **size, **settings
        )

    unbroken = make(num_workers=2)
    unbroken.set_epoch(3)
    states = [unbroken.state_dict()]
    batches = []
    for batch in unbroken:
        batches += plain([batch])
        states.append(json.loads(json.dumps(unbroken.state_dict())))
    for done, state in enumerate(states):
        resumed = make(resident=kind == "windows")
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        resumed.set_epoch(3)
        assert plain(resumed) == batches[done:]
    assert plain(resumed) == batches
    resumed.load_state_dict(states[1])
    resumed.set_epoch(4)
    unbroken.set_epoch(4)
    assert plain(resumed) == plain(unbroken) != batches


def test_resuming_does_not_read_what_it_skips(dna):
    read = []
    dataset = Computed(lambda index: read.append(index) or NUMBERED[index])
    loader = Loader(dataset, dna, batch_size=5, shuffle=True)
    order = numbers(loader)
    read.clear()
    loader.load_state_dict(loader.state_dict() | {"batches_done": 7})
    assert flat(numbers(loader)) == read == flat(order[7:])


def test_a_state_of_format_1_still_resumes(dna, write):
    saved = json.loads(Path(__file__).with_name("loader_state_1.json").read_text())
    path = write("a.fa", ">a\n" + "ACGGTCATTAGCAGTACCGATGCAATCGTTGACA" * 3)
    loader = Loader(Windows(path, 6, **AUGMENTED), dna, batch_size=3, shuffle=True, seed=7)
    loader.load_state_dict(saved["state"])
    assert [dna.batch_decode(batch.input_ids[:, 1:-1]) for batch in loader] == saved["remaining"]


def test_a_state_from_elsewhere_is_refused(dna, genome, write):
    def loader(dataset, **settings):
        return Loader(dataset, dna, **{"batch_size": 4} | settings)

    windows = Windows(genome, 64)
    state = loader(windows).state_dict()
    loader(Windows(write("moved.fa", genome.read_bytes()), 64)).load_state_dict(state)
    same_shape = write("other.fa", genome.read_bytes().replace(b"G", b"C"))
    for other, message in [
        (loader(Windows(genome, 32)), r"another dataset than .*genome\.fa.* 101 samples"),
        (loader(Windows(same_shape, 64)), r"another dataset than .*other\.fa"),
        (loader(Windows(genome, 64, max_shift=1)), "another dataset"),
        (loader(windows, seed=1), "seed=0, and this loader has seed=1"),
        (loader(windows, batch_size=5), "batch_size=4"),
        (loader(windows, rank=0, world_size=2), "world_size=1"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(state)
    with pytest.raises(ValueError, match="another dataset"):
        loader(TEXTS).load_state_dict(loader(TEXTS[::-1]).state_dict())
    for broken, message in [
        (state | {"format": 2}, "format 2"),
        ({}, "not the state"),
        ({"format": 1}, "lacks"),
    ]:
        with pytest.raises(ValueError, match=message):
            loader(windows).load_state_dict(broken)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda index: {}["the cause"], KeyError, "the cause"),
        (lambda index: next(iter([])), RuntimeError, "StopIteration"),
        (lambda index: {"seq": "A", "lock": threading.Lock()}, TypeError, "pickle"),
        (lambda index: None, TypeError, "str or bytes"),
        (lambda index: {"seq": None if index else "A"}, TypeError, "str or bytes"),
        (lambda index: {"a": "A", "b": "C"}, ValueError, 'name it "sequence"'),
        (lambda index: {"seq": "A", index: 1}, ValueError, "same fields"),
        (lambda index: {"seq": "A", "labels": 1}, ValueError, "'labels'"),
        (lambda index: os._exit(3), RuntimeError, "exited unexpectedly"),
    ],
)
def test_errors_in_a_worker_reach_the_user(dna, make, error, message):
    with pytest.raises(error, match=message):
        list(Loader(Computed(make, 2), dna, batch_size=2, objective=CausalLM(), num_workers=1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either batch_size or max_tokens"),
        ({"batch_size": 1, "max_tokens": 9}, "either batch_size or max_tokens"),
        ({"batch_size": 0}, "batch_size"),
        ({"max_tokens": 20}, "length 44 may take 46 tokens"),
        ({"batch_size": 1, "resident": True}, "needs Windows"),
        ({"batch_size": 1, "rank": 2, "world_size": 2}, "rank=2"),
        ({"batch_size": 1, "world_size": 2}, "pass rank"),
        ({"batch_size": 1, "padding": False, "objective": MaskedLM()}, "one tensor"),
    ],
)
def test_bad_settings(dna, settings, message):
    with pytest.raises(ValueError, match=message):
        list(Loader(TEXTS, dna, **settings))


def test_a_misspelt_option_is_refused_at_once(dna):
    with pytest.raises(TypeError, match="drop_last"):
        Loader(TEXTS, dna, batch_size=1, drop_last=True)


@pytest.mark.parametrize("resident", [False, True])
def test_soft_masking_that_the_vocabulary_lacks_is_noticed(genome, resident):
    def run(**settings):
        tok = Tokenizer.from_alphabet("ACGTN", **settings)
        return list(Loader(Windows(genome, 64), tok, batch_size=8, resident=resident))

    with pytest.warns(UserWarning, match="case="):
        run()
    with pytest.raises(UnknownCharacterError):
        run(strict=True)
    with warnings.catch_warnings(action="error"):
        run(case="upper")
