"""The warning, `strict` and `audit`."""

import warnings

import pytest
from support import files, specimens
from support.kit import NATIVE

import gputok


def test_soft_masked_bases_warn_once(route):
    tok = route.load(specimens.document({"type": "BPE", "merges": []}, [*"ACGT"]))
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        route.ids(tok, ["AC?"])
        assert not seen
        for _ in range(2):
            route.ids(tok, ["AC", "Acg"])
    [warning] = seen
    assert "'c' (U+0063) at row 1, position 1" in str(warning.message)
    assert 'case="upper"' in str(warning.message)
    assert warning.filename.endswith("kit.py")


def test_dropped_whitespace_is_no_loss(route):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for strict in (False, True):
            assert route.ids(route.load(files.byte_level_rna(), strict=strict), "A C\r\n") == [[17, 19]]


def test_strict_counts_characters_in_a_str_and_bytes_in_a_tensor(route):
    tok, texts = route.load("chess", strict=True), ["e4", "é€"]
    for call, position in (
        (lambda: route.ids(tok, texts), 1),
        (lambda: tok.encode_bytes(*route.as_tensors(texts)), 2),
    ):
        with pytest.raises(gputok.UnknownCharacterError) as caught:
            call()
        assert (caught.value.row, caught.value.position, caught.value.value) == (1, position, "€")


def test_strict_names_the_second_text_and_invalid_bytes(route):
    with pytest.raises(gputok.UnknownCharacterError, match=r"0xFF.* row 1 of text_pair, position 2"):
        route.ids(route.load("dna", strict=True), ["A", "C"], [b"G", b"TT\xff"])


def test_strict_accepts_a_spelled_out_unknown(joining_route):
    for name, text in (("dna", "A[UNK]"), ("esm2", "A<unk>")):
        tok = joining_route.load(name, strict=True)
        assert tok.unk_token_id in tok.encode_bytes(*joining_route.as_tensors([text])).input_ids


def test_strict_finds_an_unknown_word_of_known_letters(joining_route):
    split = {"type": "WhitespaceSplit"}
    tok = joining_route.load(
        specimens.document({"type": "WordLevel"}, ["AC"], pre_tokenizer=split), strict=True
    )
    texts = ["AC", "AC CA"]
    with pytest.raises(gputok.UnknownCharacterError, match="row 1, position 3"):
        joining_route.ids(tok, texts)
    with pytest.raises(gputok.UnknownCharacterError, match="row 1, position 3"):
        tok.encode_bytes(*joining_route.as_tensors(texts))


def test_letters_that_no_overlapping_piece_holds_are_dropped(joining_route):
    document = specimens.document(
        {"type": "WordLevel"}, ["ACG", "CGA"], pre_tokenizer={"type": "WhitespaceSplit"}
    )
    tok = joining_route.load(document, split_every=3, split_stride=1, strict=True)
    texts = ["AC\nGA", "ACG[MASK]CG"]
    assert tok.audit(texts).dropped == {"C": 1, "G": 1}
    assert tok.encode_bytes(*joining_route.as_tensors(texts[:1])).input_ids.tolist() == [[1, 5, 6, 2]]
    with pytest.raises(gputok.UnknownCharacterError, match="row 1, position 9 is dropped"):
        joining_route.ids(tok, texts)
    with pytest.raises(gputok.UnknownCharacterError, match="row 1, position 9 is dropped"):
        tok.encode_bytes(*joining_route.as_tensors(texts))


def test_a_vocabulary_that_expects_spaces_advises_split_every():
    document = specimens.document(
        {"type": "WordLevel"}, [*"MKTAVLG"], pre_tokenizer={"type": "WhitespaceSplit"}
    )
    with pytest.raises(gputok.UnknownCharacterError, match="with split_every=1 to keep it"):
        NATIVE.load(document, strict=True)("MKTA")


def test_audit():
    audit = NATIVE.load(files.byte_level_rna()).audit(["AC U", "éuU<|eos|>", b"\xc3\xa9x"])
    assert (audit.unknown, audit.dropped) == ({}, {"U": 2, "é": 2, "u": 1, "x": 1})
    assert audit.first == {"U": (0, 3), "é": (1, 0), "u": (1, 1), "x": (2, 2)}
    assert NATIVE.load("esm2").audit("MKJJJ <unk>").unknown == {"J": 3}
    assert gputok.Tokenizer.from_alphabet("ACGT", 3).audit("ACGTNA").unknown == {"N": 1}
