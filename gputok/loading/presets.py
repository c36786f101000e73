"""Tokenizers that need no file. Their ids end up in checkpoints, so they never change."""

from __future__ import annotations

from collections.abc import Callable

from gputok.loading.alphabets import load_alphabet
from gputok.loading.config import Config
from gputok.loading.documents import (
    bpe_model,
    isolate,
    new_document,
    numbered,
    roberta_template,
    sequence,
    special_tokens,
    word_piece_decoder,
    word_piece_model,
)
from gputok.loading.python_classes import caduceus_tokenizer, esm_tokenizer, evo_tokenizer, hyenadna_tokenizer
from gputok.loading.rewriting import with_substitution
from gputok.loading.source import Source

# How the vocabularies of ESM-2, ESM C and gLM2 all start.
ESM_START = ("<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO")
_AMBIGUOUS_BASES = dict.fromkeys("RYSWKMBDHV", "N")
_NO_CONFIG = Config(options={}, named={}, extra=[], added={})


def _either_case(name: str, letters: str, synonyms: dict[str, str]) -> Source:
    readings = {letter: letter for letter in letters} | synonyms
    readings |= {letter.lower(): reading for letter, reading in readings.items()}
    return Source(name, with_substitution(load_alphabet(letters).document, readings))


def _glm2() -> Source:
    tokens = [*ESM_START, *"atcg", "<+>", "<->", "<mask>", "<sep>"]
    special = special_tokens(token for token in tokens if len(token) > 1)
    return Source("glm2", new_document(bpe_model(numbered(tokens), "<unk>"), special))


def _chess() -> Source:
    special = ["[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]", "[ILLEGAL]", "~"]
    vocab = numbered([*special, *"> #+-/0123456789=BKNOPQRabcdefghknpqrwx_"])
    document = new_document(
        word_piece_model(vocab, "[UNK]"),
        special_tokens(special),
        normalizer=sequence("normalizer", [{"type": "NFD"}, {"type": "StripAccents"}]),
        pre_tokenizer=isolate({"String": ""}),
        post_processor=roberta_template(vocab, "[CLS]", "[SEP]", trim_offsets=False, add_prefix_space=False),
        decoder=word_piece_decoder(),
    )
    return Source("chess", document)


PRESETS: dict[str, Callable[[], Source]] = {
    "dna": lambda: _either_case("dna", "ACGTN", _AMBIGUOUS_BASES | {"U": "T"}),
    "rna": lambda: _either_case("rna", "ACGUN", _AMBIGUOUS_BASES | {"T": "U"}),
    "protein": lambda: _either_case("protein", "ACDEFGHIKLMNPQRSTVWYXBZJUO*-", {}),
    "glm2": _glm2,
    "chess": _chess,
    "esm2": lambda: esm_tokenizer("esm2", [*ESM_START, ".", "-", "<null_1>", "<mask>"], _NO_CONFIG),
    "evo2": lambda: evo_tokenizer("evo2", _NO_CONFIG),
    "hyenadna": lambda: hyenadna_tokenizer("hyenadna", _NO_CONFIG),
    "caduceus": lambda: caduceus_tokenizer("caduceus", _NO_CONFIG),
}
