"""`HyenaDNATokenizer`, and `CaduceusTokenizer`, which is the same in upper case."""

from __future__ import annotations

import string
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gputok.errors import UnsupportedTokenizerError
from gputok.loading.classes.base import TokenizerClass
from gputok.loading.classes.python import (
    config_of,
    python_source,
    require_published_ids,
    vocabulary_with_declared,
)
from gputok.loading.classes.trie import check_trie
from gputok.loading.documents.building import (
    Json,
    added_token,
    bpe_model,
    new_document,
    numbered,
    replace_regex,
    sequence,
    special_tokens,
    template,
)
from gputok.loading.documents.rewriting import with_substitution
from gputok.loading.files.config import Config
from gputok.loading.source import ROLES, Source

HYENA_SPECIALS = ("[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", "[RESERVED]", "[UNK]")
# Every character whose upper case is several characters lies in one of these ranges.
_EXPANDING_RANGES = (range(0xDF, 0x588), range(0x1E96, 0x1FFD), range(0xFB00, 0xFB18))


def hyenadna_tokenizer(name: str, config: Config) -> Source:
    return _nucleotide_tokenizer(name, "ACGTN", config, "HyenaDNATokenizer")


def caduceus_tokenizer(name: str, config: Config) -> Source:
    """HyenaDNA's tokenizer, after `str.upper`."""
    letters = config.options.get("characters", "ACGTN")
    if not (isinstance(letters, str | list) and all(letter in list(string.printable) for letter in letters)):
        raise UnsupportedTokenizerError(f"CaduceusTokenizer is not supported with characters={letters!r}")
    source = _nucleotide_tokenizer(name, "".join(letters), config, "CaduceusTokenizer")
    document = source.document | {"normalizer": sequence("normalizer", _upper_case_steps(letters))}
    folded = {letter: letter.upper() for letter in string.ascii_lowercase if letter.upper() in letters}
    folded |= {letter: letter.upper() for letter in letters}
    return replace(source, document=with_substitution(document, folded))


def _upper_case_steps(letters: Sequence[str]) -> list[Json]:
    """What `str.upper` does beyond ASCII, as far as the ids show it: "ß" is two unknown characters."""
    by_result = defaultdict(list)
    for character in (chr(code) for codes in _EXPANDING_RANGES for code in codes):
        result = "".join(part if part in letters else "\ufffd" for part in character.upper())
        if result != "\ufffd":
            by_result[result].append(character)
    return [replace_regex(f"[{''.join(characters)}]", result) for result, characters in by_result.items()]


def _nucleotide_tokenizer(name: str, letters: str, config: Config, class_name: str) -> Source:
    defaults = {role: f"[{role.removesuffix('_token').upper()}]" for role in ROLES} | {"eos_token": "[SEP]"}
    config = config.with_defaults(**defaults)
    published = numbered([*HYENA_SPECIALS, *letters])
    # The class strips Python's whitespace, which is not that of `tokenizers`.
    flags = ["single_word", "lstrip", "rstrip"]
    vocab, special = vocabulary_with_declared(published, config, class_name, refused_flags=flags)
    plain = [token["content"] for token in config.added.values() if token["content"] not in special]
    check_trie(special + plain, class_name)
    document = new_document(
        bpe_model(vocab, "[UNK]"),
        special_tokens(special) + [added_token(token, normalized=False) for token in plain],
        post_processor=template(vocab, [], [config.required("sep_token")]),
        decoder={"type": "Fuse"},
    )
    return replace(
        python_source(name, document, config), padding_side="left", model_input_names=("input_ids",)
    )


def _published(name: str, build: Callable[[str, Config], Source], lower_case_a: str) -> TokenizerClass:
    def from_object(object_name: str, tokenizer: Any) -> Source:
        if type(tokenizer).__name__ != name:
            raise UnsupportedTokenizerError(f"gputok knows {name}, and not a class derived from it")
        source = build(object_name, config_of(tokenizer))
        require_published_ids(tokenizer, source, "ACGTNa ", [*"ACGTN", lower_case_a, "[UNK]", "[SEP]"])
        return source

    return TokenizerClass(
        (name,), lambda folder: build(folder.name, folder.config), from_object=from_object, is_model_code=True
    )


HYENADNA = _published("HyenaDNATokenizer", hyenadna_tokenizer, lower_case_a="[UNK]")
CADUCEUS = _published("CaduceusTokenizer", caduceus_tokenizer, lower_case_a="A")
