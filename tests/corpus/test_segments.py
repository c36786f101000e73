"""A long record, taken in segments, gets the ids that the reference gives to the whole."""

import numpy as np
import pytest
from corpus.kinds import CASES, genome, word_pieces
from corpus.kit import letters_tokenizer

import gputok
from gputok.corpus.rows import encoder
from gputok.io.sequences import RecordBlock
from gputok.io.shards.options import ShardOptions

SEGMENT = 6_000


def encode_long(tok, text, monkeypatch, segment=SEGMENT):
    monkeypatch.setattr(encoder, "BATCH_BYTES", segment)
    data = np.frombuffer(bytearray(text.encode()), np.uint8)
    worker = encoder.RecordEncoder(tok, ShardOptions())
    segments = list(
        worker.encode_block(RecordBlock(data, np.array([0]), np.array([len(data)]), ["a"].copy), "file")
    )
    return np.concatenate([rows.ids for rows in segments]).tolist(), len(segments) - 2, worker.counts


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_segments_give_the_ids_of_the_whole(tmp_path, monkeypatch, build):
    reference = build(tmp_path / "tokenizer.json")
    tok = gputok.Tokenizer.from_hf(reference)
    for seed, extras in enumerate([[" "], ["<+>", " ", "é", " <x>  "]]):
        text = genome(seed, extras)
        # WordPiece makes one unknown token of a long word.
        text = text.replace("GT", "G T") if build is word_pieces else text
        ids, segments, counts = encode_long(tok, text, monkeypatch)
        assert ids == reference.encode(text).ids
        assert segments > 1
        whole = tok.audit([text])
        assert (counts.unknown, counts.dropped) == (whole.unknown, whole.dropped)


def test_overlapping_kmers(monkeypatch):
    tok = gputok.Tokenizer.from_alphabet("ACGT", k=4, stride=3)
    text = genome(0)
    ids, segments, _ = encode_long(tok, text, monkeypatch)
    assert ids == tok(text)["input_ids"].flatten().tolist()
    assert segments > 1


@pytest.mark.parametrize("segment", range(1, 12))
def test_no_cut_falls_in_an_added_token_or_a_character(tmp_path, monkeypatch, segment):
    reference = letters_tokenizer(tmp_path / "t.json")
    text = "ACGTACGTACGTAC<+>GTACGTACGTAACC[SEP]ACéGT😀ACGTACGTACGTA" * 2
    ids, _, counts = encode_long(gputok.Tokenizer.from_hf(reference), text, monkeypatch, segment)
    assert ids == reference.encode(text).ids
    assert counts.unknown == {"é": 2, "😀": 2}
    assert counts.first["é"]["position"] == text.index("é") + 1
