"""`HyenaDNATokenizer`, and `CaduceusTokenizer`, which is the same in upper case."""

from __future__ import annotations

import string
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gputok.errors import UnsupportedTokenizerError
from gputok.loading.classes.base import TokenizerClass
from gputok.loading.classes.python import (
    config_of,
    python_source,
    require_published_ids,
    upper_case_steps,
    whole_tokens,
)
from gputok.loading.documents.building import bpe_model, new_document, numbered, sequence, template
from gputok.loading.documents.rewriting import with_substitution
from gputok.loading.files.config import Config
from gputok.loading.source import ROLES, Source

HYENA_SPECIALS = ("[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", "[RESERVED]", "[UNK]")


def hyenadna_tokenizer(name: str, config: Config) -> Source:
    return _nucleotide_tokenizer(name, "ACGTN", config, "HyenaDNATokenizer")


def caduceus_tokenizer(name: str, config: Config) -> Source:
    """HyenaDNA's tokenizer, after `str.upper`."""
    letters = config.options.get("characters", "ACGTN")
    if not (isinstance(letters, str | list) and all(letter in list(string.printable) for letter in letters)):
        raise UnsupportedTokenizerError(f"CaduceusTokenizer is not supported with characters={letters!r}")
    source = _nucleotide_tokenizer(name, "".join(letters), config, "CaduceusTokenizer")
    document = source.document | {"normalizer": sequence("normalizer", upper_case_steps(letters))}
    folded = {letter: letter.upper() for letter in string.ascii_lowercase if letter.upper() in letters}
    folded |= {letter: letter.upper() for letter in letters}
    return replace(source, document=with_substitution(document, folded))


def _nucleotide_tokenizer(name: str, letters: str, config: Config, class_name: str) -> Source:
    defaults = {role: f"[{role.removesuffix('_token').upper()}]" for role in ROLES} | {"eos_token": "[SEP]"}
    config = config.with_defaults(**defaults)
    published = numbered([*HYENA_SPECIALS, *letters])
    vocab, added = whole_tokens(published, config, class_name)
    document = new_document(
        bpe_model(vocab, "[UNK]"),
        added,
        post_processor=template(vocab, [], [config.required("sep_token")]),
        decoder={"type": "Fuse"},
    )
    return replace(
        python_source(name, document, config, len(published)),
        padding_side="left",
        model_input_names=("input_ids",),
    )


def _published(name: str, build: Callable[[str, Config], Source], lower_case_a: str) -> TokenizerClass:
    def from_object(object_name: str, tokenizer: Any) -> Source:
        source = build(object_name, config_of(tokenizer))
        require_published_ids(tokenizer, source, "ACGTNa ", [*"ACGTN", lower_case_a, "[UNK]", "[SEP]"])
        return source

    return TokenizerClass(
        (name,), lambda folder: build(folder.name, folder.config), from_object=from_object, is_model_code=True
    )


HYENADNA = _published("HyenaDNATokenizer", hyenadna_tokenizer, lower_case_a="[UNK]")
CADUCEUS = _published("CaduceusTokenizer", caduceus_tokenizer, lower_case_a="A")
