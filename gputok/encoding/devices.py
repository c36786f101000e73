"""Tokenizing with a back end that keeps its tokens in tensors: Triton, or plain torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gputok.encoding.batch import Batch
from gputok.encoding.guard import Guard
from gputok.encoding.host import Host, HostSource
from gputok.kernels import tables as t
from gputok.kernels.contract import DeviceBackend, DeviceTokens, PlainRow, Spans
from gputok.kernels.device import COUNTS, SOURCES, download, upload
from gputok.kernels.native.backend import NativeTokens
from gputok.kernels.tables import Int64s, Tables

# Scratch memory for up to this many bytes is not worth a wait to learn that less would do.
_FREE_CAPACITY = 2**26
_HEADER_BYTES = 3 * 8


class DeviceRoute:
    def __init__(
        self,
        backend: DeviceBackend,
        name: str,
        device: torch.device,
        tables: Tables,
        host: Host,
        guard: Guard,
    ) -> None:
        self._backend, self.device, self._host, self._guard = backend, device, host, guard
        self._joins = not tables.scan_gives_ids
        self._needs_scratch = self._joins or name == "torch"
        self._sequential = tables.possible_flags & t.SEQUENTIAL
        self._may_wait = guard.byte_flags | self._host_flags(False)

    def _host_flags(self, offsets: bool) -> int:
        return self._sequential | self._host.rule_flags(offsets)

    def from_host(self, source: HostSource, watch: int, offsets: bool, is_pair: bool) -> DeviceTokens:
        """The host sees every byte anyway, so it notes what it can, and nobody has to ask the device."""
        texts = () if isinstance(source, Spans) else source
        for_host = self._host_flags(offsets)
        survey = self._host.read(source, watch | for_host, False, True, is_pair)
        if self._guard.strict and self._joins:
            # Only a join can find a word that is unknown although its letters are known.
            self._guard.check(self._host.tokenize(source, watch, False, is_pair), texts, is_pair)
        elif survey.core.flags & watch:
            self._guard.check(survey, texts, is_pair)
        data, header = self._send(survey)
        if not survey.core.scanned and not offsets:
            tokens = self._backend.adopt_direct(data, header)
        else:
            longest = int(survey.sizes().max())
            spans = Spans(data, header[SOURCES], header[COUNTS], longest, survey.core.byte_count)
            tokens = self._backend.tokenize(spans, 0, offsets)
        if survey.core.flags & for_host:
            self._redo_on_host(tokens, survey.raising(for_host), survey.core.text_bytes, offsets)
        elif not self._joins or not survey.core.scanned:
            tokens.assume_counts(survey.counts())
        return tokens

    def plain_rows(self, spans: Spans, row: PlainRow) -> Batch | None:
        """The shortest way through, for the calls that are too small to hide any other."""
        rows = None if self._may_wait else self._backend.plain_rows(spans, row)
        return None if rows is None else Batch(input_ids=rows[0], attention_mask=rows[1])

    def from_device(self, spans: Spans, offsets: bool) -> DeviceTokens:
        is_unbounded = spans.starts is not None and spans.longest == spans.data.shape[0]
        if self._needs_scratch and is_unbounded and spans.capacity > _FREE_CAPACITY:
            spans = _measured(spans)
        watch = self._guard.byte_flags | self._host_flags(offsets)
        tokens = self._backend.tokenize(spans, watch, offsets)
        if watch and len(flagged := tokens.flagged()):
            texts = dict(zip(flagged.tolist(), _fetch(spans, flagged), strict=True))
            if self._guard.strict:
                checked = self._host.tokenize(tuple(texts.values()), self._guard.byte_flags, False)
                self._guard.check(checked, (), False, list(texts))
            self._redo_on_host(tokens, flagged, texts.__getitem__, offsets)
        return tokens

    def _send(self, survey: NativeTokens) -> tuple[torch.Tensor, torch.Tensor]:
        """The header and the bytes cross the bus in one copy."""
        split = _HEADER_BYTES * survey.core.count
        parcel = torch.empty(
            split + survey.core.byte_count,
            dtype=torch.uint8,
            device="cpu",
            pin_memory=self.device.type == "cuda",
        )
        array = parcel.numpy()
        survey.core.gather(array[:split], array[split:])
        if self.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a CUDA graph cannot capture text on the host; pass GPU tensors to encode_bytes"
            )
        parcel = parcel.to(self.device, non_blocking=True)
        return parcel[split:], parcel[:split].view(torch.int64).view(3, -1)

    def _redo_on_host(
        self, tokens: DeviceTokens, numbers: Int64s, text_of: Callable[[int], bytes], offsets: bool
    ) -> None:
        tokens.replace(numbers, *self._host.flat_tokens(tuple(map(text_of, numbers.tolist())), offsets))


def _clamped(spans: Spans) -> tuple[Any, Any]:
    """Starts and lengths on the host, as the kernels read them."""
    size, lengths = spans.data.shape[0], download(spans.lengths)
    starts = (
        np.arange(len(lengths)) * spans.longest
        if spans.starts is None
        else download(spans.starts).clip(0, size)
    )
    return starts, lengths.clip(0, np.minimum(spans.longest, size - starts))


def _measured(spans: Spans) -> Spans:
    """Spans of a genome could each be all of it. Only their lengths say how much scratch they need."""
    if spans.data.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "with this vocabulary or back end, spans of a large tensor need a wait to size scratch memory, "
            "which a CUDA graph cannot make; gather them into a padded [B, L] tensor first"
        )
    lengths = download(spans.lengths).clip(0, spans.longest)
    return spans._replace(longest=int(lengths.max()), capacity=int(lengths.sum()))


def _fetch(spans: Spans, numbers: Int64s) -> list[bytes]:
    starts, lengths = (values[numbers] for values in _clamped(spans))
    ends = np.cumsum(lengths)
    positions = np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1])
    data = download(spans.data[upload(positions, spans.data.device)]).tobytes()
    return [data[end - length : end] for end, length in zip(ends.tolist(), lengths.tolist(), strict=True)]
