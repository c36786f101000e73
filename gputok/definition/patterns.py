"""The few regular expressions that mean a literal, a set of characters, or a run of one."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gputok.definition.fields import Node, field, unsupported
from gputok.definition.types import CharacterSet

ANY = CharacterSet(negated=True)
SPACE = CharacterSet(named="space")
WORD = CharacterSet(named="word")
_NAMED = {"": ANY, r"[\s\S]": ANY, r"\s": SPACE, ".": CharacterSet("\n", negated=True)}
_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t"}
# Oniguruma gives a backslash before any of these punctuation marks no other meaning.
_ESCAPED = r"\\[nrt\\.^$|?*+()\[\]{}\-/ #]"
_LITERAL = rf"(?:[^\\.^$|?*+()\[\]{{}}]|{_ESCAPED})"
_MEMBER = rf"(?:[^\\\[\]^&\-]|{_ESCAPED})"
_LONGEST_RUN = 1000
_LONGEST_REGEX = 4096


@dataclass(frozen=True)
class Run:
    """`shortest` or more characters of a set."""

    characters: CharacterSet
    shortest: int


def _unescape(text: str) -> str:
    return re.sub(_ESCAPED, lambda match: _ESCAPES.get(match[0], match[0][1]), text)


def _character_set(regex: str) -> CharacterSet | None:
    if regex in _NAMED:
        return _NAMED[regex]
    if re.fullmatch(_LITERAL, regex):
        return CharacterSet(_unescape(regex))
    members = re.fullmatch(rf"\[(\^?)((?:[0-9A-Za-z]-[0-9A-Za-z]|{_MEMBER})+)\]", regex)
    if not members:
        return None
    listed = ""
    for low, high, member in re.findall(rf"([0-9A-Za-z])-([0-9A-Za-z])|({_MEMBER})", members[2]):
        if low > high:
            return None
        listed += _unescape(member) or "".join(map(chr, range(ord(low), ord(high) + 1)))
    return CharacterSet(listed, negated=bool(members[1]))


def regex_of(node: Node) -> str | None:
    pattern = field(node, "pattern", dict)
    return None if "String" in pattern else field(pattern, "Regex", str)


def parse_pattern(node: Node) -> CharacterSet | Run | str:
    """The pattern of a Replace or Split. A str is a literal that is not one character long."""
    regex = regex_of(node)
    if regex is None:
        literal = field(node["pattern"], "String", str)
    elif len(regex) > _LONGEST_REGEX:
        raise unsupported(f"{node['type']} on a regular expression of over {_LONGEST_REGEX:,} characters")
    elif re.fullmatch(f"{_LITERAL}*", regex):
        literal = _unescape(regex)
    elif characters := _character_set(regex):
        return characters
    else:
        run = re.fullmatch(r"(.+?)(?:\+|\{([1-9][0-9]{0,8}),\})", regex)
        if not run or not (characters := _character_set(run[1])) or int(run[2] or 1) > _LONGEST_RUN:
            raise unsupported(f"{node['type']} on the regular expression {regex!a:.120}")
        return Run(characters, int(run[2] or 1))
    return CharacterSet(literal) if len(literal) == 1 else literal
