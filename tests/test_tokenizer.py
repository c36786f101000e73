"""The methods beside encoding."""

import copy
import pickle

import numpy as np
import pytest
import torch
from support import specimens
from support.kit import NATIVE

import gputok


@pytest.fixture(scope="module")
def glm2():
    return NATIVE.load("glm2")


def test_tokens_and_ids(glm2):
    assert glm2.tokenize("A<+>?") == ["A", "<+>", "<unk>"]
    assert glm2.convert_tokens_to_ids(["A", "<+>", "??"]) == [5, 33, 3]
    assert glm2.convert_tokens_to_ids("A") == glm2.get_vocab()["A"] == 5
    assert glm2.convert_ids_to_tokens(torch.tensor([0, 5]), skip_special_tokens=True) == ["A"]
    assert glm2.convert_ids_to_tokens(999) is None
    assert (len(glm2), glm2.pad_token, glm2.pad_token_id, glm2.mask_token_id) == (37, "<pad>", 1, 35)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, lambda rows: torch.tensor(rows).int()])
def test_decoding(glm2, kind):
    rows = kind([[5, 33, 999, 29], [0, 5, 1, 1]])
    assert glm2.batch_decode(rows) == ["A <+> a", "<cls> A <pad> <pad>"]
    assert glm2.batch_decode(rows, skip_special_tokens=True, plain=True)[1] == "A"
    assert glm2.decode(rows) == glm2.batch_decode(rows)
    assert glm2.decode(rows[0], plain=True) == "A<+>a"


def test_decoding_batches_and_ragged_rows(glm2):
    assert glm2.batch_decode(glm2(["AG", "", "a"], padding=False), plain=True) == ["AG", "", "a"]
    assert glm2.batch_decode([]) == []
    assert glm2.decode([]) == ""


def test_labels_cannot_be_decoded(glm2):
    with pytest.raises(OverflowError, match="-100"):
        glm2.decode([5, -100])


@pytest.mark.filterwarnings("ignore:.*will not warn again")
def test_copies_give_the_same_ids():
    texts = ["ACGTNacgt AA<+>" * 3]
    for tok in specimens.every_kind("native").values():
        for twin in (pickle.loads(pickle.dumps(tok)), copy.deepcopy(tok)):
            assert NATIVE.ids(twin, texts) == NATIVE.ids(tok, texts)
            assert repr(twin) == repr(tok)


def test_a_tokenizer_cannot_be_changed(glm2):
    glm2.get_vocab().clear()
    assert len(glm2) == 37
    for name in ("pad_token", "padding_side", "model_max_length"):
        with pytest.raises(AttributeError):
            setattr(glm2, name, "left")


def test_repr_names_the_rules_that_need_the_host():
    kinds = specimens.every_kind("native")
    assert "host" not in repr(kinds["bpe"])
    assert "overlapping added tokens" in repr(kinds["host rules"])


def test_to_bytes():
    data, lengths = gputok.to_bytes(["é", b"ACG", ""])
    assert (data.dtype, data.tolist()) == (torch.uint8, [[195, 169, 0], [65, 67, 71], [0, 0, 0]])
    assert lengths.tolist() == [2, 3, 0]
