"""The text rules run one after another in Python, as the reference runs them.

This is the slow twin of scan. It serves the few texts that the tables flag as beyond them.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from gputok.compiler import unicode
from gputok.compiler.normalized import REORDERED
from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.definition.character_sets import SPACE, WORD
from gputok.definition.fields import unsupported
from gputok.definition.types import (
    AddedToken,
    CharacterSet,
    Charsmap,
    Decompose,
    Definition,
    MapUnicode,
    NormalizerStep,
    PostProcessor,
    ReplaceRun,
    ReplaceSet,
    ReplaceText,
    RequireAscii,
    Strip,
    Substitute,
)
from gputok.errors import UnsupportedTokenizerError

Span = tuple[int, int]
_MOST_GROWTH = 1024


class Text(NamedTuple):
    """Characters, each with the span of the original bytes that it came from."""

    characters: str
    spans: list[Span]

    def cut(self, start: int, stop: int) -> Text:
        return Text(self.characters[start:stop], self.spans[start:stop])


class Match(NamedTuple):
    id: int
    span: Span


def read_utf8(data: bytes) -> Text:
    characters = data.decode(errors="surrogateescape")
    spans, position = [], 0
    for character in characters:
        spans.append((position, position := position + len(character.encode(errors="surrogateescape"))))
    return Text(characters, spans)


def normalize(text: Text, steps: tuple[NormalizerStep, ...]) -> Text:
    longest = _MOST_GROWTH * len(text.characters)
    for step in steps:
        if isinstance(step, Strip):
            start = _skip_spaces(text.characters, 0, 1) if step.left else 0
            stop = _skip_spaces(text.characters, len(text.characters), -1) if step.right else len(text.spans)
            text = text.cut(start, stop)
        elif isinstance(step, RequireAscii):
            _require_ascii(text.characters, step.normalizer)
        elif isinstance(step, Decompose | Charsmap):
            edits = (
                _decomposed(text.characters)
                if isinstance(step, Decompose)
                else _mapped(text.characters, step)
            )
            _require_at_most(len(edits), longest)
            text = _edited(text, edits)
        else:
            forms = _forms(text.characters, step)
            _require_at_most(sum(map(len, forms)), longest)
            text = Text("".join(forms), [s for form, s in zip(forms, text.spans, strict=True) for _ in form])
    return text


def _require_at_most(length: int, longest: int) -> None:
    if length > longest:
        raise unsupported(f"a normalizer that makes a text over {_MOST_GROWTH:,} times as long")


def _require_ascii(characters: str, normalizer: str) -> None:
    if other := re.search(r"[^\0-\x7f]", characters):
        raise UnsupportedTokenizerError(
            f"gputok runs the normalizer {normalizer} only on ASCII text, and a text holds {other[0]!a} "
            f"(U+{ord(other[0]):04X}): remove or replace such characters first"
        )


class _Edit(NamedTuple):
    """A character of the result, as the reference notes it for the offsets."""

    character: str
    # How many characters of the input it uses up. It takes the first one's span, or with none the last span.
    uses: int


def _edited(text: Text, edits: list[_Edit]) -> Text:
    spans, at = [], 0
    for edit in edits:
        spans.append(text.spans[at if edit.uses else max(at - 1, 0)])
        at += edit.uses
    return Text("".join(edit.character for edit in edits), spans)


def _decomposed(characters: str) -> list[_Edit]:
    table = unicode.translation("nfd")
    edits = [_Edit(part, at == 0) for c in characters for at, part in enumerate(table.get(ord(c), c))]
    marks = {c for c, _ in set(edits) if unicode.contains(REORDERED, c)}
    # A combining class never changes, so Python's is right for every mark that the reference knows.
    return [
        edit
        for are_marks, run in groupby(edits, lambda edit: edit.character in marks)
        for edit in (
            sorted(run, key=lambda edit: unicodedata.combining(edit.character)) if are_marks else run
        )
    ]


def _mapped(characters: str, step: Charsmap) -> list[_Edit]:
    """What vanishes is used up by the character before it. At the start, the reference loses count."""
    edits: list[_Edit] = []
    for old in re.findall("(?s)\r\n|." if "\r\n" in step.replacements else "(?s).", characters):
        new = step.replacements.get(old, old)
        edits += [_Edit(character, at < len(old)) for at, character in enumerate(new)]
        if edits and len(new) < len(old):
            edits[-1] = edits[-1]._replace(uses=edits[-1].uses + len(old) - len(new))
    return edits


def _forms(
    characters: str, step: MapUnicode | Substitute | ReplaceSet | ReplaceRun | ReplaceText
) -> list[str]:
    """What each character becomes. A replacement of several belongs to the last of them."""
    match step:
        case MapUnicode(table):
            translation = unicode.translation(table)
            return [translation.get(ord(c), c) for c in characters]
        case Substitute(replacements):
            return [replacements.get(c, c) for c in characters]
        case ReplaceSet(members, content, surround):
            hits = {c for c in set(characters) if unicode.contains(members, c)}
            return [
                c if c not in hits else content + c + content if surround else content for c in characters
            ]
        case ReplaceRun(character, shortest):
            pattern = f"{re.escape(character)}{{{shortest},}}"
        case ReplaceText(literal):
            pattern = re.escape(literal)
    forms = list(characters)
    for found in re.finditer(pattern, characters):
        forms[found.start() : found.end()] = [""] * (len(found[0]) - 1) + [step.content]
    return forms


def _skip_spaces(characters: str, position: int, direction: int) -> int:
    """The first position from `position` that has no whitespace next to it in `direction`."""
    look = min(direction, 0)
    while 0 <= position + look < len(characters) and unicode.contains(SPACE, characters[position + look]):
        position += direction
    return position


def normalized_tokens(definition: Definition) -> dict[str, AddedToken]:
    """The added tokens that are matched after the normalizer, by their normalized form."""
    tokens: dict[str, AddedToken] = {}
    for token in definition.added_tokens:
        if token.normalized:
            form = normalize(read_utf8(token.content.encode()), definition.normalizer).characters
            if not form:
                raise unsupported(f"the added token {token.content!a:.60}, which normalizes to nothing,")
            if tokens.setdefault(form, token) is not token:
                twins = f"{tokens[form].content!a:.60} and {token.content!a:.60}"
                raise unsupported(f"the added tokens {twins}, which normalize to the same text,")
    return tokens


class _Matcher:
    """One pass of added tokens: the leftmost match wins, then the longest."""

    def __init__(self, tokens: dict[str, AddedToken], post_processor: PostProcessor) -> None:
        self._tokens = tokens
        self._post_processor = post_processor
        self._sizes = sorted({len(form) for form in tokens}, reverse=True)
        self._firsts = {form[0] for form in tokens}

    def _candidates(self, characters: str) -> Iterator[tuple[int, int, AddedToken]]:
        stop = 0
        for start, character in enumerate(characters):
            if start >= stop and character in self._firsts:
                slices = (characters[start : start + size] for size in self._sizes)
                if form := next((form for form in slices if form in self._tokens), None):
                    stop = start + len(form)
                    yield start, stop, self._tokens[form]

    def split(self, text: Text) -> Iterator[Text | Match]:
        characters, done = text.characters, 0
        for start, stop, token in self._candidates(characters):
            neighbours = characters[max(start - 1, 0) : start] + characters[stop : stop + 1]
            if token.single_word and any(unicode.contains(WORD, c) for c in neighbours):
                continue
            bare = (max(start, done), stop)
            # Neither walk goes over what is done, so that many tokens in one run of whitespace stay linear.
            if token.lstrip:
                start = done + _skip_spaces(characters[done:start], max(start - done, 0), -1)
            if token.rstrip:
                stop = _skip_spaces(characters, max(stop, done), 1)
            if start >= stop:
                # The reference fails on this text too, or drops the token: an earlier one swallowed it.
                if start > stop:
                    raise ValueError(
                        f"the added token {token.content!a} lies in whitespace that another strips"
                    )
                continue
            if done < start:
                yield text.cut(done, start)
            first, last = start, stop
            if self._post_processor.trim_offsets and bare[0] < bare[1]:
                is_prefix_space = self._post_processor.keeps_prefix_space and (start, bare[0]) == (0, 1)
                first, last = start if is_prefix_space and not text.spans[0][0] else bare[0], bare[1]
            yield Match(token.id, (text.spans[first][0], text.spans[last - 1][1]))
            done = stop
        if done < len(characters):
            yield text.cut(done, len(characters))


class TextRules:
    """The added tokens and the normalizer of one tokenizer."""

    def __init__(
        self, definition: Definition, normalized: dict[str, AddedToken], removed: list[CharacterSet]
    ) -> None:
        """`removed` are the characters that splits take away, if no split stage follows to do that."""
        self._definition, self._removed = definition, CharacterSet(parts=tuple(removed))
        raw = {token.content: token for token in definition.added_tokens if not token.normalized}
        self._raw = _Matcher(raw, definition.post_processor)
        self._normalized = _Matcher(normalized, definition.post_processor)

    def segments(self, data: bytes) -> Iterator[Text | Match]:
        """Added tokens, and the gaps between them."""
        for outer in self._raw.split(read_utf8(data)):
            if isinstance(outer, Match):
                yield outer
                continue
            for gap in self._normalized.split(normalize(outer, self._definition.normalizer)):
                if isinstance(gap, Text):
                    gap = normalize(gap, (ReplaceSet(self._removed, ""),)) if self._removed.parts else gap
                    gap = _as_bytes(gap) if self._definition.pre_tokenizer.byte_level else gap
                yield gap


def _as_bytes(text: Text) -> Text:
    forms = [character.encode(errors="surrogateescape") for character in text.characters]
    characters = "".join(BYTE_CHARACTERS[byte] for form in forms for byte in form)
    return Text(characters, [span for form, span in zip(forms, text.spans, strict=True) for _ in form])
