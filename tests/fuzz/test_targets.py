"""Each fuzz target on its seeds and some changes of them, and what fuzzing has found."""

import json
import random

import pytest
from fuzz import definition, documents, genome, intervals, native, patterns, sequences, tables, variants
from fuzz.choices import folder_holding
from support import specimens
from support.kit import ROUTES, reference_ids

from gputok import Tokenizer
from gputok.data import read_sequences
from gputok.io import gather
from gputok.kernels import contract, torch_objective

LETTERS = specimens.document({"type": "BPE", "merges": []}, [*"ACGT"])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "target",
    [definition, genome, intervals, native, patterns, sequences, tables, variants],
    ids=lambda t: t.__name__,
)
def test_seeds_and_changes(target):
    rng, seeds = random.Random(0), target.seeds()
    accepted = [target.check(seed) for seed in seeds]
    for _ in range(150):
        data, other = bytearray(rng.choice(seeds)), rng.choice(seeds)
        at, source = rng.randrange(len(data)), rng.randrange(len(other))
        data[at : at + rng.randrange(3)] = other[source : source + rng.randrange(4)]
        accepted.append(target.check(bytes(data)))
    assert set(accepted) == {True, False}


@pytest.mark.parametrize(
    ("owner", "name", "wrong", "complaint"),
    [
        (contract, "DRAW_STEP", 1, "values|labels"),
        (torch_objective, "IGNORED", -1, "labels"),
        (torch_objective, "loss_weights", lambda labels, *_: labels * 0.0, "weights"),
        (gather, "copy_windows", lambda *_: 1, None),
    ],
    ids=["draws", "labels", "weights", "gather"],
)
def test_the_seeds_reach_the_judges_of_the_native_target(monkeypatch, owner, name, wrong, complaint):
    """A planted bug in the C's judge, or in its place, must be found."""
    monkeypatch.setattr(owner, name, wrong)
    with pytest.raises(AssertionError, match=complaint):
        for seed in native.seeds():
            native.check(seed)


def load_with_config(name="tokenizer_config.json", **config):
    files = {"tokenizer.json": LETTERS, name: config}
    return Tokenizer.from_pretrained(folder_holding({n: json.dumps(c).encode() for n, c in files.items()}))


def test_an_empty_token_object_leaves_its_role_empty():
    assert load_with_config("special_tokens_map.json", eos_token={"content": ""}).eos_token is None


def test_a_model_max_length_of_the_wrong_type_names_its_file():
    with pytest.raises(ValueError, match=r"tokenizer_config\.json, model_max_length"):
        load_with_config(model_max_length="512")


def test_a_model_max_length_beyond_64_bits_truncates_nothing():
    assert load_with_config(model_max_length=2**64)("AC", truncation=True).input_ids.tolist() == [
        [1, 5, 6, 2]
    ]


@pytest.mark.parametrize("route", [route for route in ROUTES if route.backend != "torch"], ids=str)
def test_stripped_whitespace_does_not_move_the_frame(route):
    content = specimens.document(
        {"type": "WordLevel"},
        ["ACG", "AC", "G", "T"],
        normalizer={"type": "Strip", "strip_left": True, "strip_right": True},
        pre_tokenizer=documents.split("Regex", r"[\s\S]{3}|[\s\S]", "Isolated"),
    )
    texts = [" ACGT", "ACG[MASK]\xa0ACGT  ", "ACGAC "]
    assert route.ids(route.load(content), texts) == reference_ids(content, texts)


def test_a_tag_left_open_in_one_record_does_not_hide_a_header_in_the_next():
    path = folder_holding({"joined.fa": b">a\nMKV<mas\n>b\nAC>c\nGT\n"}) / "joined.fa"
    with pytest.raises(ValueError, match="line 4"):
        list(read_sequences(path))


@pytest.mark.parametrize("chunk_bytes", [8, 1000])
def test_a_control_character_before_a_header_is_a_blank(chunk_bytes):
    path = folder_holding({"odd.fa": b"\x1a>a\nAC\n\x07>a long name for b\nGT\n"}) / "odd.fa"
    assert sequences.records_of(path, chunk_bytes) == [("a", b"AC"), ("a long name for b", b"GT")]
