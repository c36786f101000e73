"""The `RnaTokenizer`, `DnaTokenizer` and `ProteinTokenizer` of the multimolecule package."""

from __future__ import annotations

import string
from dataclasses import dataclass, replace
from typing import Any

from gputok.errors import UnsupportedTokenizerError
from gputok.loading.classes.base import TokenizerClass, unknown_class
from gputok.loading.classes.python import (
    config_of,
    python_source,
    require_published_ids,
    upper_case_steps,
    whole_tokens,
)
from gputok.loading.documents.building import (
    NO_UNKNOWN,
    Json,
    bpe_model,
    frames,
    new_document,
    numbered,
    replace_text,
    sequence,
    template_of,
    word_level_model,
)
from gputok.loading.documents.rewriting import with_substitution
from gputok.loading.files.config import Config
from gputok.loading.files.folder import Folder
from gputok.loading.files.reading import read_text
from gputok.loading.source import Source

# How the package's vocabularies start, unless a model has chosen otherwise.
_USUAL_START = ["<pad>", "<cls>", "<eos>", "<unk>", "<mask>", "<null>"]
# For the classes of nucleotides: the option that reads one base as another, and those bases.
_BASE_OPTIONS = {
    "RnaTokenizer": ("replace_T_with_U", "T", "U"),
    "DnaTokenizer": ("replace_U_with_T", "U", "T"),
}


@dataclass(frozen=True)
class _Rule:
    """How a class cuts the text between special tokens."""

    upper: bool
    bases: dict[str, str]
    size: int = 1
    # Codons do not overlap, and have to fill the text. Other k-mers start at every letter.
    codons: bool = False

    @classmethod
    def of(cls, class_name: str, config: Config) -> _Rule:
        upper = config.flag("do_upper_case", True)
        if class_name not in _BASE_OPTIONS:
            return cls(upper, {})
        option, old, new = _BASE_OPTIONS[class_name]
        size, codons = config.options.get("nmers", 1), config.flag("codon", False)
        if type(size) is not int or (codons and size > 1 and size != 3):
            raise ValueError(f"nmers of {class_name} must be an integer, and 3 for codons, not {size!r}")
        return cls(
            upper, {old: new} if config.flag(option, True) else {}, 3 if codons else max(size, 1), codons
        )

    def pieces(self, text: str) -> list[str]:
        text = (text.upper() if self.upper else text).translate(str.maketrans(self.bases))
        starts = range(0, len(text) - self.size + 1, self.size if self.codons else 1)
        return [text[start : start + self.size] for start in starts]


def _tokenizer(name: str, class_name: str, entries: list[str], config: Config) -> Source:
    rule, config = _Rule.of(class_name, config), _with_default_roles(config, entries)
    vocab, added = whole_tokens(numbered(entries), config, class_name)
    unk = config.roles.get("unk_token", NO_UNKNOWN)
    letters = {letter for entry in entries if len(entry) == rule.size for letter in entry}
    steps = upper_case_steps(sorted(letters | rule.bases.keys())) if rule.upper else []
    steps += [replace_text(old, new) for old, new in rule.bases.items()]
    cut = frames(3, 3, "error") if rule.codons else frames(rule.size, 1, "none")
    document = new_document(
        bpe_model(vocab, unk) if rule.size == 1 else word_level_model(vocab, unk),
        added,
        normalizer=sequence("normalizer", steps),
        pre_tokenizer=None if rule.size == 1 else cut,
        post_processor=_template(vocab, config.roles),
    )
    folded = {letter: letter.upper() for letter in string.ascii_lowercase if rule.upper}
    return python_source(name, with_substitution(document, folded), config)


def _with_default_roles(config: Config, entries: list[str]) -> Config:
    """A role that the config leaves out goes to the one entry that holds its name."""

    def holding(word: str) -> str | None:
        found = [entry for entry in entries if word in entry.lower()]
        return found[0] if len(found) == 1 else None

    found = {f"{word}_token": holding(word) for word in ("cls", "pad", "eos", "unk", "mask")}
    found["sep_token"] = holding("sep") or holding("eos")
    config = config.with_defaults(**{role: token for role, token in found.items() if token})
    if cls := config.roles.get("cls_token"):
        config = config.with_defaults(bos_token=cls)
    if (null := holding("null")) and "extra_special_tokens" not in config.options:
        config = replace(config, extra=[*config.extra, {"content": null, "special": True}])
    return config


def _template(vocab: dict[str, int], roles: dict[str, str]) -> Json:
    bos, sep, eos = (roles.get(f"{word}_token") for word in ("bos", "sep", "eos"))
    single = [(piece, 0) for piece in (bos, "$A", eos) if piece]
    if not (bos and sep and eos):
        return template_of(vocab, single, [])
    return template_of(vocab, single, [(bos, 0), ("$A", 0), (sep, 0), ("$B", 1), (eos, 1)])


def _published(class_name: str) -> TokenizerClass:
    def from_folder(folder: Folder) -> Source:
        """Other projects use these class names too, so the files have to look like this package's."""
        has_files = folder.document is None and (folder.path / "vocab.txt").exists()
        entries = read_text(folder.path / "vocab.txt").splitlines() if has_files else []
        has_own_option = class_name in _BASE_OPTIONS and _BASE_OPTIONS[class_name][0] in folder.config.options
        is_theirs = has_files and (entries[: len(_USUAL_START)] == _USUAL_START or has_own_option)
        if not is_theirs or folder.class_in_own_code:
            raise unknown_class(folder, f"a {class_name} that is not multimolecule's")
        return _tokenizer(folder.name, class_name, entries, folder.config)

    def from_object(name: str, tokenizer: Any) -> Source:
        options = ["do_upper_case"]
        if class_name in _BASE_OPTIONS:
            options += ["nmers", "codon", _BASE_OPTIONS[class_name][0]]
        if not all(hasattr(tokenizer, option) for option in options):
            raise UnsupportedTokenizerError(f"this {class_name} is not multimolecule's")
        config = replace(config_of(tokenizer), options={key: getattr(tokenizer, key) for key in options})
        vocab = tokenizer.get_vocab()
        source = _tokenizer(name, class_name, sorted(vocab, key=vocab.get), config)
        unk, rule = config.roles.get("unk_token"), _Rule.of(class_name, config)
        text = "ACGTUNacgtu MK\n" if unk else "ACGGCA"
        pieces = [piece if piece in vocab else unk for piece in rule.pieces(text)]
        ends = [config.roles.get("bos_token"), *pieces, config.roles.get("eos_token")]
        require_published_ids(tokenizer, source, text, [token for token in ends if token])
        return source

    return TokenizerClass((class_name,), from_folder, from_object=from_object, is_model_code=True)


CLASSES = tuple(map(_published, ("RnaTokenizer", "DnaTokenizer", "ProteinTokenizer")))
