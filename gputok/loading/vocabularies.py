"""A tokenizer from a vocabulary and a rule for cutting text, for models that have theirs only as Python."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gputok.loading.documents.building import (
    GREEDY,
    NO_UNKNOWN,
    Json,
    bpe_model,
    new_document,
    numbered,
    python_whitespace_steps,
    sequence,
    special_tokens,
    template_of,
    word_level_model,
)
from gputok.loading.files.reading import read_json, read_lines
from gputok.loading.settings import checked_count, conventional_roles, token_text
from gputok.loading.source import Source

Vocab = Sequence[str] | Mapping[str, int] | str | os.PathLike[str]
_TEXT_NAMES = ("$", "$A", "$a")
_TYPED = re.compile(r"(.+):([0-9]+)|(\$)([0-9]+)")


def load_vocab(
    vocab: Vocab,
    split: str | int,
    pattern: str | None,
    template: str,
    special: Iterable[str],
    unk_token: object,
) -> Source:
    ids = _ids(vocab)
    if isinstance(special, str):
        raise TypeError(f"special_tokens must be a list of tokens, as in [{special!r}]")
    whole = [_listed("special_tokens", token, ids) for token in special]
    unk = NO_UNKNOWN if unk_token is None else _listed("unk_token", unk_token, ids)
    document = new_document(
        added=special_tokens(whole),
        post_processor=_template(template, ids),
        decoder=None if split == "whitespace" else {"type": "Fuse"},
        **_cutting(split, ids, unk) if pattern is None else _matching(pattern, split, ids, unk),
    )
    roles = {role: token for role, token in conventional_roles(list(ids)).items() if role != "unk_token"}
    name = Path(vocab).name if isinstance(vocab, str | os.PathLike) else "vocabulary"
    return Source(name, document, roles, roles_are_final=True, declared_special=tuple(whole))


def _ids(vocab: Vocab) -> dict[str, int]:
    if isinstance(vocab, str | os.PathLike):
        vocab = _read(Path(vocab).expanduser())
    if not isinstance(vocab, Mapping | Sequence) or isinstance(vocab, bytes):
        # A set has no order, and the order decides the ids.
        raise TypeError(
            f"vocab must be a list of tokens, a dict of ids or a path, not {type(vocab).__name__}"
        )
    if not vocab:
        raise ValueError("the vocabulary is empty")
    for token in vocab:
        if not isinstance(token, str):
            raise TypeError(f"the tokens of vocab must be strings, not {token!r:.60}")
    if isinstance(vocab, Mapping):
        return {token: _id(token, value) for token, value in vocab.items()}
    token, times = Counter(vocab).most_common(1)[0]
    if times > 1:
        raise ValueError(f"the vocabulary holds {token!r} more than once: pass a dict that gives it one id")
    return numbered(vocab)


def _id(token: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"the id of {token!r} must be an integer, not {value!r:.60}")
    return int(value)


def _read(file: Path) -> Json:
    """A line's number is its id, as in transformers: a blank line takes one, and a repeat keeps the later."""
    if not file.exists() or file.is_dir():
        raise FileNotFoundError(f"there is no vocabulary file {file}. For letters, pass list({file.name!r})")
    if file.suffix == ".json":
        return read_json(file)
    # A line that is one space is the token for a space.
    lines = [line if len(line) == 1 else line.strip() for line in read_lines(file)]
    return {token: index for token, index in numbered(lines).items() if token}


def _listed(name: str, value: object, ids: dict[str, int]) -> str:
    token = token_text(name, value)
    if token not in ids:
        raise ValueError(f"{name} names {token!r}, which is not in the vocabulary")
    return token


def _cutting(split: str | int, ids: dict[str, int], unk: str) -> Json:
    words = word_level_model(ids, unk)
    on_spaces = {
        "normalizer": sequence("normalizer", python_whitespace_steps()),
        "pre_tokenizer": {"type": "WhitespaceSplit"},
    }
    if split == "whitespace":
        return {"model": words, **on_spaces}
    if split == "longest":
        spaces_are_tokens = any(character.isspace() for token in ids for character in token)
        return {"model": words | {"type": GREEDY}, **({} if spaces_are_tokens else on_spaces)}
    if isinstance(split, str) and split != "characters":
        raise ValueError(f"split must be 'characters', 'whitespace', 'longest' or a number, not {split!r}")
    size = 1 if split == "characters" else checked_count("split", split)
    if size == 1:
        return {"model": bpe_model(ids, unk)}
    return {"model": words, "pre_tokenizer": {"type": "FixedLength", "length": size}}


def _matching(pattern: str, split: str | int, ids: dict[str, int], unk: str) -> Json:
    if not isinstance(pattern, str):
        raise TypeError(f"pattern must be a regular expression as a string, not {type(pattern).__name__}")
    if split != "characters":
        raise ValueError("pattern takes the place of split: pass only one of them")
    matches = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}
    return {"model": word_level_model(ids, unk), "pre_tokenizer": matches}


def _template(text: str, ids: dict[str, int]) -> Json:
    if not isinstance(text, str):
        raise TypeError(f"template must be a string such as '[CLS] $A [SEP]', not {type(text).__name__}")
    single = [_piece(word, ids) for word in text.split()]
    if [piece for piece, _ in single].count("$A") != 1:
        raise ValueError(f"template={text!r} must hold $A, the text, exactly once")
    # Where a model puts its tokens around two texts does not follow from where it puts them around one.
    return template_of(ids, single, [*single, ("$B", 1)] if len(single) == 1 else [])


def _piece(word: str, ids: dict[str, int]) -> tuple[str, int]:
    """A token or $A, with the type id that may follow it after a colon."""
    typed = None if word in ids else _TYPED.fullmatch(word)
    name, type_id = (typed[1] or typed[3], int(typed[2] or typed[4])) if typed else (word, 0)
    is_text = name == "$A" or (name in _TEXT_NAMES and name not in ids)
    return "$A" if is_text else _listed("template", name, ids), type_id
