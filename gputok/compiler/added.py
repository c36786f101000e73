"""Added tokens: which of them scan can match, and the trie it matches them with."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from gputok.compiler.trie import build_trie
from gputok.definition.fields import unsupported
from gputok.definition.types import AddedToken, Definition
from gputok.kernels import tables as t

_LONGEST_ADDED = 256
_MOST_ADDED = 100_000


class AddedTables(NamedTuple):
    trie: t.Int32s
    entries: t.Int32s
    rules: t.Int32s
    longest: int
    first_bytes: list[int]


def _straddling(tokens: Iterable[str], others: Collection[str], nested: bool) -> set[str]:
    """The tokens inside which another can start and run past the end or, if `nested`, also stop."""
    ordered = [*sorted(others), ""]
    sizes = set(map(len, others)) if nested else ()
    firsts = {other[0] for other in others}

    def starts_at(token: str, start: int) -> bool:
        rest = token[start:]
        # Whatever continues a text sorts right after it.
        runs_past = ordered[bisect_right(ordered, rest, hi=len(others))].startswith(rest)
        return runs_past or any(rest[:size] in others for size in sizes)

    return {
        token
        for token in tokens
        if any(token[start] in firsts and starts_at(token, start) for start in range(not nested, len(token)))
    }


def scanned_tokens(definition: Definition, normalized: dict[str, AddedToken]) -> list[AddedToken]:
    """The raw tokens, and the normalized ones too if one pass finds what the reference's two do."""
    raw = {token.content: token for token in definition.added_tokens if not token.normalized}
    for tokens in (raw, normalized):
        if len(tokens) > _MOST_ADDED or any(len(form) > _LONGEST_ADDED for form in tokens):
            raise unsupported(
                f"over {_MOST_ADDED:,} added tokens, or one of over {_LONGEST_ADDED} characters"
            )
    passes_differ = normalized and (
        definition.normalizer
        or (raw and any(token.single_word for token in normalized.values()))
        or _straddling(raw, normalized, nested=True)
        or _straddling(normalized, raw, nested=True)
    )
    return [*raw.values(), *(() if passes_differ else normalized.values())]


def build_added(tokens: list[AddedToken], letter_count: int) -> AddedTables:
    keys = [token.content.encode().decode("latin-1") for token in tokens]
    # After such a token, what matches depends on every match before it, so a scan cannot start mid-text.
    overlapping = _straddling(keys, set(keys), nested=False)
    entries = [
        letter_count + token.id | t.SEQUENTIAL * (key in overlapping)
        for key, token in zip(keys, tokens, strict=True)
    ]
    rules = [
        t.SINGLE_WORD * token.single_word | t.STRIPS_LEFT * token.lstrip | t.STRIPS_RIGHT * token.rstrip
        for token in tokens
    ]
    return AddedTables(
        build_trie({key: index for index, key in enumerate(keys)}),
        # A spare slot, since an empty array has no address to give a kernel.
        np.array([*entries, 0], np.int32),
        np.array([*rules, 0], np.int32),
        max(map(len, keys), default=0),
        sorted({ord(key[0]) for key in keys}),
    )
