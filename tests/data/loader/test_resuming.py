import json
from pathlib import Path

import pytest
from data.samples import AUGMENTED, NUMBERED, TEXTS, Computed, Stream, flat, numbers, plain

from gputok.data import Loader, MaskedLM, Records, Windows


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
