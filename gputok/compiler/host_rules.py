"""The text rules run one after another in Python, as the reference runs them.

This is the slow twin of scan. It serves the few texts that the tables flag as beyond them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from gputok.compiler import unicode
from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.definition.fields import unsupported
from gputok.definition.patterns import SPACE, WORD
from gputok.definition.types import (
    AddedToken,
    Definition,
    MapUnicode,
    NormalizerStep,
    PostProcessor,
    ReplaceRun,
    ReplaceSet,
    ReplaceText,
    SplitCharacters,
    SplitText,
    Strip,
    Substitute,
)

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
        else:
            forms = _forms(text.characters, step)
            if sum(map(len, forms)) > longest:
                raise unsupported(f"a normalizer that makes a text over {_MOST_GROWTH:,} times as long")
            text = Text("".join(forms), [s for form, s in zip(forms, text.spans, strict=True) for _ in form])
    return text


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


def split_words(text: Text, splits: tuple[SplitCharacters | SplitText, ...]) -> list[Text]:
    words = [text]
    for split in splits:
        words = [word.cut(*bounds) for word in words for bounds in _bounds(word.characters, split)]
    return words


def _bounds(characters: str, split: SplitCharacters | SplitText) -> Iterator[Span]:
    if isinstance(split, SplitText):
        matches = [found.span() for found in re.finditer(re.escape(split.literal), characters)]
    else:
        hits = {c for c in set(characters) if unicode.contains(split.characters, c)}
        matches = [(index, index + 1) for index, c in enumerate(characters) if c in hits]
    starts, stops = {start for start, _ in matches}, {stop for _, stop in matches}
    cuts = {"MergedWithPrevious": stops, "MergedWithNext": starts, "Contiguous": starts ^ stops}.get(
        split.behavior, starts | stops
    )
    ordered = sorted(cuts | {0, len(characters)})
    for start, stop in pairwise(ordered):
        if split.behavior != "Removed" or start not in starts:
            yield start, stop


class TextRules:
    """Added tokens, the normalizer and the splits of one tokenizer."""

    def __init__(self, definition: Definition, normalized: dict[str, AddedToken]) -> None:
        self._definition = definition
        raw = {token.content: token for token in definition.added_tokens if not token.normalized}
        self._raw = _Matcher(raw, definition.post_processor)
        self._normalized = _Matcher(normalized, definition.post_processor)

    def segments(self, data: bytes) -> Iterator[Text | Match]:
        """Added tokens and words. With frames the gaps stay whole, since the split stage cuts those."""
        pre_tokenizer = self._definition.pre_tokenizer
        for outer in self._raw.split(read_utf8(data)):
            if isinstance(outer, Match):
                yield outer
                continue
            for gap in self._normalized.split(normalize(outer, self._definition.normalizer)):
                if isinstance(gap, Match) or pre_tokenizer.frames:
                    yield gap
                else:
                    words = split_words(gap, pre_tokenizer.splits)
                    yield from map(_as_bytes, words) if pre_tokenizer.byte_level else words


def _as_bytes(text: Text) -> Text:
    forms = [character.encode(errors="surrogateescape") for character in text.characters]
    characters = "".join(BYTE_CHARACTERS[byte] for form in forms for byte in form)
    return Text(characters, [span for form, span in zip(forms, text.spans, strict=True) for _ in form])
