"""The reference's Unicode data, which scripts/derive_unicode.py derives. `unicodedata` disagrees with it."""

from __future__ import annotations

import json
from bisect import bisect_right
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputok.definition.types import CharacterSet
from gputok.kernels.tables import Int64s

Bools = NDArray[np.bool_]
CODE_SPACE = 0x110000
# How Python's "surrogateescape" spells the first byte that is not valid UTF-8. It is in no named set.
INVALID_BYTE = 0xDC80


class Mapping(NamedTuple):
    """`keys[i]` becomes `values[starts[i] : starts[i + 1]]`. The keys ascend."""

    keys: Int64s
    starts: Int64s
    values: Int64s


def points_of(text: str) -> Int64s:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.int64)


@cache
def _data(file: str = "unicode.json") -> dict[str, Any]:
    data: dict[str, Any] = json.loads(files(__package__).joinpath(file).read_bytes())
    return data


def set_edges(name: str) -> list[int]:
    """The code points at which membership flips, starting from outside."""
    edges: list[int] = _data()["sets"].get(name) or _data("properties.json")[name]
    return edges


def edges(characters: CharacterSet) -> Int64s:
    """Code points between which membership is constant."""
    listed = points_of(characters.listed)
    named = np.array(set_edges(characters.named) if characters.named else [], np.int64)
    span = np.array([characters.span[0], characters.span[1] + 1] if characters.span else [], np.int64)
    return np.concatenate([listed, listed + 1, named, span, *map(edges, characters.parts)])


def members(characters: CharacterSet, points: Int64s) -> Bools:
    inside = np.isin(points, points_of(characters.listed))
    if characters.named:
        inside |= np.searchsorted(set_edges(characters.named), points, "right") % 2 == 1
    if characters.span:
        inside |= (characters.span[0] <= points) & (points <= characters.span[1])
    for part in characters.parts:
        inside |= members(part, points)
    return ~inside if characters.negated else inside


def contains(characters: CharacterSet, character: str) -> bool:
    named, span, point = characters.named, characters.span, ord(character)
    inside = (
        character in characters.listed
        or (named is not None and bisect_right(set_edges(named), point) % 2 == 1)
        or (span is not None and span[0] <= point <= span[1])
        or any(contains(part, character) for part in characters.parts)
    )
    return inside != characters.negated


def mapping_of(replacements: dict[str, str]) -> Mapping:
    """Each key is one character."""
    keys = sorted(replacements)
    values = [replacements[key] for key in keys]
    starts = np.cumsum([0, *map(len, values)], dtype=np.int64)
    return Mapping(points_of("".join(keys)), starts, points_of("".join(values)))


@cache
def named_mapping(name: str) -> Mapping:
    listed = mapping_of(_data()["maps"][name])
    return _with_hangul(listed) if name == "nfd" else listed


@cache
def translation(name: str) -> dict[int, str]:
    """The mapping as `str.translate` takes it."""
    keys, starts, values = named_mapping(name)
    text = "".join(map(chr, values.tolist()))
    return {key: text[a:b] for key, a, b in zip(keys.tolist(), starts[:-1], starts[1:], strict=True)}


def _with_hangul(mapping: Mapping) -> Mapping:
    """A syllable is one of 19 leading consonants, one of 21 vowels, and one of 27 trailing ones or none."""
    index = np.arange(19 * 21 * 28)
    jamo = np.stack([0x1100 + index // (21 * 28), 0x1161 + index // 28 % 21, 0x11A7 + index % 28], axis=1)
    present = jamo != 0x11A7
    at = int(np.searchsorted(mapping.keys, 0xAC00))
    sizes = np.insert(np.diff(mapping.starts), at, present.sum(axis=1))
    return Mapping(
        np.insert(mapping.keys, at, 0xAC00 + index),
        np.concatenate([[0], np.cumsum(sizes)]),
        np.insert(mapping.values, mapping.starts[at], jamo[present]),
    )
