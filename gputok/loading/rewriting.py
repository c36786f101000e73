"""Writing `case`, `translate` and `split_every` into a document, so that a saved one carries them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import count

from gputok.errors import UnsupportedTokenizerError
from gputok.loading.documents import (
    Json,
    added_tokens,
    frames,
    replace_regex,
    replace_text,
    sequence,
    steps_of,
    vocabulary,
)

_SPACE_SPLITTERS = ("WhitespaceSplit", "Whitespace", "BertPreTokenizer")
_SPACE_PATTERNS = ({"String": " "}, {"Regex": " "}, {"Regex": r"\s"}, {"Regex": r"\s+"})
_FIRST_PRIVATE_USE = 0xE000


def with_substitution(document: Json, mapping: Mapping[str, str]) -> Json:
    """The document with each key read as its value, all at once, before its own normalizer."""
    moves = {old: new for old, new in mapping.items() if old != new}
    if not moves:
        return document
    if matches_greedily(document):
        document = _without_moved_entries(document, moves)
    steps = _substitution_steps(document, moves) + steps_of(document, "normalizer")
    return document | {"normalizer": sequence("normalizer", steps)}


def _substitution_steps(document: Json, moves: dict[str, str]) -> list[Json]:
    """Replace steps, ordered so that none changes what an earlier one wrote."""
    pending = dict(moves)
    steps: list[Json] = []
    spare = ""
    while pending:
        ready = [old for old, new in pending.items() if new not in pending]
        steps += [replace_text(old, pending.pop(old)) for old in ready]
        if ready:
            continue
        # Only cycles are left, such as A with T. One of their letters waits in a spare character.
        if not spare:
            if _tells_bytes_apart(document):
                return [{"type": "gputok.Substitute", "replacements": moves}]
            spare, twin = _unused_pair(document)
            steps.append(replace_text(spare, twin))
        letter = next(iter(pending))
        for _ in pending:
            letter = pending[letter]
        steps.append(replace_text(letter, spare))
        pending[spare] = pending.pop(letter)
    return steps


def _tells_bytes_apart(document: Json) -> bool:
    """Whether two characters that the vocabulary lacks can still get different ids."""
    if document["model"].get("byte_fallback"):
        return True
    by_bytes = any(step.get("type") == "ByteLevel" for step in steps_of(document, "pre_tokenizer"))
    return by_bytes and not "".join(document["model"]["vocab"]).isascii()


def _unused_pair(document: Json) -> tuple[str, str]:
    """Two private-use characters that the tokenizer never mentions, and so treats alike."""
    rules = json.dumps([document.get("normalizer"), document.get("pre_tokenizer")], ensure_ascii=False)
    mentioned = set(rules).union("".join(vocabulary(document)))
    unused = (chr(code) for code in count(_FIRST_PRIVATE_USE) if chr(code) not in mentioned)
    return next(unused), next(unused)


def with_split(document: Json, size: int, stride: int) -> Json:
    """The document reading raw sequence as words of `size` characters, one every `stride`."""
    splits = steps_of(document, "pre_tokenizer")
    if not any(map(_splits_on_spaces, splits)):
        raise ValueError(
            "split_every is for vocabularies that expect spaces between their tokens, and this tokenizer "
            "does not split on spaces: leave split_every out"
        )
    if matches_greedily(document):
        document = _as_whole_words(document, size)
    normalizer = steps_of(document, "normalizer")
    if normalizer[-1:] != [replace_regex(r"\s", "")]:
        normalizer.append(replace_regex(r"\s", ""))
    if splits[0].get("type") in ("FixedLength", "gputok.Frames"):
        del splits[0]
    cut = {"type": "FixedLength", "length": size} if stride == size else frames(size, stride, "none")
    return document | {
        "normalizer": sequence("normalizer", normalizer),
        "pre_tokenizer": sequence("pre_tokenizer", [cut, *splits]),
    }


def _splits_on_spaces(step: Json) -> bool:
    if step.get("type") == "Split":
        removes = step.get("behavior") == "Removed" and not step.get("invert")
        return removes and step.get("pattern") in _SPACE_PATTERNS
    return step.get("type") in _SPACE_SPLITTERS or step.get("delimiter") == " "


def matches_greedily(document: Json) -> bool:
    """Whether the vocabulary itself is matched as added tokens, which is how `EsmTokenizer` is written."""
    vocab = document["model"]["vocab"]
    return document["model"].get("type") == "WordLevel" and any(
        _is_entry(token) and token["content"] in vocab for token in added_tokens(document)
    )


def _is_entry(token: Json) -> bool:
    return bool(token.get("normalized")) and not token.get("special")


def _without_moved_entries(document: Json, moves: dict[str, str]) -> Json:
    """Normalized added tokens go through the substitution too, which would undo it for entries."""
    gone = moves.keys() - moves.values()
    tokens = [
        token
        for token in added_tokens(document)
        if not (_is_entry(token) and gone.intersection(token["content"]))
    ]
    return document | {"added_tokens": tokens}


def _as_whole_words(document: Json, size: int) -> Json:
    """Added tokens are matched before any split, so the entries have to be looked up as words instead."""
    entries = [token["content"] for token in added_tokens(document) if _is_entry(token)]
    shorter = next((entry for entry in entries if len(entry) < size), None)
    if shorter is not None:
        raise UnsupportedTokenizerError(
            f"split_every={size} is not supported with EsmTokenizer's longest match when the vocabulary has "
            f"shorter entries, such as {shorter!r}. This tokenizer takes raw sequence: leave split_every out"
        )
    return document | {"added_tokens": [token for token in added_tokens(document) if not _is_entry(token)]}
