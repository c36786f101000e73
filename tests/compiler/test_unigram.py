"""Unigram, Metaspace and the normalizers of SentencePiece, against `tokenizers`."""

import base64
import random
import struct

import numpy as np
import pytest
from support import specimens
from support.kit import NATIVE, reference_ids, reference_of
from support.specimens import METASPACE, unigram_document
from tokenizers import Tokenizer, models

import gputok
from gputok.tokenizer import compiled_of

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
SINGLES = {"▁": -0.7, "C": -2.0, "U": -3.0, "(": -3.5, "1": -4.0}


def random_texts(pieces, count=60):
    rng = random.Random(0)
    return ["".join(rng.choices(pieces, k=rng.randrange(20))) for _ in range(count)]


def assert_same(route, document, texts):
    tok, core = route.load(document), reference_of(document)
    got = tok(texts, padding=False, return_offsets_mapping=True, device=route.device)
    rows = core.encode_batch(texts)
    for text, ids, offsets, row in zip(texts, got.input_ids, got.offset_mapping, rows, strict=True):
        assert (ids.tolist(), list(map(tuple, offsets.tolist()))) == (row.ids, row.offsets), text
    expected = [row.ids for row in rows]
    # Without offsets, the native back end takes other ways.
    assert NATIVE.ids(NATIVE.load(document), texts) == expected
    assert tok.batch_decode(expected, skip_special_tokens=True) == core.decode_batch(expected)
    return tok


def test_single_letters_need_no_search(joining_route):
    texts = random_texts([*"MKVJm    \n▁é", "[MASK]", "M K V "])
    tok = assert_same(joining_route, specimens.prot_t5_like(), texts)
    assert (
        compiled_of(tok).encoder.backends.name_on(joining_route.as_tensors([""])[0].device)
        == joining_route.backend
    )


def test_raw_proteins_are_a_vocabulary_of_characters(route):
    document, texts = specimens.prot_t5_like(), ["MKVJJm", "M K\nV▁é", ""]
    tok = route.load(document, split_every=1)
    assert "characters" in repr(tok)
    assert route.ids(tok, texts) == reference_ids(document, [" ".join(text) for text in texts])


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace_after_a_normalizer_that_deletes(joining_route, scheme):
    """Deleting can also spell out the unknown token, which then fuses with unknown letters."""
    run = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    steps = [METASPACE | {"prepend_scheme": scheme}, {"type": "Digits", "individual_digits": True}]
    document = unigram_document(
        SINGLES,
        normalizer={"type": "Sequence", "normalizers": [{"type": "Nmt"}, {"type": "NFKC"}, run]},
        pre_tokenizer={"type": "Sequence", "pretokenizers": steps},
        decoder=steps[0],
    )
    assert_same(joining_route, document, random_texts([*"CCU(1xx  \t", "\x01", "[U\x01NK]", "[UNK]"]))


def test_the_unknown_token_spelled_out_in_a_word_fuses(joining_route):
    document = unigram_document(SINGLES) | {"added_tokens": []}
    assert_same(joining_route, document, random_texts(["C", "x", "[UNK]", "[UN", "[PAD]"]))


def overlapping_scores():
    rng = random.Random(1)
    tokens = {"".join(rng.choices("AC", k=rng.randint(1, 5))) for _ in range(30)}
    return {token: float(np.float32(rng.uniform(-14, -2))) for token in sorted(tokens)}


def test_a_search_runs_in_the_native_back_end(joining_route):
    texts = [*random_texts(["A", "C", "AAAAAAA", "CCCCC", "G", " "], 300), "A" * 10_000]
    tok = assert_same(joining_route, unigram_document(overlapping_scores(), pre_tokenizer=METASPACE), texts)
    assert compiled_of(tok).describe_backend().startswith("native")


def test_ties_follow_the_last_bit_of_the_scores_as_the_reference_has_them():
    texts = ["A" * count for count in range(40)]
    differences = 0
    rng = random.Random(0)
    for _ in range(40):
        scores = {"A" * size: float(np.float32(-size * rng.uniform(0.5, 9))) for size in (1, 2, 3)}
        document = unigram_document(scores) | {"post_processor": None}
        from_text = reference_ids(document, texts)
        from_numbers = Tokenizer(models.Unigram(list(map(tuple, document["model"]["vocab"])), 0))
        assert NATIVE.ids(NATIVE.load(document), texts) == from_text
        document["model"]["gputok.exact_scores"] = True
        exact = NATIVE.ids(NATIVE.load(document), texts)
        assert exact == [row.ids for row in from_numbers.encode_batch(texts)]
        differences += exact != from_text
    assert differences


def charsmap(replacements):
    """A double array in which the children of the root lie at 256 + their byte, and their values at 512."""
    units, values = [0] * 1024, b""
    units[0] = 256 << 10
    for character, replacement in replacements.items():
        byte = ord(character)
        units[256 + byte] = 768 << 10 | 1 << 8 | byte
        units[512 + byte] = 1 << 31 | len(values)
        values += replacement.encode() + b"\0"
    encoded = base64.b64encode(struct.pack("<1025I", 4096, *units) + values).decode()
    return {"type": "Precompiled", "precompiled_charsmap": encoded}


def test_precompiled(joining_route):
    normalizer = charsmap({"\x01": "", "\r": " ", "\n": " ", "c": "C", "u": "UU"})
    document = unigram_document(SINGLES, normalizer=normalizer, pre_tokenizer=METASPACE)
    assert_same(joining_route, document, random_texts([*"CCcu(x \x00\x01\r\n", "\r\n"], 100))


@pytest.mark.parametrize("normalizer", [{"type": "NFC"}, {"type": "NFKC"}, {"type": "NFKD"}, charsmap({})])
def test_other_text_than_ascii_is_an_error(route, normalizer):
    tok = route.load(specimens.document({"type": "BPE", "merges": []}, [*"AC"], normalizer=normalizer))
    assert route.ids(tok, ["AC"]) == [[1, 5, 6, 2]]
    with pytest.raises(ValueError, match=f"{normalizer['type']} only on ASCII.*U.00B2"):
        tok.encode_bytes(*route.as_tensors(["AC", "A²"]))


def test_nfd_sorts_marks():
    marks = "\u0301\u0323\u0334\u0f73\u1df9"
    document = specimens.document({"type": "BPE", "merges": []}, [*"es", *marks], normalizer={"type": "NFD"})
    assert_same(NATIVE, document, random_texts([*"esé\u1e69한", *marks]))


def test_a_damaged_charsmap_is_named():
    normalizer = {"type": "Precompiled", "precompiled_charsmap": "AAAA"}
    with pytest.raises(ValueError, match="precompiled_charsmap"):
        NATIVE.load(unigram_document(SINGLES, normalizer=normalizer))


def test_offsets_that_cannot_be_trimmed_are_refused():
    trimming = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tok = NATIVE.load(unigram_document(SINGLES, post_processor=trimming))
    assert tok("CU", return_offsets_mapping=True).offset_mapping.tolist() == [[[0, 1], [1, 2]]]
    with pytest.raises(ValueError, match="trim_offsets"):
        tok("C x", return_offsets_mapping=True)


@pytest.mark.parametrize(
    "model",
    [{"type": "BPE", "merges": []}, {"type": "BPE", "merges": [["A", "C"]]}, {"type": "gputok.Greedy"}],
)
def test_a_missing_unknown_token_fails_only_the_texts_that_need_it(joining_route, model):
    tok = joining_route.load(specimens.document(model | {"unk_token": "?"}, ["A", "C", "AC"]))
    assert joining_route.ids(tok, ["CA"]) == [[1, 6, 5, 2]]
    for piece in "G ":
        texts = ["CA", f"CA{piece}"]
        with pytest.raises(gputok.UnknownCharacterError, match=f"'{piece}' at row 1, position 2"):
            tok(texts, device=joining_route.device)
        with pytest.raises(gputok.UnknownCharacterError, match="no unknown token"):
            tok.encode_bytes(
                *joining_route.as_tensors(texts), padding="max_length", truncation=True, max_length=8
            )


def test_frames_that_must_be_whole(joining_route):
    frames = {"type": "gputok.Frames", "size": 3, "stride": 3, "tail": "error"}
    tok = joining_route.load(specimens.document({"type": "WordLevel"}, ["ACG"], pre_tokenizer=frames))
    assert joining_route.ids(tok, ["ACG[MASK]TTT", ""]) == [[1, 5, 4, 0, 2], [1, 2]]
    with pytest.raises(ValueError, match="row 1 has a sequence of 4 characters"):
        tok(["ACG", "ACGA[MASK]CG"], device=joining_route.device)
    with pytest.raises(ValueError, match="multiple of 3"):
        tok.encode_bytes(*joining_route.as_tensors(["AC"]))
