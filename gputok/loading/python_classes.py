"""The tokenizer classes that are written in Python, as documents that give the same ids."""

from __future__ import annotations

import string
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.errors import UnsupportedTokenizerError
from gputok.loading.config import Config
from gputok.loading.documents import (
    Json,
    added_token,
    bpe_model,
    byte_level,
    new_document,
    numbered,
    replace_regex,
    replace_text,
    sequence,
    special_tokens,
    template,
    word_level_model,
)
from gputok.loading.longest_match import check_trie, check_two_passes
from gputok.loading.rewriting import with_substitution
from gputok.loading.source import ROLES, EsmFiles, Source

HYENA_SPECIALS = ("[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", "[RESERVED]", "[UNK]")
EVO_VOCAB_SIZE = 512
# `str.split` takes these four for whitespace, and `tokenizers` does not.
_SEPARATORS = "\x1c\x1d\x1e\x1f"
# Every character whose upper case is several characters lies in one of these ranges.
_EXPANDING_RANGES = (range(0xDF, 0x588), range(0x1E96, 0x1FFD), range(0xFB00, 0xFB18))


def esm_tokenizer(name: str, entries: Sequence[str], config: Config) -> Source:
    """Takes the longest entry at each position, and makes one unknown token of a run of other characters."""
    config = config.with_defaults(
        unk_token="<unk>", cls_token="<cls>", pad_token="<pad>", mask_token="<mask>", eos_token="<eos>"
    )
    listed = numbered(entries)
    unk, cls, eos = config.required("unk_token"), config.required("cls_token"), config.roles.get("eos_token")
    if unk not in listed:
        raise ValueError(f"the unknown token {unk!r} is not in the vocabulary of {name}")
    vocab, special = _with_declared_tokens(listed, config, "EsmTokenizer", refused_flags=["single_word"])
    plain = [entry for entry in vocab if entry and entry not in special]
    for token in special + plain:
        if token.split() != [token]:
            raise UnsupportedTokenizerError(f"EsmTokenizer is not supported with whitespace in {token!r}")
    check_trie(special + plain, "EsmTokenizer")
    check_two_passes(special, plain, "EsmTokenizer")
    document = new_document(
        word_level_model(vocab, unk),
        special_tokens(special) + [added_token(entry) for entry in plain],
        normalizer=sequence("normalizer", [replace_text(separator, " ") for separator in _SEPARATORS]),
        pre_tokenizer={"type": "WhitespaceSplit"},
        post_processor=template(vocab, [cls], [eos] if eos else [], pairs=eos is not None),
    )
    declared = {
        str(index): added_token(token, special=token in special)
        for token, index in vocab.items()
        if token in special or token not in listed
    }
    return replace(_source(name, document, config), esm_files=EsmFiles(tuple(entries), declared))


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
    vocab, special = _with_declared_tokens(published, config, class_name, refused_flags=flags)
    plain = [token["content"] for token in config.added.values() if token["content"] not in special]
    check_trie(special + plain, class_name)
    document = new_document(
        bpe_model(vocab, "[UNK]"),
        special_tokens(special) + [added_token(token, normalized=False) for token in plain],
        post_processor=template(vocab, [], [config.required("sep_token")]),
        decoder={"type": "Fuse"},
    )
    return replace(_source(name, document, config), padding_side="left", model_input_names=("input_ids",))


def evo_tokenizer(name: str, config: Config) -> Source:
    """Each UTF-8 byte is its own id. Byte 0 ends a document and byte 1 pads."""
    config = config.with_defaults(eos_token="\x00", pad_token="\x01")
    for token in [*config.named_tokens, *config.extra, *config.added.values()]:
        if token["content"] not in ("\x00", "\x01"):
            raise UnsupportedTokenizerError(
                f"{name} declares the token {token['content']!r}, so its ByteTokenizer is not Evo's"
            )
    unused = [f"<unused{index}>" for index in range(256, EVO_VOCAB_SIZE)]
    document = new_document(
        bpe_model(numbered(["\x00", "\x01", *BYTE_CHARACTERS[2:], *unused]), None),
        special_tokens("\x00\x01"),
        pre_tokenizer=byte_level(add_prefix_space=False, use_regex=False),
        decoder=byte_level(add_prefix_space=False),
    )
    return _source(name, document, config)


def _source(name: str, document: Json, config: Config) -> Source:
    source = Source(name, document, config.roles, ties_favor_first=True, roles_are_final=True)
    return replace(source, declared_special=config.special_contents)


def _with_declared_tokens(
    listed: dict[str, int], config: Config, class_name: str, refused_flags: list[str]
) -> tuple[dict[str, int], list[str]]:
    """The vocabulary with the config's tokens in it, and the special ones among them, by id."""
    vocab = dict(listed)
    owners = {index: token for token, index in vocab.items()}
    for index, token in sorted(config.added.items()):
        content = token["content"]
        if vocab.setdefault(content, index) != index or owners.setdefault(index, content) != content:
            raise UnsupportedTokenizerError(
                f"the config files give {content!r} the id {index}, which disagrees with the vocabulary "
                f"that gputok knows for {class_name}"
            )
        if flags := [flag for flag in refused_flags if token.get(flag)]:
            raise UnsupportedTokenizerError(f"{class_name} is not supported with {flags[0]} on {content!r}")
    for content in config.special_contents:
        if owners.setdefault(vocab.setdefault(content, len(vocab)), content) != content:
            raise UnsupportedTokenizerError(
                f"{class_name} would give the token {content!r} the id of {owners[vocab[content]]!r}, "
                "because the vocabulary repeats an entry or skips an id"
            )
    return vocab, sorted(config.special_contents, key=vocab.__getitem__)
