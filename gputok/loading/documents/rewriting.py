"""Writing `case`, `translate` and `split_every` into a document, so that a saved one carries them."""

from __future__ import annotations

import re
from collections.abc import Mapping

from gputok.loading.documents.building import (
    FRAMES,
    GREEDY,
    SUBSTITUTE,
    Json,
    added_tokens,
    frames,
    replace_regex,
    replace_text,
    sequence,
    steps_of,
)

_BRACKETED = re.compile(r"[<\[][^<>\[\]]*[>\]]")
_SPACE_SPLITTERS = ("WhitespaceSplit", "Whitespace", "BertPreTokenizer", "Metaspace")
_SPACE_PATTERNS = ({"String": " "}, {"Regex": " "}, {"Regex": r"\s"}, {"Regex": r"\s+"})


def with_substitution(document: Json, mapping: Mapping[str, str]) -> Json:
    """The document with each key read as its value, all at once, before its own normalizer."""
    moves = {old: new for old, new in mapping.items() if old != new}
    if not moves:
        return document
    document = _shield_added_tokens(document, moves)
    steps = _substitution_steps(moves) + steps_of(document, "normalizer")
    return document | {"normalizer": sequence("normalizer", steps)}


def _substitution_steps(moves: dict[str, str]) -> list[Json]:
    """Replace steps, ordered so that none changes what an earlier one wrote. A swap has no such order."""
    pending = dict(moves)
    steps: list[Json] = []
    while ready := [old for old, new in pending.items() if new not in pending]:
        steps += [replace_text(old, pending.pop(old)) for old in ready]
    return [{"type": SUBSTITUTE, "replacements": moves}] if pending else steps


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
    if splits[0].get("type") in ("FixedLength", FRAMES):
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
    if step.get("type") == "Metaspace":
        # It then marks the start of every piece, as it marks every word that follows a space.
        return (
            bool(step.get("split", True) and step.get("add_prefix_space", True))
            and step.get("prepend_scheme", "always") == "always"
        )
    return step.get("type") in _SPACE_SPLITTERS or step.get("delimiter") == " "


def _greedy_entries(document: Json) -> set[str]:
    """The entries that are found by longest match, as `EsmTokenizer` finds them. Empty for other tokenizers.

    For `tokenizers`, that is written as a vocabulary whose reachable entries are all added tokens.
    """
    model, added = document["model"], added_tokens(document)
    if model.get("type") not in ("WordLevel", GREEDY):
        return set()
    unlisted = model["vocab"].keys() - {token["content"] for token in added} - {""}
    if model["type"] == GREEDY:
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
            document = _without_added(document, entries, GREEDY)
    lowers = any(step.get("type") == "Lowercase" or step.get("lowercase") for step in own_steps)
    moved = {old for old, new in moves.items() if not (lowers and old.lower() == new.lower())}
    # Bracketed names cannot overlap, so without a normalizer they can all be matched first, off the host.
    all_raw = not own_steps and all(
        _BRACKETED.fullmatch(token["content"]) for token in added_tokens(document)
    )
    tokens = [
        token | {"normalized": False} if all_raw or moved.intersection(token["content"]) else token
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
