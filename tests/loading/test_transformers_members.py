"""The members that a plain `Tokenizer` shares with transformers, and what it says about the others."""

import pytest
import torch
from loading.kit import bert_folder, esm_folder
from transformers import AutoTokenizer

from gputok import Tokenizer


@pytest.mark.parametrize("make", [esm_folder, bert_folder])
def test_encode_and_the_sizes_are_those_of_transformers(make, tmp_path):
    folder = make(tmp_path, additional_special_tokens=["<new>"])
    ours, theirs = Tokenizer.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    assert (ours.vocab_size, len(ours)) == (theirs.vocab_size, len(theirs)) == (len(ours) - 1, len(ours))
    assert ours.all_special_ids == theirs.all_special_ids
    for options in [
        {},
        {"add_special_tokens": False},
        {"text_pair": "AAA"},
        {"max_length": 4},
        {"max_length": 20, "padding": "max_length"},
    ]:
        assert ours.encode("AAC <new> AAG", **options) == theirs.encode("AAC <new> AAG", **options)
    assert torch.equal(ours.encode("AAC", return_tensors="pt"), theirs.encode("AAC", return_tensors="pt"))
    assert ours.encode(["AAC", ""]) == theirs(["AAC", ""])["input_ids"]


def test_one_text_makes_a_tensor_without_a_pad_token():
    tok = Tokenizer.from_vocab(["?", "A"], unk_token="?")
    assert tok.encode("Ax", return_tensors="np").tolist() == [[1, 0]]


def test_other_members_point_to_auto_tokenizer():
    tok = Tokenizer.from_pretrained("dna")
    assert not hasattr(tok, "pad")
    with pytest.raises(AttributeError, match=r"'add_tokens'. gputok\.AutoTokenizer"):
        tok.add_tokens(["x"])
    with pytest.raises(AttributeError, match=r"load it with padding_side='left'. gputok\.AutoTokenizer"):
        tok.padding_side = "left"
