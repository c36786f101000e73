"""Ids that are already tokenized, placed by the same plan as any others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gputok.data.draws import rekeyed
from gputok.data.raw_batch import Sequences, Stored, are_chunks
from gputok.definition.types import Template
from gputok.encoding.compiled_tokenizer import CompiledTokenizer
from gputok.encoding.options import Request
from gputok.io.arrays import Integers
from gputok.kernels.contract import Spans
from gputok.kernels.device import upload


class StoredPlacer:
    """Takes the ends off each row and puts them back as a template, so that truncation keeps them.

    The ends are the ids that the corpora of `stored` have around every row. Without a corpus there are none,
    and chunks have none.
    """

    def __init__(
        self,
        compiled: CompiledTokenizer,
        stored: Stored,
        options: dict[str, Any],
        complete: Callable[[Request], Request],
    ) -> None:
        """`complete` adds to a request what only a loader asks for, such as the objective."""
        self._compiled, self._options, self._complete = compiled, options, complete
        self.before, self.after = _row_ends(compiled, stored)
        self.is_chunked = are_chunks(stored)
        if self.is_chunked:
            _check_options_for_chunks(options, bool(self.before + self.after))
            self.before = self.after = ()
        self.ends = len(self.before) + len(self.after)
        types = compiled.definition.post_processor.single.text_types
        before, after = (tuple((token, types[0]) for token in end) for end in (self.before, self.after))
        template = Template(before=before, after=after, text_types=types)
        self.request = complete(compiled.encoder.request_for_stored(options, template))

    def _check_ends_for_text(self) -> None:
        """Sequences get the tokenizer's template, so to cut or mark rows, stored ones must have it too."""
        is_alike = (list(self.before), list(self.after)) == self._compiled.template_ends
        lacks_template = self._options.get("add_special_tokens") is False
        if not is_alike and (self.request.strategy or self.request.extras or (lacks_template and self.ends)):
            raise ValueError(
                "these stored ids have other special tokens around a row than the sequences that they are "
                "mixed with. Encode them with the tokenizer's own, or leave out truncation, "
                "add_special_tokens=False, return_special_tokens_mask and return_token_type_ids"
            )

    def _with_text_encoded(self, rows: Sequences) -> Sequences:
        """Tokenizes the rows that are still bytes, on the host."""
        assert rows.are_text is not None
        self._check_ends_for_text()
        ids, numbers = np.split(rows.data.numpy(), rows.starts[1:]), np.flatnonzero(rows.are_text)
        texts = tuple(ids[number].astype(np.uint8).tobytes() for number in numbers)
        # A template that stands for the ends is taken off again, if it is not wanted.
        has_template = bool(self.ends) or self._options.get("add_special_tokens") is not False
        options = {
            "padding": False,
            "return_tensors": "np",
            "add_special_tokens": has_template,
            "verbose": False,
        }
        encoder = self._compiled.encoder
        for number, row in zip(
            numbers, encoder.encode(texts, encoder.request(options, False)).input_ids, strict=True
        ):
            ids[number] = row
        encoded = Sequences.of_ids(ids)
        if rows.breaks is None:
            return encoded
        owners = rows.starts.searchsorted(rows.breaks, "right") - 1
        return replace(encoded, breaks=rows.breaks + (encoded.starts - rows.starts)[owners])

    def _for_rows(self, rows: Sequences) -> StoredPlacer:
        """This placer or, for rows from which a user's dataset has cut the ends, one that adds none."""
        if self.is_chunked and rows.lengths.max() > self.request.budget:
            raise ValueError(
                "truncation would drop the end of every chunk: make Chunks of that length instead"
            )
        if self._have_ends(rows):
            return self
        if not self.request_for_whole_rows(rows.lengths):
            raise ValueError(
                "the dataset has changed the ends of rows of Shards, so their special tokens cannot be told "
                "from the rest. Leave the rows whole, or leave out truncation, add_special_tokens=False, "
                "return_special_tokens_mask and return_token_type_ids"
            )
        return self._without_ends

    def request_for_whole_rows(self, lengths: Integers) -> Request | None:
        """One that places rows as they are, ends and all. None if the options need to know the ends."""
        request = self._without_ends.request
        needs_ends = self.request.fixed != self.ends or request.extras or lengths.max() > request.budget
        return None if needs_ends else request

    def _have_ends(self, rows: Sequences) -> bool:
        if rows.lengths.min() < self.ends:
            return False
        ids = rows.data.numpy()
        firsts = ids[rows.starts[:, None] + np.arange(len(self.before))]
        lasts = ids[(rows.starts + rows.lengths)[:, None] + np.arange(-len(self.after), 0)]
        return bool((firsts == self.before).all() and (lasts == self.after).all())

    @cached_property
    def _without_ends(self) -> StoredPlacer:
        return StoredPlacer(self._compiled, frozenset(), self._options, self._complete)

    def prepare(
        self, rows: Sequences, keys: Integers, bounds: list[int]
    ) -> tuple[Spans, Request, Integers, list[int]]:
        """The rows without their ends, the request that puts those back, and the rows' keys and `bounds`."""
        rows = rows if rows.are_text is None else self._with_text_encoded(rows)
        placer = self._for_rows(rows)
        rows, keys, bounds = self.as_rows(rows, keys, bounds)
        starts, counts = rows.starts + len(placer.before), rows.lengths - placer.ends
        ids = Spans(
            rows.data,
            torch.from_numpy(starts),
            torch.from_numpy(counts),
            int(counts.max()),
            int(counts.sum()),
        )
        return ids, placer.request, keys, bounds

    def as_rows(
        self, samples: Sequences, keys: Integers, bounds: list[int]
    ) -> tuple[Sequences, Integers, list[int]]:
        """A packed chunk becomes its stored rows, each with its own key, or all would be masked alike."""
        if not (self.is_chunked and self.request.shape == "packed"):
            return samples, keys, bounds
        if samples.breaks is None:
            raise ValueError(
                "the dataset has changed the samples of Chunks, so it is not known where their stored rows "
                "start. Hand the arrays on as they are, or leave out packed=True"
            )
        rows, owners = samples.split_at_breaks()
        offset_keys = (keys[owners] + rows.starts - samples.starts[owners]).view(np.uint64)
        return rows, rekeyed(offset_keys, 1).view(np.int64), owners.searchsorted(bounds).tolist()


def sent_to(ids: Spans, device: torch.device) -> Spans:
    """For the back ends that work on tensors. Few of torch's operations take unsigned types beyond uint8."""
    assert ids.starts is not None
    first, end = int(ids.starts.min()), int((ids.starts + ids.lengths).max())
    data = ids.data.numpy()[first:end]
    if data.dtype == np.uint16 and data.view(np.int16).min(initial=0) >= 0:
        data = data.view(np.int16)
    elif data.dtype.kind == "u" and data.itemsize > 1:
        data = data.astype(np.int32)
    return ids._replace(data=upload(data, device), starts=ids.starts - first)


def _check_options_for_chunks(options: dict[str, Any], has_ends: bool) -> None:
    if has_ends and (options.get("add_special_tokens") is False or options.get("return_special_tokens_mask")):
        raise ValueError(
            "Chunks have special tokens wherever the stored rows did, so these cannot be left out or marked. "
            "Leave out add_special_tokens=False and return_special_tokens_mask, or encode with "
            "--no-special-tokens"
        )


def _row_ends(compiled: CompiledTokenizer, stored: Stored) -> tuple[tuple[int, ...], tuple[int, ...]]:
    ends = set()
    for source in filter(None, stored):
        source.manifest.check_tokenizer(compiled.fingerprint, source.path)
        before, after = source.manifest.options.row_ends(compiled.template_ends)
        ends.add((tuple(before), tuple(after)))
    if len(ends) > 1:
        raise ValueError(
            "Shards can be joined only to Shards with the same special and end-of-document tokens"
        )
    return ends.pop() if ends else ((), ())
