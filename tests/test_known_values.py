"""Inputs that other tools got wrong."""

import subprocess
import sys

import pytest
from support import files, specimens
from support.kit import NATIVE, reference_ids

import gputok


def test_rna_loses_u_with_a_warning(route):
    with pytest.warns(UserWarning, match=r"'U'.*translate=\{\"U\": \"T\"\}"):
        assert route.ids(route.load(files.byte_level_rna()), "ACGU") == [[17, 19, 20]]


def test_rna_keeps_u_when_translated(route):
    assert route.ids(route.load(files.byte_level_rna(), translate={"U": "T"}), "ACGU") == [[17, 19, 20, 18]]


def test_strict_rna_names_the_place(route):
    with pytest.raises(gputok.UnknownCharacterError) as caught:
        route.ids(route.load(files.byte_level_rna(), strict=True), "ACGU")
    assert (caught.value.row, caught.value.position, caught.value.value) == (0, 3, "U")


@pytest.mark.filterwarnings("ignore:.*will not warn again")
def test_glm2(route):
    tok = route.load("glm2")
    assert route.ids(tok, ["KA<mask>ISQ", "mkv"]) == [[15, 5, 35, 12, 8, 16], [3, 3, 3]]
    assert tok.audit("mkv").unknown.total() == 3
    assert tok(["ac", "a"], padding_side="left", device=route.device).input_ids.tolist() == [
        [29, 31],
        [1, 29],
    ]


def test_esm2_fuses_unknowns(joining_route):
    assert joining_route.ids(joining_route.load("esm2"), "MKJJJA") == [[0, 20, 15, 3, 5, 2]]


def test_six_mers_restart_after_an_n(joining_route):
    tok = joining_route.load(specimens.nucleotide_transformer_like())
    batch = tok(
        "ACGTGTACNTGCACG", add_special_tokens=False, return_offsets_mapping=True, device=joining_route.device
    )
    assert tok.convert_ids_to_tokens(batch.input_ids[0]) == ["ACGTGT", "A", "C", "N", "TGCACG"]
    assert batch.offset_mapping[0].tolist() == [[0, 6], [6, 7], [7, 8], [8, 9], [9, 15]]


@pytest.mark.parametrize(
    ("k", "stride", "text", "tokens"),
    [
        (3, None, "ATGNCAGGTAC", "ATG [UNK] GGT A C"),
        (3, 1, "ATGCNAAA", "ATG TGC [UNK] [UNK] [UNK] AAA"),
        (4, 2, "ATGCAAT", "ATGC GCAA T"),
        (3, 1, "AT", "A T"),
    ],
)
def test_k_mers_keep_their_frame(joining_route, k, stride, text, tokens):
    tok = gputok.Tokenizer.from_alphabet("ACGT", k, stride, backend=joining_route.backend)
    [ids] = joining_route.ids(tok, text, add_special_tokens=False)
    assert tok.convert_ids_to_tokens(ids) == tokens.split()


def test_offsets_after_a_dropped_character_are_the_true_ones(route):
    tok = route.load(files.byte_level_rna())
    with pytest.warns(UserWarning, match="dropped"):
        offsets = tok(["UUAC", "éAC"], return_offsets_mapping=True, device=route.device).offset_mapping
    assert offsets.tolist() == [[[2, 3], [3, 4]], [[1, 2], [2, 3]]]
    offsets = tok.encode_bytes(*route.as_tensors(["éAC"]), return_offsets_mapping=True).offset_mapping
    assert offsets.tolist() == [[[2, 3], [3, 4]]]


@pytest.mark.parametrize(
    "broken", [b"\xff", b"\x80\x80", b"\xe2\x82", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
)
def test_each_invalid_byte_is_one_unknown(route, broken):
    tok, unknowns = route.load("glm2"), [3] * len(broken)
    texts = [b"A" + broken + "é".encode(), b"A" + broken, broken + b"A"]
    assert route.ids(tok, texts) == [[5, *unknowns, 3], [5, *unknowns], [*unknowns, 5]]


def test_single_character_frames_are_split_under_a_host_rule(route):
    document = specimens.document(
        {"type": "BPE", "merges": []},
        [*"ACGN "],
        normalizer={"type": "Replace", "pattern": {"String": "CG"}, "content": "N"},
        pre_tokenizer={
            "type": "Sequence",
            "pretokenizers": [{"type": "FixedLength", "length": 1}, {"type": "Whitespace"}],
        },
    )
    assert route.ids(route.load(document), ["A CG"]) == reference_ids(document, ["A CG"])


def test_two_million_bases():
    document, text = files.lowercase_dna(), "ACGT" * 500_000
    assert NATIVE.ids(NATIVE.load(document), text) == [[7, *[0, 3, 2, 1] * 500_000, 8, 5]]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_long_text_needs_little_memory_beyond_its_output():
    program = """
import re, gputok
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
tok, text = gputok.Tokenizer.from_pretrained("dna"), "ACGT" * 5_000_000
tok("A")
before = peak()
print((lambda batch: (peak() - before) / (2 * batch.input_ids.nbytes))(tok(text)))
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) < 1.1
