"""Writing `case`, `translate` and `split_every` into a document, so that a saved one carries them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import count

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
# Longest match as a model of its own, which `tokenizers` refuses.
_GREEDY = "gputok.Greedy"


def with_substitution(document: Json, mapping: Mapping[str, str]) -> Json:
    """The document with each key read as its value, all at once, before its own normalizer."""
    moves = {old: new for old, new in mapping.items() if old != new}
    if not moves:
        return document
    document = _shield_added_tokens(document, moves)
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
    if entries := _greedy_entries(document):
        document = _as_whole_words(document, entries, size)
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


def _greedy_entries(document: Json) -> set[str]:
    """The entries that are found by longest match, as `EsmTokenizer` finds them. Empty for other tokenizers.

    For `tokenizers`, that is written as a vocabulary whose reachable entries are all added tokens.
    """
    model, added = document["model"], added_tokens(document)
    if model.get("type") not in ("WordLevel", _GREEDY):
        return set()
    unlisted = model["vocab"].keys() - {token["content"] for token in added} - {""}
    if model["type"] == _GREEDY:
        return set(unlisted)
    replaced = [step.get("pattern") for step in steps_of(document, "normalizer")]
    if any(all({"String": character} not in replaced for character in entry) for entry in unlisted):
        return set()
    plain = {token["content"] for token in added if token.get("normalized") and not token.get("special")}
    return plain.intersection(model["vocab"])


def _without_added(document: Json, contents: set[str], model_type: str) -> Json:
    return document | {
        "added_tokens": [token for token in added_tokens(document) if token["content"] not in contents],
        "model": document["model"] | {"type": model_type},
    }


def _shield_added_tokens(document: Json, moves: dict[str, str]) -> Json:
    """A normalized added token goes through the normalizer itself: with U read as T, "U" would match a T."""
    own_steps = steps_of(document, "normalizer")
    if entries := _greedy_entries(document):
        written = "".join([*moves.values(), *(str(step.get("content", "")) for step in own_steps)])
        if moves.keys().isdisjoint(written):
            unreachable = {entry for entry in entries if not moves.keys().isdisjoint(entry)}
            document = _without_added(document, unreachable, document["model"]["type"])
        else:
            document = _without_added(document, entries, _GREEDY)
    lowers = any(step.get("type") == "Lowercase" or step.get("lowercase") for step in own_steps)
    moved = {old for old, new in moves.items() if not (lowers and old.lower() == new.lower())}
    tokens = [
        token if moved.isdisjoint(token["content"]) else token | {"normalized": False}
        for token in added_tokens(document)
    ]
    return document | {"added_tokens": tokens}


def _as_whole_words(document: Json, entries: set[str], size: int) -> Json:
    """Longest match comes before any split, so the entries have to be looked up as words instead."""
    shortest = min(sorted(entries), key=len)
    if len(shortest) < size:
        raise ValueError(
            f"split_every={size} does not fit this tokenizer, which finds entries such as {shortest!r} in "
            "raw sequence by longest match: leave split_every out"
        )
    return _without_added(document, entries, "WordLevel")
