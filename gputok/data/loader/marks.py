"""From a position in each sequence to the column of the token that holds it."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputok.data.raw_batch import Name, Sequences
from gputok.encoding.compiled_tokenizer import CompiledTokenizer
from gputok.encoding.options import Request
from gputok.io.arrays import Integers
from gputok.kernels.contract import Spans
from gputok.kernels.device import download

# The options that decide which tokens a row keeps.
_CUTTING = ("add_special_tokens", "truncation_side")


class MarkLocator:
    def __init__(self, compiled: CompiledTokenizer, options: dict[str, Any]) -> None:
        self._encoder = compiled.encoder
        self._request = asked = self._encoder.request(options, False)
        if asked.overflow:
            raise ValueError("return_overflowing_tokens would spread a variant's window over several rows")
        self._is_per_byte = compiled.is_per_character and not compiled.definition.pre_tokenizer.prefix_space
        with_offsets = {name: options[name] for name in _CUTTING if name in options}
        with_offsets |= {"packed": True, "return_offsets_mapping": True, "truncation": True}
        with_offsets["max_length"] = asked.budget + asked.fixed if asked.strategy else 2**40
        self._with_offsets = self._encoder.request(with_offsets, False)

    def columns(self, name: Name, sequences: Sequences, marks: Integers) -> Integers:
        """int64 [B]. In a packed batch they count from the start of its one row."""
        spans = sequences.spans()
        if self._is_per_byte and self._has_a_token_a_byte(spans, sequences.lengths):
            numbers, lengths = self._by_arithmetic(sequences.lengths, marks)
        else:
            numbers, lengths = self._by_offsets(spans, marks)
        for row in np.flatnonzero(numbers < 0)[:1]:
            remedy = (
                "truncation cuts it off, or the tokenizer drops it. Raise max_length, or shorten the windows"
                if self._request.strategy
                else "the tokenizer drops it. Its audit(texts) counts such characters"
            )
            raise ValueError(f"no token holds position {marks[row]} of {name!r} in row {row}: {remedy}")
        return numbers + _row_starts(self._request, lengths)

    def _has_a_token_a_byte(self, spans: Spans, lengths: Integers) -> bool:
        # No byte gives two tokens, so a row with as many tokens as bytes has one for each.
        counts = self._encoder.backends.on(spans.data.device).tokenize(spans, 0, False).counts()
        return bool((counts == lengths).all())

    def _by_arithmetic(self, counts: Integers, marks: Integers) -> tuple[Integers, Integers]:
        """Each token's number in its unpadded row, or -1; and the rows' lengths."""
        request = self._request
        kept = np.minimum(counts, request.budget)
        numbers = marks - (counts - kept) * request.keep_tail
        is_kept = (numbers >= 0) & (numbers < kept)
        return np.where(is_kept, numbers + len(request.template.before), -1), kept + request.fixed

    def _by_offsets(self, spans: Spans, marks: Integers) -> tuple[Integers, Integers]:
        batch = self._encoder.encode(spans, self._with_offsets)
        bounds = download(batch["cu_seq_lens_q"]).astype(np.int64)
        begins, ends = download(batch["offset_mapping"])[0].T
        wanted = np.repeat(marks, np.diff(bounds))
        # Overlapping k-mers hold a base several times, and the first counts.
        holders = np.append(np.flatnonzero((begins <= wanted) & (wanted < ends)), bounds[-1])
        found = holders[holders.searchsorted(bounds[:-1])]
        return np.where(found < bounds[1:], found - bounds[:-1], -1), np.diff(bounds)


def _row_starts(request: Request, lengths: Integers) -> Integers | int:
    """The column of each row's first token."""
    if request.shape == "packed":
        return np.cumsum(lengths) - lengths
    if request.shape == "ragged" or not request.pad_left:
        return 0
    longest = -(-int(lengths.max()) // request.multiple) * request.multiple
    return (request.width if request.shape == "max_length" else longest) - lengths
