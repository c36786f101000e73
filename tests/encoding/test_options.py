"""Where gputok departs from `transformers`, and the options that `tokenizers` cannot judge."""

import warnings

import numpy as np
import pytest
import torch
from support.kit import DEVICE, NATIVE

import gputok
from gputok.data import Loader

TEXTS = ["ACGT", "", "G\nN"]
ROWS = [[2, 5, 6, 7, 8, 3], [2, 3], [2, 7, 9, 3]]
PADDED = [row + [0] * (6 - len(row)) for row in ROWS]


@pytest.fixture(scope="module")
def dna(route):
    return route.load("dna")


def test_defaults(dna, route):
    batch = dna(TEXTS, device=route.device)
    assert list(batch) == ["input_ids", "attention_mask"]
    assert batch.input_ids.tolist() == PADDED
    assert batch.attention_mask.sum(1).tolist() == [6, 2, 4]
    assert all(value.dtype == torch.int64 and value.is_contiguous() for value in batch.values())
    assert batch.input_ids.device.type == route.device
    assert batch.to("meta").attention_mask.is_meta


def test_packed(dna, route):
    batch = dna(TEXTS, packed=True, device=route.device)
    assert "attention_mask" not in batch
    assert batch.input_ids.tolist() == [[id for row in ROWS for id in row]]
    assert batch.position_ids.tolist() == [[at for row in ROWS for at in range(len(row))]]
    assert batch.cu_seq_lens_q.tolist() == batch.cu_seq_lens_k.tolist() == [0, 6, 8, 12]
    assert batch.cu_seq_lens_q.dtype == torch.int32
    assert batch.max_length_q == batch.max_length_k == 6


def test_packed_rows_may_be_empty(dna, route):
    batch = dna(["", "AC", "", "", "G", ""], packed=True, add_special_tokens=False, device=route.device)
    assert batch.input_ids.tolist() == [[5, 6, 7]]
    assert batch.position_ids.tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("name", ["uint8", "int8", "int16", "uint16", "int32", "uint32"])
def test_narrow_types(dna, route, name):
    texts = [*TEXTS, "ACGTN" * 41]
    wide, narrow = (dna(texts, dtype=dtype, device=route.device) for dtype in (None, getattr(torch, name)))
    for key, value in narrow.items():
        assert value.dtype == getattr(torch, name)
        assert value.tolist() == wide[key].tolist()


def test_arrays_and_lengths(dna, route):
    batch = dna.encode_bytes(
        *route.as_tensors(TEXTS), return_tensors="np", return_length=True, dtype=np.int32
    )
    assert (type(batch.input_ids), batch.input_ids.dtype) == (np.ndarray, np.int32)
    assert batch.length.tolist() == [6, 6, 6]
    assert dna(TEXTS, padding=False, return_length=True, device=route.device).length.tolist() == [6, 2, 4]


def test_windows_name_their_text(dna, route):
    batch = dna(TEXTS, max_length=4, return_overflowing_tokens=True, device=route.device)
    assert batch.overflow_to_sample_mapping.tolist() == [0, 0, 1, 2]
    uncut = dna("AC", max_length=4, stride=2, return_overflowing_tokens=True, device=route.device)
    assert uncut.input_ids.tolist() == [[2, 5, 6, 3]]


@pytest.mark.parametrize("options", [{}, {"packed": True}, {"padding": "max_length", "max_length": 5}])
def test_an_empty_batch(dna, route, options):
    for batch in (
        dna([], device=route.device, **options),
        dna.encode_bytes(*route.as_tensors([]), **options),
    ):
        assert batch.input_ids.shape == ((1, 0) if "packed" in options else (0, options.get("max_length", 0)))


def test_spans_may_overlap_and_come_in_any_order(dna, route):
    genome = torch.frombuffer(bytearray(b"ACGTG\nN"), dtype=torch.uint8).to(route.device)
    assert dna.encode_bytes(genome, [3, 4, 0, 2], [4, 0, 7, 1]).input_ids.tolist() == [
        *(PADDED[2], PADDED[0], PADDED[1]),
        [2, 6, 7, 3, 0, 0],
    ]


def test_strided_tensors(dna, route):
    data, lengths = route.as_tensors(TEXTS)
    assert dna.encode_bytes(data.T.contiguous().T[::2], lengths.int()[::2]).input_ids.tolist() == PADDED[::2]


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_numbers_on_a_gpu_are_clamped(backend):
    tok = gputok.Tokenizer.from_pretrained("dna", backend=backend)
    genome = torch.frombuffer(bytearray(b"ACGT"), dtype=torch.uint8).cuda()
    lengths, starts = torch.tensor([[2**62, -5, 9, 1], [2, 0, 2**62, -3]], device="cuda")
    rows = tok.encode_bytes(genome, lengths, starts, padding=False, add_special_tokens=False).input_ids
    assert [row.tolist() for row in rows] == [[7, 8], [], [], [5]]


@pytest.mark.parametrize(
    "kind", [tuple, iter, np.array, lambda texts: [bytearray(t.encode()) for t in texts]]
)
def test_any_sequence_of_texts(kind):
    assert NATIVE.load("dna")(kind(TEXTS)).input_ids.tolist() == PADDED


def test_an_empty_second_text_counts_only_in_a_batch():
    tok = NATIVE.load("dna")
    assert NATIVE.ids(tok, "A", "") == [[2, 5, 3]]
    assert NATIVE.ids(tok, ["A"], [""]) == NATIVE.ids(tok, [("A", "")]) == [[2, 5, 3, 3]]


def test_max_length_alone_truncates_unless_padding_is_named():
    tok = NATIVE.load("dna", model_max_length=3)
    assert tok("ACGT", max_length=4).input_ids.tolist() == [[2, 5, 6, 3]]
    assert tok("ACGT", max_length=4, padding=True).input_ids.tolist() == ROWS[:1]
    assert tok("ACGT", truncation=True).input_ids.tolist() == [[2, 5, 3]]


def test_the_default_device_does_not_matter(dna, route):
    data = route.as_tensors(TEXTS)[0]
    with torch.device("meta"):
        batches = [dna(TEXTS, device=route.device), dna.encode_bytes(data, [4, 0, 3])]
        batches += Loader(TEXTS, dna, batch_size=3, device=route.device)
    assert [batch.input_ids.tolist() for batch in batches] == [PADDED] * 3


def test_a_device_without_triton_gets_a_copy():
    batch = gputok.Tokenizer.from_pretrained("dna")(TEXTS, device="meta", return_length=True)
    assert {(value.device.type, value.dtype) for value in batch.values()} == {("meta", torch.int64)}
    assert batch.input_ids.shape == (3, 6)


def test_packed_padding_is_one_last_sequence(route):
    tok, options = route.load("dna"), {"packed": True, "pad_to_multiple_of": 8, "device": route.device}
    extras = {"return_length": True, "return_offsets_mapping": True, "return_special_tokens_mask": True}
    batch = tok(["ACG", "éT"], **options, **extras)
    assert batch.input_ids.tolist() == [[2, 5, 6, 7, 3, 2, 1, 8, 3, *[0] * 7]]
    assert batch.position_ids.tolist() == [[*range(5), *range(4), *range(7)]]
    assert batch.special_tokens_mask.tolist() == [[1, 0, 0, 0, 1, 1, 0, 0, *[1] * 8]]
    assert batch.offset_mapping[0, 6:].tolist() == [[0, 1], [1, 2], *[[0, 0]] * 8]
    assert (batch.cu_seq_lens_q.tolist(), batch.max_length_q, batch.length.tolist()) == (
        [0, 5, 9, 16],
        7,
        [5, 4],
    )
    assert tok(["AC", "GT"], **options).cu_seq_lens_q.tolist() == [0, 4, 8]
    assert tok([], **options).input_ids.shape == (1, 0)


@pytest.mark.parametrize("options", [{}, {"padding": False}, {"packed": True}, {"pad_to_multiple_of": 1024}])
def test_a_row_beyond_the_model_warns_once(options):
    tok = gputok.Tokenizer.from_pretrained("dna", model_max_length=512)
    with warnings.catch_warnings(action="error"):
        tok(["A" * 510] * 2, **options)
        tok("A" * 600, verbose=False, **options)
        tok("A" * 600, truncation=True, max_length=1024, **options)
        with pytest.warns(UserWarning, match="602 tokens.*model_max_length of 512") as caught:
            tok(["AC", "A" * 600], **options)
        tok("A" * 700, **options)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pad_to_multiple_of": 8, "dtype": torch.uint8},
        {"padding": "max_length", "max_length": 80, "return_attention_mask": False},
        {"truncation": True, "max_length": 20, "add_special_tokens": False, "return_tensors": "np"},
    ],
)
def test_short_calls_equal_the_general_path(options, side):
    tok, options = NATIVE.load("dna"), options | {"padding_side": side}
    for texts in (["ACGT"], [""], ["acgtn" * 14, b"G", ""], ["A" * 20, "C" * 21], ["A C", "G"]):
        short = tok(texts, **options)
        general = tok.encode_bytes(*gputok.to_bytes(texts), **options)
        assert list(short) == list(general)
        for name, value in short.items():
            assert (type(value), value.dtype) == (type(general[name]), general[name].dtype)
            assert value.tolist() == general[name].tolist()
