"""`EsmTokenizer`, of ESM-2 and Nucleotide Transformer, and `EsmcTokenizer`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gputok.errors import UnsupportedTokenizerError
from gputok.loading.classes.base import TokenizerClass
from gputok.loading.classes.fast import fast_source, with_declared_tokens
from gputok.loading.classes.overrides import PYTHON_METHODS, base_named, require_not_overridden
from gputok.loading.classes.python import config_of, python_source, vocabulary_with_declared
from gputok.loading.classes.trie import Slip, check_two_passes, find_slips, trie_pattern
from gputok.loading.documents.building import (
    Json,
    added_token,
    bpe_model,
    isolate,
    new_document,
    numbered,
    python_whitespace_steps,
    sequence,
    special_tokens,
    template,
    vocabulary,
    word_level_model,
)
from gputok.loading.files.config import Config
from gputok.loading.files.folder import Folder
from gputok.loading.files.reading import read_text
from gputok.loading.source import EsmFiles, Source

# How the vocabularies of ESM-2, ESM C and gLM2 all start.
ESM_START = ("<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO")


def esm_tokenizer(name: str, entries: Sequence[str], config: Config) -> Source:
    """Takes the longest entry at each position, and makes one unknown token of a run of other characters."""
    config = config.with_defaults(
        unk_token="<unk>", cls_token="<cls>", pad_token="<pad>", mask_token="<mask>", eos_token="<eos>"
    )
    listed = numbered(entries)
    unk, cls, eos = config.required("unk_token"), config.required("cls_token"), config.roles.get("eos_token")
    if unk not in listed:
        raise ValueError(f"the unknown token {unk!r} is not in the vocabulary of {name}")
    vocab, special = vocabulary_with_declared(listed, config, "EsmTokenizer", refused_flags=["single_word"])
    plain = [entry for entry in vocab if entry and entry not in special]
    for token in special + plain:
        if token.split() != [token]:
            raise UnsupportedTokenizerError(f"EsmTokenizer is not supported with whitespace in {token!r}")
    check_two_passes(special, plain, "EsmTokenizer")
    splits: list[Json] = [{"type": "WhitespaceSplit"}]
    if slips := find_slips(special + plain):
        # As with <HUMAN> beside H. Longest match would differ on near misses, so the trie becomes a pattern.
        splits.insert(0, isolate({"Regex": trie_pattern(special + plain)}))
        _check_slips(slips, special)
    document = new_document(
        word_level_model(vocab, unk),
        special_tokens(special) + ([] if slips else [added_token(entry) for entry in plain]),
        normalizer=sequence("normalizer", python_whitespace_steps()),
        pre_tokenizer=sequence("pre_tokenizer", splits),
        post_processor=template(vocab, [cls], [eos] if eos else [], pairs=eos is not None),
    )
    declared = {
        str(index): added_token(token, special=token in special)
        for token, index in vocab.items()
        if token in special or token not in listed
    }
    return replace(
        python_source(name, document, config, len(entries)), esm_files=EsmFiles(tuple(entries), declared)
    )


def _check_slips(slips: list[Slip], special: list[str]) -> None:
    """Special tokens are matched before the pattern, so none may be able to start inside a slip."""
    for head, tail, _ in slips:
        for token in special:
            # The wrong character can be anything, and so the first of a special token.
            follows = token[1:].startswith(tail) or tail.startswith(token[1:])
            if follows or token[0] in head[1:] + tail:
                raise UnsupportedTokenizerError(
                    f"EsmTokenizer is not supported with the token {head + tail!r}, whose near misses can "
                    f"overlap the special token {token!r}"
                )


def _from_folder(folder: Folder) -> Source:
    entries = [line.strip() for line in read_text(folder.file("vocab.txt")).splitlines()]
    return esm_tokenizer(folder.name, entries, folder.config)


def _from_object(name: str, tokenizer: Any) -> Source:
    base = base_named(tokenizer, ESM.names, "transformers")
    if base is None:
        raise UnsupportedTokenizerError("this EsmTokenizer is not the class of transformers")
    require_not_overridden(tokenizer, base, PYTHON_METHODS)
    return esm_tokenizer(name, tokenizer.all_tokens, config_of(tokenizer))


def esmc_tokenizer(folder: Folder) -> Source:
    """The class has a fixed vocabulary, and adds nothing around the second text of a pair."""
    config = folder.config.with_defaults(unk_token="<unk>", cls_token="<cls>", pad_token="<pad>")
    config = config.with_defaults(mask_token="<mask>", eos_token="<eos>", chain_break_token="|")
    cls, eos = config.required("cls_token"), config.required("eos_token")
    if "bos_token" not in config.roles:
        config = replace(config, named=config.named | {"bos_token": config.named["cls_token"]})
    if "extra_special_tokens" not in config.options:
        # The class passes its own default on, which hides the older name in special_tokens_map.json.
        config = replace(config, extra=[])
    vocab = numbered([*ESM_START, ".", "-", "|", "<mask>"])
    document = with_declared_tokens(new_document(bpe_model(vocab, config.required("unk_token"))), config)
    ends = template(vocabulary(document), [cls], [eos]) | {"pair": template(vocab, [], [])["pair"]}
    return fast_source(folder, document | {"post_processor": ends}, config)


ESM = TokenizerClass(("EsmTokenizer",), _from_folder, model_types=("esm",), from_object=_from_object)
ESMC = TokenizerClass(("EsmcTokenizer",), esmc_tokenizer, model_types=("esmc",))
