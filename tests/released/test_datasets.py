"""Datasets that releases pickled, with their paths made relative, give the samples that they gave then."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from gputok import Tokenizer
from gputok.data import Loader, Shards

NAMES = {
    "datasets": ["fasta", "bed", "untidy", "bgzip", "2bit", "records", "shards"],
    "datasets_2": ["genomes", "named", "table", "intervals", "variants", "mixture", "chunks"],
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    def objects_in(folder):
        monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(folder), tmp_path / "copy"))
        return pickle.loads(Path("objects.pickle").read_bytes())

    return objects_in


@pytest.mark.parametrize(("folder", "name"), [(folder, name) for folder in NAMES for name in NAMES[folder]])
def test_a_pickled_dataset(load, folder, name):
    stored = load(folder)
    dataset = stored["datasets"][name]
    for copy in (dataset, pickle.loads(pickle.dumps(dataset))):
        samples = [copy[index] for index in range(len(copy))]
        assert [s.tolist() if isinstance(s, np.ndarray) else s for s in samples] == stored["samples"][name]
    (batch,) = Loader(dataset, Tokenizer.from_pretrained("dna"), batch_size=100)
    assert len(batch.get("alt", batch).input_ids) == len(samples)


def test_a_pickled_reader_and_batch_encoder(load):
    stored = load("datasets")
    assert list(stored["reader"]("genome.fa"))[1][1] == b"TTGACAGG"
    assert stored["encoder"]({"sequence": ["GG"]})["input_ids"][0].tolist() == [2, 7, 7, 3]


def test_a_pickled_loader_goes_on_and_a_collator_keeps_its_masks(load):
    stored = load("datasets_2")
    assert [batch.labels.tolist() for batch in stored["loader"]] == stored["labels"][1:]
    windows = stored["datasets"]["genomes"]
    labels = stored["collator"](windows.__getitems__(range(len(windows)))).labels.tolist()
    assert sorted(labels) == sorted(row for batch in stored["labels"] for row in batch)


def test_a_manifest_with_a_shard_that_has_no_rows(load):
    load("datasets_2")
    assert list(json.loads(Path("corpus/manifest.json").read_text())["without_rows"]) == ["0"]
    decode = Tokenizer.from_pretrained("dna").decode
    assert [decode(row, skip_special_tokens=True, plain=True) for row in Shards("corpus")] == [
        "GGATT",
        "ACAGG",
    ]
