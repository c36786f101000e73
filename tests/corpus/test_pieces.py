"""A long record, taken in pieces, gets the ids that the reference gives to the whole."""

import random

import numpy as np
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

import gputok
from corpus.kit import letters_tokenizer
from gputok.corpus import encoder
from gputok.corpus.options import Options
from gputok.files import Block

LENGTH, PIECE = 60_000, 6_000


def genome(seed, extras=()):
    """Random DNA with runs, repeats and whatever else is given."""
    rng = random.Random(seed)
    text = ""
    while len(text) < LENGTH:
        text += "".join(rng.choices("ACGT", k=rng.randrange(400)))
        text += rng.choice(["A", "N", "CA", "ACG"]) * rng.choice([0, 1, 5, 11, 700]) + rng.choice(
            ["", *extras]
        )
    return text


def trained_bpe(path):
    reference = Tokenizer(models.BPE(unk_token="[UNK]"))
    reference.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.BpeTrainer(vocab_size=200, special_tokens=["[UNK]", "<+>"], max_token_length=12)
    trainer.show_progress = False
    reference.train_from_iterator(genome(99).split("N"), trainer)
    return reference


def bpe_with_gaps(path):
    reference = trained_bpe(path)
    reference.normalizer = normalizers.Replace(Regex("N{10,}"), "-")
    return reference


def kmers(path):
    gputok.Tokenizer.from_alphabet("ACGT", k=3).save_pretrained(path.parent)
    return Tokenizer.from_file(str(path))


def framed_bpe(path):
    reference = trained_bpe(path)
    reference.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]{5}|[\s\S]"), "isolated")
    return reference


def word_pieces(path):
    tokens = ["[UNK]", *"ACGT", "AC", *(f"##{rest}" for rest in [*"ACGT", "CA"])]
    reference = Tokenizer(models.WordPiece({token: n for n, token in enumerate(tokens)}, unk_token="[UNK]"))
    reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return reference


def letters_with_context(path):
    reference = letters_tokenizer(path)
    strips = AddedToken("<x>", lstrip=True, rstrip=True, normalized=False)
    reference.add_tokens([strips, AddedToken("AAAAAA", normalized=False)])
    return reference


CASES = [letters_tokenizer, letters_with_context, trained_bpe, bpe_with_gaps, kmers, framed_bpe, word_pieces]


def encode_long(tok, text, monkeypatch, piece=PIECE):
    monkeypatch.setattr(encoder, "BATCH_BYTES", piece)
    data = np.frombuffer(bytearray(text.encode()), np.uint8)
    worker = encoder.Encoder(tok, Options())
    pieces = list(worker.encode_block(Block(data, np.array([0]), np.array([len(data)]), ["a"].copy), "file"))
    return np.concatenate([rows.ids for rows in pieces]).tolist(), len(pieces) - 2, worker.counts


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_pieces_give_the_ids_of_the_whole(tmp_path, monkeypatch, build):
    reference = build(tmp_path / "tokenizer.json")
    tok = gputok.Tokenizer.from_hf(reference)
    for seed, extras in enumerate([[" "], ["<+>", " ", "é", " <x>  "]]):
        text = genome(seed, extras)
        # WordPiece makes one unknown token of a long word.
        text = text.replace("GT", "G T") if build is word_pieces else text
        ids, pieces, counts = encode_long(tok, text, monkeypatch)
        assert ids == reference.encode(text).ids
        assert pieces > 1
        whole = tok.audit([text])
        assert (counts.unknown, counts.dropped) == (whole.unknown, whole.dropped)


def test_overlapping_kmers(monkeypatch):
    tok = gputok.Tokenizer.from_alphabet("ACGT", k=4, stride=3)
    text = genome(0)
    ids, pieces, _ = encode_long(tok, text, monkeypatch)
    assert ids == tok(text)["input_ids"].flatten().tolist()
    assert pieces > 1


@pytest.mark.parametrize("piece", range(1, 12))
def test_no_cut_falls_in_an_added_token_or_a_character(tmp_path, monkeypatch, piece):
    reference = letters_tokenizer(tmp_path / "t.json")
    text = "ACGTACGTACGTAC<+>GTACGTACGTAACC[SEP]ACéGT😀ACGTACGTACGTA" * 2
    ids, _, counts = encode_long(gputok.Tokenizer.from_hf(reference), text, monkeypatch, piece)
    assert ids == reference.encode(text).ids
    assert counts.unknown == {"é": 2, "😀": 2}
    assert counts.first["é"]["position"] == text.index("é") + 1
