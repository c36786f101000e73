"""Turns rows of ids back into FASTA."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gputok.io.arrays import Ids
from gputok.io.shards.rows import Labels, Rows
from gputok.tokenizer import Tokenizer, compiled_of

_IDS_AT_ONCE = 1 << 22


class RowDecoder:
    """`before` and `after` are taken off each row that has them. Any other token is written as its text."""

    def __init__(self, tok: Tokenizer, before: list[int], after: list[int]) -> None:
        self._tok = tok
        self._before, self._after = before, after
        definition = compiled_of(tok).definition
        self._known = np.array([*definition.vocab.values(), *before, *after])
        frames = definition.pre_tokenizer.frames
        self._overlap = frames.size - frames.stride if frames else 0
        added = {token.id for token in definition.added_tokens} | {definition.model.unk_id}
        # The k-mers that repeat the end of the k-mer before them.
        self._overlapping = {
            number: token
            for token, number in definition.vocab.items()
            if frames and self._overlap and len(token) == frames.size and number not in added
        }

    def to_fasta(self, batch: Rows, source: str) -> Iterator[str]:
        """Each sequence stands on one line: wrapping could start a line with the `>` of a token."""
        self._check_ids(batch.ids, source)
        rows = [self._without_template(row) for row in batch.split()]
        headers = _headers(batch.labels())
        if self._overlap or len(batch.ids) > 2 * _IDS_AT_ONCE:
            for header, row in zip(headers, rows, strict=True):
                segments = self._spell_in_segments(row)
                yield _opening(header, next(segments, ""), source)
                yield from map(_one_line, segments)
                yield "\n"
        else:
            texts = self._tok.batch_decode(rows, plain=True)
            yield "".join(_opening(*record, source) + "\n" for record in zip(headers, texts, strict=True))

    def _check_ids(self, ids: Ids, source: str) -> None:
        for start in range(0, len(ids), _IDS_AT_ONCE):
            segment = ids[start : start + _IDS_AT_ONCE]
            if len(strange := segment[~np.isin(segment, self._known)]):
                raise ValueError(f"{source} holds the id {strange[0]}, which this tokenizer does not have")

    def _without_template(self, row: Ids) -> Ids:
        if row[: len(self._before)].tolist() == self._before:
            row = row[len(self._before) :]
        if self._after and row[-len(self._after) :].tolist() == self._after:
            row = row[: -len(self._after)]
        return row

    def _spell_in_segments(self, row: Ids) -> Iterator[str]:
        previous = None
        for start in range(0, len(row), _IDS_AT_ONCE):
            segment = row[start : start + _IDS_AT_ONCE]
            if not self._overlap:
                yield self._tok.decode(segment, plain=True)
                continue
            texts = []
            for number in segment.tolist():
                if (kmer := self._overlapping.get(number)) is None:
                    texts.append(self._tok.decode([number], plain=True))
                else:
                    texts.append(kmer[self._overlap :] if previous in self._overlapping else kmer)
                previous = number
            yield "".join(texts)


def _one_line(text: str) -> str:
    return text.replace("\n", " ").replace("\r", " ").replace("\0", " ")


def _opening(header: str, text: str, source: str) -> str:
    text = _one_line(text)
    if (first := text.lstrip()[:1]) in (">", ";"):
        raise ValueError(f"{source}: FASTA cannot hold {header!r}: its sequence starts with {first!r}")
    return f">{header}\n{text}"


def _headers(labels: Labels) -> list[str]:
    """A window is named as samtools names a region: from 1, with both ends included."""
    names = list(map(_one_line, labels.names))
    if labels.starts is None or labels.ends is None:
        return names
    headers = []
    for name, start, end in zip(names, labels.starts, labels.ends, strict=True):
        word = "".join(name.split()[:1])
        headers.append(f"{word}:{start + 1}-{end}{name[len(word) :]}" if start < end else name)
    return headers
