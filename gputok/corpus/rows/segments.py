"""Tokenizes a chromosome a segment at a time, with the ids that the whole would give."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gputok.definition.types import Definition
from gputok.encoding.compiled_tokenizer import CompiledTokenizer
from gputok.io.arrays import Bytes, Ids, Integers

# How many places are tried for a cut, and how many tokens after it must agree.
_CANDIDATES = 256


class Segment(NamedTuple):
    start: int
    stop: int
    ids: Ids


class LocatedIds(NamedTuple):
    ids: Ids
    # [N, 2], in bytes from the start of the text.
    offsets: Integers


def encode_in_segments(
    compiled: CompiledTokenizer,
    text: Bytes,
    size: int,
    encode: Callable[[Bytes], Ids],
    locate: Callable[[Bytes], LocatedIds],
) -> Iterator[Segment]:
    """Segments are about `size` bytes, and grow where no cut is safe. Neither function adds a template."""
    definition = compiled.definition
    if compiled.is_per_character and not any(token.normalized for token in definition.added_tokens):
        return _between_characters(definition, text, size, encode)
    if definition.model.kind == "WordPiece" and not definition.model.continuation_prefix:
        # Nothing tells the middle of a word from its start.
        return iter([Segment(0, len(text), encode(text))])
    tables = compiled.tables
    if tables.split.patterns or tables.split.prefix or tables.needs_search:
        # Patterns and Unigram can look any distance ahead, and each segment would get a prefix.
        return iter([Segment(0, len(text), encode(text))])
    return _between_tokens(definition, text, size, locate)


def _between_characters(
    definition: Definition, text: Bytes, size: int, encode: Callable[[Bytes], Ids]
) -> Iterator[Segment]:
    """Any two visible ASCII characters can be parted, unless an added token is near."""
    added = [token.content.encode() for token in definition.added_tokens]
    reach = max(map(len, added), default=1)

    def is_safe(cut: int) -> bool:
        near = text[max(cut - reach, 0) : cut + reach].tobytes()
        return all(32 < byte < 127 for byte in text[cut - 1 : cut + 1]) and not any(t in near for t in added)

    start = 0
    for goal in range(size, len(text), size):
        cuts = range(goal, min(goal + _CANDIDATES, goal + size, len(text)))
        if (cut := next(filter(is_safe, cuts), None)) is not None:
            yield Segment(start, cut, encode(text[start:cut]))
            start = cut
    yield Segment(start, len(text), encode(text[start:]))


def _between_tokens(
    definition: Definition, text: Bytes, size: int, locate: Callable[[Bytes], LocatedIds]
) -> Iterator[Segment]:
    """Cuts at a token well before a segment's end, and keeps the cut only if the next segment agrees.

    Frames, words and longest matches look only a token ahead. For BPE, a run of tokens is the encoding of
    its text exactly if every two neighbours are the encoding of theirs. The two at a cut are, since they
    stood side by side in the segment before.
    """
    margin = 2 * _CANDIDATES + max(map(len, definition.vocab))
    start, stop = 0, size
    tokens = locate(text[:stop])
    promised = tokens.ids[:0]
    while stop < len(text):
        if (index := _restart_token(definition, text[start:stop], tokens, margin)) is not None:
            shift = int(tokens.offsets[index, 0])
            ahead = locate(text[start + shift : stop + size])
            shared = slice(index, index + _CANDIDATES)
            same_ids = np.array_equal(ahead.ids[:_CANDIDATES], tokens.ids[shared])
            if same_ids and np.array_equal(ahead.offsets[:_CANDIDATES] + shift, tokens.offsets[shared]):
                yield Segment(start, start + shift, tokens.ids[:index])
                start, stop, tokens, promised = start + shift, stop + size, ahead, ahead.ids[:1]
                continue
        stop += max(size, (stop - start) // 2)
        tokens = locate(text[start:stop])
        if not np.array_equal(tokens.ids[: len(promised)], promised):
            raise ValueError(
                "this tokenizer looks too far ahead to take a long record in segments: use --window"
            )
    yield Segment(start, len(text), tokens.ids)


def _restart_token(definition: Definition, text: Bytes, tokens: LocatedIds, margin: int) -> int | None:
    """A token at least `margin` from the end, at which reading can start afresh."""
    frames = definition.pre_tokenizer.frames
    last = len(tokens.ids) - margin
    fallback = None
    for index in range(last, max(last - _CANDIDATES, 0), -1):
        start, stop = tokens.offsets[index].tolist()
        letters = text[start:stop].tobytes()
        # Only a token that fills a frame is sure to start one.
        if start and letters.isalnum() and (frames is None or len(letters) == frames.size):
            if frames or not text[start - 1 : start].tobytes().isalnum():
                return index
            # The start of a word suits every model, so the middle of one is only the second choice.
            fallback = fallback or index
    return fallback
