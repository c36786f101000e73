"""A parser for regular expressions in the syntax of Oniguruma, which `tokenizers` uses.

It gives an `Expression`, and refuses by name whatever the automata of gputok/compiler cannot do exactly.
"""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from gputok.definition import character_sets as sets
from gputok.definition.fields import unsupported
from gputok.definition.types import Alternation, CharacterSet, Concatenation, Expression, Look, Repeat
from gputok.errors import UnsupportedTokenizerError

_LONGEST_REGEX = 2**15
_DEEPEST_NESTING = 50
_MOST_REPEATS = 100_000  # Oniguruma's own limit

_NEWLINE = CharacterSet("\n")
_NOT_NEWLINE = CharacterSet("\n", negated=True)
_END = Look(sets.ANY, negated=True)
_START = Look(sets.ANY, behind=True, negated=True)
# No line starts after a line feed that ends the text.
_LINE_START = Alternation((_START, Concatenation((Look(_NEWLINE, behind=True), Look(sets.ANY)))))
_LINE_END = Look(_NOT_NEWLINE, negated=True)


def _word_border(negated: bool) -> Expression:
    word = sets.WORD_OUTSIDE_BRACKETS
    sides = [(Look(word, True, left), Look(word, False, left == negated)) for left in (False, True)]
    # With `negated`, the two sides are alike.
    return Alternation(tuple(Concatenation(side) for side in sides))


_ESCAPED_EXPRESSIONS: dict[str, Expression] = {
    "A": _START,
    "z": _END,
    "Z": Look(Concatenation((Repeat(_NEWLINE, 0, 1), _END))),
    "b": _word_border(negated=False),
    "B": _word_border(negated=True),
    "N": _NOT_NEWLINE,
    "O": sets.ANY,
    "w": sets.WORD_OUTSIDE_BRACKETS,
    "W": sets.complement(sets.WORD_OUTSIDE_BRACKETS),
}
_CONTROLS = dict(zip("tnrfvaeb", "\t\n\r\f\v\a\x1b\b", strict=True))
_QUANTIFIERS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_INTERVAL = re.compile(r"\{(?:([0-9]+)(,[0-9]*)?|(,[0-9]+))\}")
_CODE_POINT = re.compile(r"x\{([0-9A-Fa-f]{1,8})\}|u([0-9A-Fa-f]{4})|x([0-7][0-9A-Fa-f])|(0[0-7]{0,2})")
_PROPERTY = re.compile(r"([pP])\{(\^?)([^}]*)\}")
_POSIX_CLASS = re.compile(r"\[:(\^?)([a-z]+):\]")
_OPTIONS = re.compile(r"\?([im]*)(?:-([im]+))?([:)])")
_LOOK = re.compile(r"\?(<?)([=!])")
_NAMED_GROUP = re.compile(r"\?(?:<[A-Za-z_]\w*>|'[A-Za-z_]\w*')")
_REFUSED_GROUPS = {">": "an atomic group", "(": "a conditional group", "~": "an absent group"}
_REFUSED_ESCAPES = dict.fromkeys("123456789k", "a back-reference") | {"g": "a call of a group"}
# Without regard to case, one character such as a ligature matches each of these pairs.
_LIGATURES = ("ss", "st", "ff", "fi", "fl")


class _Options(NamedTuple):
    ignores_case: bool = False
    dot_matches_newline: bool = False


def parse_regex(regex: str) -> Expression:
    """Raises UnsupportedTokenizerError, for a malformed expression too."""
    if len(regex) > _LONGEST_REGEX:
        raise unsupported(f"a regular expression of over {_LONGEST_REGEX:,} characters")
    return _Parser(regex).parse()


def literal_expression(literal: str) -> Expression:
    return _concatenation([CharacterSet(character) for character in literal])


def can_be_empty(expression: Expression) -> bool:
    match expression:
        case Concatenation(parts):
            return all(map(can_be_empty, parts))
        case Alternation(options):
            return any(map(can_be_empty, options))
        case Repeat(body, least):
            return not least or can_be_empty(body)
    return isinstance(expression, Look)


def looks_around(expression: Expression) -> bool:
    match expression:
        case Concatenation(parts) | Alternation(parts):
            return any(map(looks_around, parts))
        case Repeat(body):
            return looks_around(body)
    return isinstance(expression, Look)


def _concatenation(parts: list[Expression]) -> Expression:
    return parts[0] if len(parts) == 1 else Concatenation(tuple(parts))


def _alternation(options: list[Expression]) -> Expression:
    """Neighbouring options of one character become one set, which keeps the automaton small."""
    merged: list[Expression] = []
    for _, group in groupby(options, type):
        run = list(group)
        characters = [option for option in run if isinstance(option, CharacterSet)]
        merged += [sets.union(characters)] if characters else run
    return merged[0] if len(merged) == 1 else Alternation(tuple(merged))


def _is_assertion(expression: Expression) -> bool:
    """Oniguruma lets no quantifier follow one."""
    if isinstance(expression, Alternation):
        return expression in (_LINE_START, _ESCAPED_EXPRESSIONS["b"], _ESCAPED_EXPRESSIONS["B"]) or any(
            map(_is_assertion, expression.options)
        )
    return isinstance(expression, Look)


class _Parser:
    """Recursive descent. Each method starts at `_at`, and leaves it after what it has read."""

    def __init__(self, regex: str) -> None:
        self._regex, self._at = regex, 0
        self._depth = 0
        self._last_folded = ""

    def parse(self) -> Expression:
        expression = self._alternatives(_Options())
        if self._at < len(self._regex):
            raise self._refusal("a ')' that closes nothing")
        return expression

    def _refusal(self, what: str) -> UnsupportedTokenizerError:
        return unsupported(f"{what}, near character {self._at} of the pattern {self._regex!a:.120}")

    def _peek(self, size: int = 1) -> str:
        return self._regex[self._at : self._at + size]

    def _take(self, text: str) -> bool:
        found = self._regex.startswith(text, self._at)
        self._at += found * len(text)
        return found

    def _match(self, syntax: re.Pattern[str]) -> re.Match[str] | None:
        found = syntax.match(self._regex, self._at)
        self._at = found.end() if found else self._at
        return found

    def _next(self, missing: str) -> str:
        if not self._peek():
            raise self._refusal(missing)
        self._at += 1
        return self._regex[self._at - 1]

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _DEEPEST_NESTING:
            raise self._refusal(f"more than {_DEEPEST_NESTING} levels of nesting")

    def _alternatives(self, options: _Options) -> Expression:
        self._descend()
        branches: list[list[Expression]] = [[]]
        while self._peek() not in ("", ")"):
            if self._take("|"):
                branches.append([])
                self._last_folded = ""
            else:
                branches[-1].append(self._quantified(self._atom(options), options))
        self._depth -= 1
        return _alternation(list(map(_concatenation, branches)))

    def _quantified(self, atom: Expression, options: _Options) -> Expression:
        depth = self._depth
        while repeat := self._quantifier(atom):
            self._descend()
            if _is_assertion(atom):
                raise self._refusal("a quantifier on an assertion")
            # Backtracking leaves such a loop by rules that depend on its past.
            if repeat.most not in (0, 1) and can_be_empty(atom):
                raise self._refusal("a repeat of something that can match nothing")
            # Oniguruma folds the two into one, which may prefer another match than they would.
            if isinstance(atom, Repeat) and (atom.lazy or repeat.lazy):
                raise self._refusal("a quantifier directly on another, where one is lazy")
            if options.ignores_case and repeat.least > 1 and self._last_folded in ("s", "f"):
                raise self._refusal("(?i) on letters that a ligature matches")
            is_symbol = self._regex[self._at - 1] != "}" and not repeat.lazy
            atom = self._possessive(repeat) if is_symbol and self._take("+") else repeat
        self._depth = depth
        return atom

    def _quantifier(self, atom: Expression) -> Repeat | None:
        if self._peek() in _QUANTIFIERS:
            return Repeat(atom, *_QUANTIFIERS[self._next("")], lazy=self._take("?"))
        if not (interval := self._match(_INTERVAL)):
            return None
        low, high = interval[1] or "0", interval[2] or interval[3]
        if len(interval[0]) > 20 or max(int(low), int((high or ",")[1:] or 0)) > _MOST_REPEATS:
            raise self._refusal(f"a repeat count above {_MOST_REPEATS:,}")
        if high is None:
            # After {n}, a "?" is a quantifier of its own.
            return Repeat(atom, int(low), int(low))
        most = int(high[1:]) if high[1:] else None
        if most is not None and most < int(low):
            raise self._refusal("an interval whose bounds are in the wrong order")
        return Repeat(atom, int(low), most, lazy=self._take("?"))

    def _possessive(self, repeat: Repeat) -> Expression:
        """It gives nothing back: it stops only at its limit, or where its character does not follow."""
        if not isinstance(repeat.body, CharacterSet):
            raise self._refusal("a possessive quantifier on more than one character")
        stop = Look(repeat.body, negated=True)
        if repeat.most == 1:
            return Concatenation((Alternation((repeat.body, stop)),))
        return Concatenation((repeat, stop))

    def _atom(self, options: _Options) -> Expression:
        if self._peek() in _QUANTIFIERS or _INTERVAL.match(self._regex, self._at):
            raise self._refusal("a quantifier with nothing to repeat")
        match character := self._next(""):
            case "(":
                return self._group(options)
            case "[":
                return self._brackets(options)
            case ".":
                return sets.ANY if options.dot_matches_newline else _NOT_NEWLINE
            case "^":
                return _LINE_START
            case "$":
                return _LINE_END
            case "\\" if self._peek() in _ESCAPED_EXPRESSIONS:
                return _ESCAPED_EXPRESSIONS[self._next("")]
        member = self._escape() if character == "\\" else character
        if isinstance(member, CharacterSet):
            return member
        if not options.ignores_case:
            return CharacterSet(member)
        if self._last_folded + member.lower() in _LIGATURES:
            raise self._refusal("(?i) on letters that a ligature matches")
        self._last_folded = member.lower()
        return self._in_both_cases(CharacterSet(member))

    def _group(self, options: _Options) -> Expression:
        look = self._match(_LOOK)
        if not look and self._peek(2) != "?)" and (switch := self._match(_OPTIONS)):
            on, off = switch[1], switch[2] or ""
            flags = zip("im", options, strict=True)
            options = _Options(*((was or name in on) and name not in off for name, was in flags))
            if switch[3] == ")":
                # It holds up to the end of the enclosing group, whose later options become its own.
                return self._alternatives(options)
        elif not look and not self._match(_NAMED_GROUP) and self._take("?"):
            raise self._refusal(_REFUSED_GROUPS.get(self._peek(), f"the group '(?{self._peek()}'"))
        body = self._alternatives(options)
        if not self._take(")"):
            raise self._refusal("a '(' that is never closed")
        if not look:
            return body
        if look[1] and not isinstance(body, CharacterSet):
            raise self._refusal("a look-behind at anything but one character")
        return Look(body, behind=bool(look[1]), negated=look[2] == "!")

    def _escape(self) -> str | CharacterSet:
        """What follows a backslash, where it means the same inside and outside brackets."""
        if code := self._match(_CODE_POINT):
            point = int(code[code.lastindex or 0], 8 if code[4] else 16)
            if point > 0x10FFFF or 0xD800 <= point < 0xE000:
                raise self._refusal("an escape that is no character")
            return chr(point)
        if named := self._match(_PROPERTY):
            if not (found := sets.of_property(named[3])):
                raise self._refusal(f"the property {named[3]!a:.40}")
            return sets.complement(found) if (named[1] == "P") != bool(named[2]) else found
        character = self._next("a backslash with nothing after it")
        if character.isascii() and (found := sets.ESCAPED.get(character.lower())):
            return sets.complement(found) if character.isupper() else found
        if character.isascii() and character.isalnum() and character not in _CONTROLS:
            raise self._refusal(_REFUSED_ESCAPES.get(character, f"the escape \\{character}"))
        return _CONTROLS.get(character, character)

    def _brackets(self, options: _Options) -> CharacterSet:
        self._descend()
        negated, first = self._take("^"), self._at
        # The operands of "&&", each with its members.
        operands: list[list[CharacterSet]] = [[]]
        while self._at == first or not self._take("]"):
            if self._take("&&"):
                operands.append([])
            else:
                operands[-1].append(self._bracket_member())
        self._depth -= 1
        if not all(operands):
            raise self._refusal("a '&&' without two sides")
        members = sets.intersection([sets.union(operand) for operand in operands])
        members = self._in_both_cases(members) if options.ignores_case else members
        return sets.complement(members) if negated else members

    def _bracket_member(self) -> CharacterSet:
        low = self._bracket_item()
        if self._peek() != "-" or self._peek(2) == "-]":
            return CharacterSet(low) if isinstance(low, str) else low
        self._at += 1
        high = "" if self._peek(2) == "&&" else self._bracket_item()
        if not (isinstance(low, str) and isinstance(high, str) and low <= high):
            raise self._refusal("a range that does not run from one character up to another")
        return sets.between(low, high)

    def _bracket_item(self) -> str | CharacterSet:
        if posix := self._match(_POSIX_CLASS):
            if not (found := sets.POSIX.get(posix[2])):
                raise self._refusal(f"the class [:{posix[2]:.40}:]")
            return sets.complement(found) if posix[1] else found
        if self._peek(2) == "[:":
            raise self._refusal("a '[:' inside brackets that starts no class")
        character = self._next("a '[' that is never closed")
        if character == "[":
            return self._brackets(_Options())
        return self._escape() if character == "\\" else character

    def _in_both_cases(self, members: CharacterSet) -> CharacterSet:
        if members != CharacterSet(members.listed) or not members.listed.isascii():
            raise self._refusal("(?i) on anything but ASCII characters")
        letters = members.listed + members.listed.swapcase()
        # The long s and the Kelvin sign fold to ASCII letters.
        return replace(members, listed=letters + "\u017f" * ("s" in letters) + "\u212a" * ("k" in letters))
