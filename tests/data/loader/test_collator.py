import copy
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from Bio.Seq import Seq
from data.samples import AUGMENTED, TEXTS, Marked, flat, plain
from torch.utils.data import DataLoader, Subset, random_split

from gputok import Tokenizer
from gputok.cli import main
from gputok.data import CausalLM, Collator, Loader, MaskedLM, Mixture, Shards, Windows
from gputok.data.loader.collator import _salt


def masks(batches):
    return flat((batch["labels"] != -100).tolist() for batch in batches)


@pytest.fixture
def windows(genome):
    return Windows(genome, 64, stride=200, **AUGMENTED)


@pytest.mark.parametrize(
    "settings",
    [{}, {"num_workers": 2, "persistent_workers": True}],
    ids=["here", "persistent"],
)
def test_with_a_seed_it_gives_the_batches_of_a_loader(dna, genome, windows, settings):
    objective = MaskedLM(softmask_weight=0.1)
    theirs = DataLoader(
        windows, 8, collate_fn=pickle.loads(pickle.dumps(Collator(dna, objective, seed=7))), **settings
    )
    # Workers that persist start before any epoch is set.
    next(iter(theirs))
    ours = Loader(
        Windows(genome, 64, stride=200, **AUGMENTED), dna, batch_size=8, objective=objective, seed=7
    )
    for epoch in (1, 2):
        windows.set_epoch(epoch, 7), ours.set_epoch(epoch)
        assert plain(theirs) == plain(ours)
    assert (
        type(windows[0]) is bytes and type(pickle.loads(pickle.dumps(windows.__getitems__([0])[0]))) is bytes
    )


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("workers", [0, 2])
def test_masks_are_new_in_every_batch_and_epoch(dna, seed, workers):
    def two_epochs():
        torch.manual_seed(0)
        collator = Collator(dna, MaskedLM(), seed=seed)
        loader = DataLoader(["ACGT" * 50] * 8, 2, collate_fn=collator, num_workers=workers)
        return masks(loader) + masks(loader)

    found = two_epochs()
    assert len(set(map(tuple, found))) == 16 and found == two_epochs()


def test_threads_that_share_a_collator_draw_their_own_masks(dna):
    with ThreadPoolExecutor(4) as threads:
        found = masks(threads.map(Collator(dna, MaskedLM()), [["ACGT" * 50]] * 3000))
    assert len(set(map(tuple, found))) == 3000


def test_ranks_that_are_seeded_alike_mask_other_samples_differently(dna):
    def on_a_rank(text):
        torch.manual_seed(0)
        return masks([Collator(dna, MaskedLM())([text])])

    assert on_a_rank("AC" * 99) == on_a_rank("AC" * 99) != on_a_rank("GT" * 99)


@pytest.mark.parametrize("texts", [["ACgt", "", "GGNéTTA"], [b"ACgt", b"T", b"GGNTTA"]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"objective": MaskedLM((0.3, 0.6), softmask_weight=0.5)},
        {"objective": CausalLM(), "packed": True},
        {"max_length": 5, "truncation": True, "truncation_side": "random", "return_offsets_mapping": True},
    ],
    ids=" ".join,
)
def test_bare_sequences_give_the_batch_of_named_ones(dna, texts, options):
    bare, named = (Collator(dna, seed=1, **options) for _ in range(2))
    for _ in range(2):
        assert plain([bare(texts)]) == plain([named([{"sequence": text} for text in texts])])


def test_fields_pairs_and_marks(dna):
    rows = [{"a": TEXTS[at], "b": TEXTS[at + 1], "labels": at / 2} for at in range(4)]
    options = {"sequence": "a", "text_pair": "b", "max_length": 20}
    assert plain([Collator(dna, **options)(rows)]) == plain(Loader(rows, dna, batch_size=4, **options))
    marked = Marked(TEXTS[:4], TEXTS[1:5], [0, 4, 9, 11])
    (batch,) = DataLoader(marked, 4, collate_fn=Collator(dna), num_workers=1)
    assert batch.alt_index.tolist() == [1, 5, 10, 12] and plain([batch.alt]) == plain([dna(TEXTS[1:5])])
    with pytest.raises(ValueError, match="remove_unused_columns=False"):
        Collator(dna)([{"labels": 1}])
    with pytest.raises(TypeError, match="batch_size"):
        Collator(dna)("ACGT")


@pytest.mark.parametrize("options", [{"packed": True}, {"max_length": 12}])
def test_shards(dna, write, tmp_path, options):
    source = write("texts.txt", b"\n".join(TEXTS))
    assert (
        main(["encode", "-t", "dna", str(source), "-o", str(tmp_path / "corpus"), "-q", "--append-eod"]) == 0
    )
    part = Subset(Shards(tmp_path / "corpus"), range(5, 25))
    found = DataLoader(part, 8, collate_fn=Collator(dna, CausalLM(), **options))
    assert plain(found) == plain(Loader(part, dna, batch_size=8, objective=CausalLM(), **options))
    assert torch.is_tensor(next(iter(DataLoader(part, None))))
    with pytest.raises(ValueError, match="another tokenizer"):
        Collator(Tokenizer.from_pretrained("rna"))([part[0]])


def test_a_stateful_dataloader_resumes_on_the_same_masks(dna, windows):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make():
        collator, order = Collator(dna, MaskedLM(), seed=0), torch.Generator().manual_seed(0)
        return StatefulDataLoader(
            windows, 4, shuffle=True, generator=order, collate_fn=collator, num_workers=1
        )

    windows.set_epoch(3)
    unbroken, resumed = make(), make()
    batches = iter(unbroken)
    next(batches)
    resumed.load_state_dict(unbroken.state_dict())
    rest = plain(batches)
    assert plain(resumed) == rest != []


def test_a_mixture_hands_the_epoch_to_a_split(dna, windows):
    part = Mixture([random_split(windows, [0.8, 0.2])[0]])
    theirs, epochs = DataLoader(part, 99, collate_fn=Collator(dna)), []
    for epoch in range(2):
        part.set_epoch(epoch)
        epochs.append({tuple(row) for batch in theirs for row in batch.input_ids.tolist()})
    assert len(epochs[0] & epochs[1]) < len(part) / 3


def test_the_epoch_reaches_a_spawned_worker_but_not_a_copy(dna, windows):
    theirs = DataLoader(windows, 99, num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
    for epoch in range(2):
        windows.set_epoch(epoch)
        for twin in (copy.copy(windows), copy.deepcopy(windows)):
            twin.set_epoch(9)
        assert flat(theirs) == list(windows) != list(twin)


def test_pandas_is_read_by_position_and_one_seq_is_no_batch(dna):
    frame = pd.DataFrame({"id": ["a", "b"], "seq": ["AC", "GG"]}, index=[1, 0])
    assert dna.batch_decode(Collator(dna)(frame).input_ids, True, plain=True) == ["AC", "GG"]
    with pytest.raises(TypeError, match="a list of one or more samples"):
        Collator(dna)(Seq("ACGT"))


def test_a_first_batch_under_inference_mode_does_not_spoil_the_next(dna):
    collator = Collator(dna, MaskedLM())

    def two_batches():
        with torch.inference_mode():
            first = collator(["ACGT" * 100])
        return first.labels, collator(["ACGT" * 100]).labels

    with ThreadPoolExecutor(1) as pool:
        assert not torch.equal(*pool.submit(two_batches).result())


def test_the_salt_counts_stored_ids_and_not_their_bytes():
    ids = np.arange(400, dtype=np.uint16)
    assert _salt([ids.data], 512) == zlib.crc32(ids, zlib.crc32(ids))
