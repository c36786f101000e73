"""Finds the characters that a batch lost, without slowing down a corpus that loses none, or very many."""

from __future__ import annotations

import numpy as np
import torch

from gputok.encoding.audit import Audit
from gputok.encoding.compiled_tokenizer import CompiledTokenizer
from gputok.io.arrays import Bytes, Ids, Integers

_ASCII = 128


class LossFinder:
    """Gives what `Tokenizer.audit` would. That takes about 0.2 s a megabyte for text that has a loss."""

    def __init__(self, compiled: CompiledTokenizer) -> None:
        self._compiled = compiled
        self._unk_id = compiled.definition.model.unk_id
        self._alone = compiled.audit([chr(byte) for byte in range(_ASCII)])
        self._added = {frozenset(token.content.lower()) for token in compiled.definition.added_tokens}
        self._is_context_free = compiled.loses_without_context

    def find(self, data: Bytes, starts: Integers, lengths: Integers, ids: Ids) -> Audit:
        """`ids` are those that the spans became."""
        is_ascii = data.max(initial=0) < _ASCII
        has_unknown = self._unk_id is not None and bool((ids == self._unk_id).any())
        if is_ascii and not has_unknown and not self._alone.dropped:
            return Audit()
        # With an id for every byte a loss is unlikely, and on clean text the audit is the faster way.
        is_suspect = has_unknown or len(ids) < lengths.sum()
        if is_ascii and is_suspect and self._is_context_free:
            text = _joined(data, starts, lengths)
            counts = np.bincount(np.frombuffer(text, np.uint8))
            present = {chr(byte): int(counts[byte]) for byte in np.flatnonzero(counts)}
            letters = {character.lower() for character in present}
            if not any(token <= letters for token in self._added):
                return self._from_counts(present, text, lengths.cumsum())
        return self._compiled.audit_bytes(*map(torch.from_numpy, (data, lengths, starts)))

    def _from_counts(self, present: dict[str, int], text: bytes, ends: Integers) -> Audit:
        found = Audit()
        for character in present.keys() & self._alone.first.keys():
            counter = found.unknown if character in self._alone.unknown else found.dropped
            counter[character] = present[character]
            at = text.index(ord(character))
            row = int(np.searchsorted(ends, at, side="right"))
            found.first[character] = row, at - (int(ends[row - 1]) if row else 0)
        return found


def _joined(data: Bytes, starts: Integers, lengths: Integers) -> bytes:
    ends = starts + lengths
    if np.array_equal(starts[1:], ends[:-1]):
        return data[starts[0] : ends[-1]].tobytes()
    view = data.data
    return b"".join([view[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)])
