"""Each error names its cause, and the fix where there is one."""

import pytest
import torch
from support import files, specimens
from support.kit import DEVICE, NATIVE

import gputok

DATA, LENGTHS = gputok.to_bytes(["ACGT", "AC"])
LETTERS = {"type": "BPE", "merges": []}


@pytest.mark.parametrize(
    ("texts", "options", "error", "message"),
    [
        (["A", None], {}, TypeError, r"text\[1\].*NoneType"),
        (["A", "C"], {"text_pair": ["A", 3]}, TypeError, r"text_pair\[1\].*int"),
        (["A", "C"], {"text_pair": ["A"]}, ValueError, "equally long"),
        (None, {}, TypeError, "must be str, bytes or a list"),
        ({"A", "C"}, {}, TypeError, "not set"),
        (DATA, {}, TypeError, "encode_bytes"),
        (["A", "\ud800"], {}, ValueError, "text 1 holds a lone surrogate"),
        ("A", {"max_lenght": 3}, TypeError, "did you mean 'max_length'"),
        ("A", {"padding": "yes"}, ValueError, "padding must be one of"),
        ("A", {"padding": []}, ValueError, "padding must be one of"),
        ("A", {"max_length": 2.5}, TypeError, "must be an integer"),
        ("A", {"max_length": 1}, ValueError, "below the 2 tokens"),
        ("A", {"truncation": True}, ValueError, "pass max_length"),
        ("ACGT", {"padding": "max_length", "max_length": 4}, ValueError, "pass truncation=True"),
        ("ACGT", {"truncation": "only_second", "max_length": 4}, ValueError, "cuts only pairs"),
        ("A", {"text_pair": "C", "return_overflowing_tokens": True}, ValueError, "does not take pairs"),
        ("ACG", {"max_length": 4, "stride": 2, "return_overflowing_tokens": True}, ValueError, "stride=2"),
        ("A", {"packed": True, "padding": True}, ValueError, "pads no row"),
        ("A", {"packed": True, "return_attention_mask": True}, ValueError, "attend across"),
        ("A", {"dtype": torch.float32}, TypeError, "integer type"),
        ("A", {"device": "gpu"}, ValueError, "is not a device"),
        ("A", {"return_tensors": "tf"}, ValueError, "'pt', 'np'"),
    ],
)
def test_calls(texts, options, error, message):
    with pytest.raises(error, match=message):
        NATIVE.load("dna")(texts, **options)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((DATA.float(), LENGTHS), TypeError, "uint8.*float32"),
        ((DATA[None], LENGTHS), ValueError, r"2-D.*\[1, 2, 4\]"),
        ((DATA, LENGTHS.float()), TypeError, "lengths must hold integers"),
        ((DATA, LENGTHS[:1]), ValueError, r"lengths must be \[2\]"),
        ((DATA, [4, 5]), ValueError, r"lengths\[1\] is 5.*from 0 to 4"),
        ((DATA, [-1, 2]), ValueError, r"lengths\[0\] is -1"),
        ((DATA.view(-1), [1, 2], [0, 7]), ValueError, r"lengths\[1\] is 2.*from 0 to 1"),
        ((DATA.view(-1), [0], [9]), ValueError, r"starts\[0\] is 9"),
        ((DATA, LENGTHS, [0, 4]), ValueError, "1-D together with starts"),
        ((["ACGT"], [4]), TypeError, "to_bytes"),
    ],
)
def test_tensors(arguments, error, message):
    with pytest.raises(error, match=message):
        NATIVE.load("dna").encode_bytes(*arguments)


def test_a_type_too_narrow_names_one_that_fits():
    with pytest.raises(ValueError, match=r"too narrow.*torch\.int16"):
        gputok.Tokenizer.from_alphabet("ACGT", 4)("A", dtype=torch.uint8)


def test_padding_without_a_pad_token():
    tok = NATIVE.load(files.trained_bpe(["AC"], 4) | {"added_tokens": []})
    assert tok(["AC", "CA"]).input_ids.shape == (2, 2)
    with pytest.raises(ValueError, match="pad_token="):
        tok(["AC", "A"])


@pytest.mark.skipif(DEVICE == "cuda", reason="needs a machine without a GPU")
def test_cuda_without_a_gpu():
    with pytest.raises(ValueError, match=r"needs a GPU.*device='cpu'"):
        NATIVE.load("dna")("A", device="cuda")


def test_a_named_back_end_never_hands_over(monkeypatch):
    with pytest.raises(ValueError, match="backend must be one of"):
        gputok.Tokenizer.from_pretrained("dna", backend="cuda")
    with pytest.raises(gputok.UnsupportedTokenizerError, match="backend='torch' covers only"):
        gputok.Tokenizer.from_pretrained("esm2", backend="torch")
    monkeypatch.setenv("GPUTOK_ISA", "mmx")
    with pytest.raises(ValueError, match="GPUTOK_ISA=mmx"):
        gputok.Tokenizer.from_pretrained("dna")


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"normalizer": {"type": "Prepend", "prepend": "A"}}, "Prepend"),
        ({"normalizer": {"type": "Replace", "pattern": {"Regex": "A|CG"}, "content": ""}}, r"A\|CG"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "UnicodeScripts"),
        ({"post_processor": {"type": "Other"}}, "post-processor 'Other'"),
        ({"model": {"type": "Unigram", "vocab": [["A", 0], ["A", 0]]}}, "lists 'A' twice"),
        ({"model": LETTERS | {"vocab": {}, "dropout": 0.1}}, "dropout"),
        ({"model": LETTERS | {"vocab": {}, "end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
    ],
)
def test_unsupported_components_are_refused_by_name(changes, name):
    with pytest.raises(gputok.UnsupportedTokenizerError, match=name):
        NATIVE.load(specimens.document(LETTERS, [*"ACGT"]) | changes)


def test_a_merge_of_missing_tokens():
    with pytest.raises(ValueError, match=r"merge 1 .* needs the token 'AC'"):
        NATIVE.load(specimens.document(LETTERS | {"merges": [["A", "C"]]}, [*"ACGT"]))
