"""Datasets that version 0.1.0 pickled, with their paths made relative, give the samples that they gave it."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from gputok import Tokenizer
from gputok.data import Loader


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("datasets"), tmp_path / "copy"))
    return pickle.loads(Path("objects.pickle").read_bytes())


@pytest.mark.parametrize("name", ["fasta", "bed", "untidy", "bgzip", "2bit", "records", "shards"])
def test_a_pickled_dataset(stored, name):
    dataset = stored["datasets"][name]
    for copy in (dataset, pickle.loads(pickle.dumps(dataset))):
        samples = [copy[index] for index in range(len(copy))]
        assert [s.tolist() if isinstance(s, np.ndarray) else s for s in samples] == stored["samples"][name]
    (batch,) = Loader(dataset, Tokenizer.from_pretrained("dna"), batch_size=100)
    assert len(batch.input_ids) == len(samples)


def test_a_pickled_reader_and_batch_encoder(stored):
    assert list(stored["reader"]("genome.fa"))[1][1] == b"TTGACAGG"
    assert stored["encoder"]({"sequence": ["GG"]})["input_ids"][0].tolist() == [2, 7, 7, 3]
