"""The examples for Lightning, Accelerate and Trainer, in real processes on the loopback address."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from data.genomes import fasta, random_dna
from data.programs import ROOT, run
from data.samples import NUMBERED, Stream

from gputok import reverse_complement
from gputok.data import Loader

WINDOWS, HELD_OUT, LENGTH = 96, 19, 128
CONTIGS = {"chr1": random_dna(WINDOWS * LENGTH, 1), "held": random_dna(HELD_OUT * LENGTH, 2)}


def draws(folder, name, tok, is_training=True):
    """For each step, the samples of all ranks: the window's number, its start, its strand and its mask."""
    contig = CONTIGS["chr1" if is_training else "held"].decode().upper()

    def locate(ids, labels):
        text = tok.decode(np.where(np.equal(labels, -100), ids, labels), True, plain=True)
        start = max(contig.find(text), contig.find(reverse_complement(text)))
        return round(start / LENGTH), start, text in contig, np.not_equal(labels, -100).tobytes()

    logs = [map(json.loads, path.read_text().splitlines()) for path in sorted(folder.glob(f"{name}.[0-9]"))]
    ranks = [[batch for batch in log if batch["is_training"] == is_training] for log in logs]
    return [
        [sample for batch in step for sample in map(locate, batch["ids"], batch["labels"])]
        for step in zip(*ranks, strict=True)
    ]


def joined(steps):
    return sorted(sample for step in steps for sample in step)


@pytest.mark.parametrize("framework", ["lightning", "accelerate", "trainer"])
def test_ranks_epochs_and_resuming(dna, write, tmp_path, framework):
    genome = write("genome.fa", fasta(CONTIGS))
    output = run(
        Path(__file__).with_name("framework_runs.py"),
        ROOT / f"examples/with_{framework}.py",
        genome,
        tmp_path,
    )

    unbroken = draws(tmp_path, "unbroken", dna)
    epochs = [joined(unbroken[start : start + 6]) for start in (0, 6, 12)]
    assert len(unbroken) == 18 and all(
        [sample[0] for sample in epoch] == list(range(WINDOWS)) for epoch in epochs
    )
    assert [sample[0] for sample in unbroken[0]] != [sample[0] for sample in unbroken[6]]
    for before, after in pairwise(epochs):
        same = np.mean(
            [[a == b for a, b in zip(*pair, strict=True)] for pair in zip(before, after, strict=True)], 0
        )
        assert same[1] < 0.2 and same[2] < 0.7 and same[3] == 0

    validation = draws(tmp_path, "unbroken", dna, is_training=False)
    assert validation[-2:] == validation[-4:-2] and len(set(joined(validation))) == HELD_OUT

    assert draws(tmp_path, "killed", dna) == unbroken[:9]
    assert draws(tmp_path, "resumed", dna) == unbroken[8:]
    if framework != "trainer":
        on_three = draws(tmp_path, "on three", dna)
        assert joined(on_three[:3]) == joined(unbroken[8:12]) and joined(on_three[3:]) == epochs[2]
    if framework == "lightning":
        on_one = draws(tmp_path, "on one", dna)
        assert joined(on_one[:8]) == joined(unbroken[8:12]) and joined(on_one[8:]) == epochs[2]
        from_an_end = draws(tmp_path, "from an end", dna)
        assert [joined(from_an_end[:12]), joined(from_an_end[12:])] == epochs[1:]
        assert (tmp_path / "first/model/tokenizer.json").exists()
    if framework == "accelerate":
        assert output.count(f"on {HELD_OUT} windows") == 3 + 1 + 2 + 2


@pytest.mark.parametrize("dataset", [NUMBERED, Stream()], ids=["map", "stream"])
def test_skip_first_batches_says_what_to_do(dna, dataset):
    from accelerate import skip_first_batches

    with pytest.raises(TypeError, match="load_state_dict"):
        skip_first_batches(Loader(dataset, dna, batch_size=2), 3)
