"""The sets of characters that patterns can name, and how sets combine."""

from __future__ import annotations

import re
import string
from dataclasses import replace

from gputok.definition.types import CharacterSet

ANY = CharacterSet(negated=True)
SPACE = CharacterSet(named="space")
# What an added token's `single_word` and the pre-tokenizer Whitespace take for a word. Patterns differ.
WORD = CharacterSet(named="word")
WORD_OUTSIDE_BRACKETS = CharacterSet(named=r"\w")
PUNCTUATION = CharacterSet(named="punctuation")

# A shorter range is spelled out, since more steps can work with listed characters.
_LONGEST_LISTED_RANGE = 256
_CATEGORIES = {
    "Letter": "Lu Ll Lt Lm Lo",
    "Mark": "Mn Mc Me",
    "Number": "Nd Nl No",
    "Punctuation": "Pc Pd Ps Pe Pi Pf Po",
    "Symbol": "Sm Sc Sk So",
    "Separator": "Zs Zl Zp",
    "Other": "Cc Cf Co Cn",
}


def complement(characters: CharacterSet) -> CharacterSet:
    return replace(characters, negated=not characters.negated)


def union(members: list[CharacterSet]) -> CharacterSet:
    if len(members) == 1:
        return members[0]
    others = tuple(dict.fromkeys(member for member in members if not member.is_listed))
    if any(complement(other) in others for other in others):
        return ANY
    listed = "".join(member.listed for member in members if member.is_listed)
    return CharacterSet("".join(dict.fromkeys(listed)), parts=others)


def intersection(members: list[CharacterSet]) -> CharacterSet:
    return complement(union([complement(member) for member in members]))


def between(low: str, high: str) -> CharacterSet:
    if ord(high) - ord(low) < _LONGEST_LISTED_RANGE:
        return CharacterSet("".join(map(chr, range(ord(low), ord(high) + 1))))
    return CharacterSet(span=(ord(low), ord(high)))


POSIX = {
    **{
        name: CharacterSet(named=f":{name}:")
        for name in ("alpha", "alnum", "upper", "lower", "punct", "word")
    },
    "digit": CharacterSet(named="Nd"),
    "space": SPACE,
    "xdigit": CharacterSet(string.hexdigits),
    "ascii": between("\0", "\x7f"),
}
# By the letter after a backslash. Its upper case names the complement.
ESCAPED = {"s": SPACE, "d": POSIX["digit"], "h": POSIX["xdigit"], "w": POSIX["word"]}


def of_property(name: str) -> CharacterSet | None:
    """For \\p{name}: a general category, such as L, Letter or Lu."""
    wanted = re.sub("[ _-]", "", name).lower() if name.isascii() else ""
    for long_name, categories in _CATEGORIES.items():
        is_group = wanted in (long_name.lower(), categories[0].lower())
        if found := [short for short in categories.split() if is_group or wanted == short.lower()]:
            return union([CharacterSet(named=short) for short in found])
    return None
