"""Tokenizers that need no file. Their ids end up in checkpoints, so they never change."""

from __future__ import annotations

from collections.abc import Callable

from gputok.loading.alphabets import load_alphabet
from gputok.loading.classes.esm import ESM_START, esm_tokenizer
from gputok.loading.classes.evo import evo_tokenizer
from gputok.loading.classes.glm2 import glm2_tokenizer
from gputok.loading.classes.hyenadna import caduceus_tokenizer, hyenadna_tokenizer
from gputok.loading.documents.building import (
    isolate,
    new_document,
    numbered,
    roberta_template,
    sequence,
    special_tokens,
    word_piece_decoder,
    word_piece_model,
)
from gputok.loading.documents.rewriting import with_substitution
from gputok.loading.files.config import NO_CONFIG
from gputok.loading.source import Source

_AMBIGUOUS_BASES = dict.fromkeys("RYSWKMBDHV", "N")


def _either_case(name: str, letters: str, synonyms: dict[str, str]) -> Source:
    readings = {letter: letter for letter in letters} | synonyms
    readings |= {letter.lower(): reading for letter, reading in readings.items()}
    return Source(name, with_substitution(load_alphabet(letters).document, readings))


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
    "glm2": glm2_tokenizer,
    "chess": _chess,
    "esm2": lambda: esm_tokenizer("esm2", [*ESM_START, ".", "-", "<null_1>", "<mask>"], NO_CONFIG),
    "evo2": lambda: evo_tokenizer("evo2", NO_CONFIG),
    "hyenadna": lambda: hyenadna_tokenizer("hyenadna", NO_CONFIG),
    "caduceus": lambda: caduceus_tokenizer("caduceus", NO_CONFIG),
}
