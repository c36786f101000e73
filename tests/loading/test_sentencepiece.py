import io
import random

import pytest
import sentencepiece
import transformers
from loading.kit import ids, needs_transformers_5, texts_for, write

import gputok
from gputok import Tokenizer, UnsupportedTokenizerError

LETTERS = "ALGVSREDTIPKFQNYMHWC"


def trained(lines, size, **special_ids):
    file = io.BytesIO()
    options = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1} | special_ids
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=file,
        vocab_size=size,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return file.getvalue()


@pytest.fixture(scope="module")
def pieces():
    rng = random.Random(0)
    return trained([" ".join("".join(rng.choices("ACGTac", k=9)) for _ in range(5)) for _ in range(99)], 60)


def folder_with(path, model, **config):
    (write(path, tokenizer_config=config) / "spiece.model").write_bytes(model)
    return path


def ascii_texts(vocab):
    return [text for text in texts_for([token.replace("▁", " ") for token in vocab], 200) if text.isascii()]


@needs_transformers_5
@pytest.mark.parametrize(
    "config",
    [
        {"tokenizer_class": "T5Tokenizer"},
        {"tokenizer_class": "T5Tokenizer", "extra_ids": 2},
        {"tokenizer_class": "AlbertTokenizer", "cls_token": "<pad>", "sep_token": "</s>"},
        {"tokenizer_class": "XLNetTokenizer", "cls_token": "<pad>", "sep_token": "</s>"},
    ],
    ids=lambda config: config["tokenizer_class"],
)
def test_folders_give_the_ids_of_the_class(config, pieces, tmp_path):
    reference = transformers.AutoTokenizer.from_pretrained(folder_with(tmp_path / "model", pieces, **config))
    reference.save_pretrained(tmp_path / "json")
    Tokenizer.from_hf(reference).save_pretrained(tmp_path / "ours")
    texts = ascii_texts(reference.get_vocab())
    expected = reference(texts, texts[::-1])["input_ids"]
    for name in ("model", "json", "ours"):
        tok = Tokenizer.from_pretrained(tmp_path / name)
        assert ids(tok, texts, texts[::-1]) == expected
        assert tok.get_vocab() == reference.get_vocab()
        assert tok.batch_decode(expected) == reference.batch_decode(expected)


def test_a_lone_model_file_is_read_as_t5_if_it_starts_as_t5_s(pieces, tmp_path):
    (tmp_path / "spiece.model").write_bytes(pieces)
    processor = sentencepiece.SentencePieceProcessor(model_proto=pieces)
    for kind in (Tokenizer, gputok.AutoTokenizer):
        assert kind.from_pretrained(tmp_path).encode("ACGTTGCA\tacca") == [
            *processor.encode("ACGTTGCA acca"),
            1,
        ]
    (tmp_path / "spiece.model").write_bytes(trained(["A C"], 6, unk_id=1, eos_id=2))
    with pytest.raises(UnsupportedTokenizerError, match="names no tokenizer class"):
        Tokenizer.from_pretrained(tmp_path)


def test_a_model_file_of_merges_is_not_read_as_unigram(tmp_path):
    (tmp_path / "spiece.model").write_bytes(trained(["ACGT AACC"] * 9, 12, model_type="bpe"))
    for options in ({}, {"tokenizer_class": "T5Tokenizer"}):
        with pytest.raises(UnsupportedTokenizerError, match="trained as BPE"):
            Tokenizer.from_pretrained(tmp_path, **options)


def test_a_vocabulary_of_letters_takes_raw_proteins(tmp_path):
    model = trained([" ".join(LETTERS)] * 9, 23, model_type="word")
    folder = folder_with(tmp_path, model, tokenizer_class="T5Tokenizer")
    expected = [*sentencepiece.SentencePieceProcessor(model_proto=model).encode("M K V"), 1]
    assert 2 not in expected
    assert Tokenizer.from_pretrained(folder).encode("M K V") == expected
    assert Tokenizer.from_pretrained(folder, split_every=1).encode("MKV") == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: model[: len(model) // 2], "not a whole SentencePiece model"),
        (lambda model: b"", "not a whole SentencePiece model"),
        (lambda model: b"<html>", "not a whole SentencePiece model"),
        (lambda model: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_model_file_is_named(damage, message, pieces, tmp_path):
    with pytest.raises(ValueError, match=message):
        Tokenizer.from_pretrained(folder_with(tmp_path, damage(pieces), tokenizer_class="T5Tokenizer"))
