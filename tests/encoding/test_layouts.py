"""The native back end lays out most batches by a rule. The judge is the torch back end, which plans them."""

import gc
import itertools
import threading
import warnings

import numpy as np
import pytest
import torch

from gputok import Tokenizer, to_bytes

TEXTS = [["ACGT"], [""], ["acgtn" * 14, b"G", ""], ["A" * 18, "C" * 19], ["A C", "G"], ["ACGT"] * 300]
SHAPES = [
    {},
    {"pad_to_multiple_of": 8, "dtype": torch.uint8},
    {"padding": "max_length", "max_length": 20, "return_attention_mask": False},
    {"packed": True, "dtype": torch.int32},
    {"packed": True, "pad_to_multiple_of": 16},
]
CUTS = [
    {},
    {"truncation": True, "max_length": 16},
    {"truncation": True, "max_length": 16, "truncation_side": "left", "padding_side": "left"},
    {"truncation": "only_second", "max_length": 16},
]
MORE = [
    {},
    {"return_token_type_ids": True, "return_special_tokens_mask": True, "return_length": True},
    {"add_special_tokens": False, "return_tensors": "np"},
]


def outcome(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            batch = call(*arguments, **options)
            result = [
                (name, type(value), repr(value), np.asarray(value).tolist()) for name, value in batch.items()
            ]
        except ValueError as error:
            result = str(error)
    return result, [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    "settings", [{}, {"model_max_length": 20}, {"model_max_length": 10**20}, {"pad_token": None}]
)
def test_the_rule_gives_what_planning_does(settings):
    native, judge = (
        Tokenizer.from_pretrained("dna", backend=name, **settings) for name in ("native", "torch")
    )
    for shape, cut, more, texts in itertools.product(SHAPES, CUTS, MORE, TEXTS):
        options, spans = shape | cut | more, to_bytes(texts)
        assert outcome(native, texts, **options) == outcome(judge, texts, **options), options
        assert outcome(native.encode_bytes, *spans, **options) == outcome(
            judge.encode_bytes, *spans, **options
        )


@pytest.mark.parametrize("shape", SHAPES)
def test_common_batches_are_not_planned_in_python(monkeypatch, shape):
    tok = Tokenizer.from_pretrained("dna", backend="native")
    monkeypatch.delattr("gputok.encoding.encoder.plan_layout")
    for texts in TEXTS:
        assert "token_type_ids" in tok(texts, **shape | CUTS[1] | MORE[1])


def test_each_output_keeps_its_own_memory_for_as_long_as_a_view_of_it_lives():
    tok = Tokenizer.from_pretrained("dna", backend="native")
    batch = tok(["A" * 5000] * 4)
    assert all(
        tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes
        for tensor in batch.values()
    )
    views = [batch.input_ids[2, 1:-1], batch.attention_mask.numpy()[1]]
    del batch
    gc.collect()
    others = [tok(["C" * 5000, "", "", ""]) for _ in range(4)]
    assert views[0].eq(5).all() and views[1].all()
    # Another thread may drop the last of them.
    dropper = threading.Thread(target=others.clear)
    dropper.start()
    dropper.join()
    assert tok(["G" * 5000] * 4).input_ids[:, 1:-1].eq(7).all() and views[0].eq(5).all()
