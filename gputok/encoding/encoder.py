"""One call from start to end: choose the back end, tokenize, plan the rows, place them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from gputok.compiler.compile import Compiled
from gputok.definition.types import Definition, Template
from gputok.encoding.audit import Auditor
from gputok.encoding.backends import Backends
from gputok.encoding.batch import Batch
from gputok.encoding.fixes import Fixes
from gputok.encoding.guard import Guard
from gputok.encoding.inputs import flat, immutable_texts, shaped_spans
from gputok.encoding.offsets import OffsetFinder, untrimmable_id
from gputok.encoding.options import Request, indexed_device, resolve
from gputok.encoding.outputs import NoTokens, as_numpy, assemble
from gputok.encoding.planning import (
    fixed_layout,
    longest_row,
    plan_layout,
    require_room_on_host,
    row_lengths,
)
from gputok.encoding.sizes import require_host_memory
from gputok.kernels.contract import (
    IDS,
    Backend,
    Layout,
    Outputs,
    Spans,
    Texts,
    Tokens,
    flat_layout,
    place_plain,
)
from gputok.kernels.device import CPU, download, is_gpu
from gputok.kernels.native.backend import NativeBackend, NativeTokens
from gputok.kernels.tables import Int32s, Int64s
from gputok.loading.source import Source
from gputok.losses import Fix

_STAY = nullcontext()
_MOST_REMEMBERED_REQUESTS = 256
# What the host's rules take as Python runs them, measured.
_RULE_BYTES_PER_BYTE = 180
_TOO_LONG_FOR_RULES = "one text needs a host rule (see the tokenizer's repr), so pass it in shorter pieces"
# A traced graph can hold only a number for its encoder.
ENCODERS: WeakValueDictionary[int, Encoder] = WeakValueDictionary()
_NUMBERS = itertools.count()


class Encoder:
    def __init__(
        self,
        source: Source,
        definition: Definition,
        compiled: Compiled,
        backend: str,
        refused: dict[str, Fix] | None = None,
    ) -> None:
        """Only the data path has `refused` bases: see `Guard`."""

        def scan_on_host(text: bytes) -> tuple[Int32s, Int64s]:
            require_host_memory(len(text) * _RULE_BYTES_PER_BYTE, _TOO_LONG_FOR_RULES)
            return compiled.scan_on_host(text)

        self._source, self._definition = source, definition
        self.host = NativeBackend(compiled.tables, scan_on_host)
        self.backends = Backends(backend, definition, compiled.tables, self.host)
        self._is_native_on_cpu = self.backends.name_on(CPU) == "native"
        fixes = Fixes(definition, compiled.tables, source.document)
        self.auditor = Auditor(definition, compiled.tables, self.host, fixes)
        self.guard = Guard(self.auditor, definition, compiled, self.host, source, refused)
        self.direct_ids = compiled.tables.scan.direct_ids
        self._offsets: OffsetFinder | None = None
        self._requests: dict[object, Request] = {}
        self.number = next(_NUMBERS)
        ENCODERS[self.number] = self

    def request(self, options: Mapping[str, Any], is_pair: bool) -> Request:
        """The options, checked and resolved. Few calls differ, so the answers are remembered."""
        key = (is_pair, *options.items(), *map(type, options.values())) if options else is_pair
        try:
            return self._requests[key]
        except KeyError:
            if len(self._requests) >= _MOST_REMEMBERED_REQUESTS:
                self._requests.clear()
        except TypeError:
            # No valid option is unhashable, and `resolve` says which one is wrong.
            return resolve(dict(options), is_pair, self._source, self._definition)
        request = self._requests[key] = resolve(dict(options), is_pair, self._source, self._definition)
        return request

    def request_for_stored(self, options: dict[str, Any], template: Template) -> Request:
        """For `place_stored`, with the template that the rows were stored with."""
        processor = replace(self._definition.post_processor, single=template)
        request = resolve(options, False, self._source, replace(self._definition, post_processor=processor))
        if request.offsets:
            raise ValueError(
                "Shards hold ids and no text, so they have no offsets: leave out return_offsets_mapping"
            )
        return request

    def encode(self, texts: Texts, request: Request, keys: Int64s | None = None) -> Batch:
        """`texts` is a tuple of str and bytes, or spans on any device.

        If the request has an objective that masks, `keys` has 64 random bits for each text or pair.
        """
        # Asking torch about devices would take a quarter of a short call.
        if type(texts) is tuple and self._is_native_on_cpu and request.device in (None, CPU):
            placer = None if self.guard.proofreads or request.needs_offsets else request.placer
            if placer and (batch := placer.encode_short(self.host.core, texts, self.guard.text_flags, keys)):
                return batch
            return self._finish(self.host, self.tokenize(self.host, texts, request), texts, request, keys)
        backend, target = self._choose(texts.data.device if isinstance(texts, Spans) else CPU, request)
        with _current(backend.device):
            batch = self._finish(backend, self.tokenize(backend, texts, request), texts, request, keys)
        return batch if backend.device == target or request.numpy else batch.to(target)

    def encode_bytes(self, data: object, lengths: object, starts: object, request: Request) -> Batch:
        """`encode` for a user's tensors. The commonest call on a GPU skips steps that outlast its kernels."""
        spans = shaped_spans(data, lengths, starts)
        device, rows = spans.data.device, spans.lengths.numel()
        if (
            request.is_plain_and_fixed
            and (write := self.backends.shortcuts.get(device))
            and (request.device is None or indexed_device(request.device) == device)
            and rows
            and not self.guard.byte_flags
            and _current(device) is _STAY
            and (placed := write(spans, fixed_layout(request, rows), request.outputs))
        ):
            return Batch(input_ids=placed.values, attention_mask=placed.mask)
        return self.encode(flat(spans), request)

    def place_stored(self, ids: Spans, request: Request, keys: Int64s | None = None) -> Batch:
        """Rows of ids that are already tokenized, without their template, placed like any others."""
        backend = self.backends.on(indexed_device(request.device or ids.data.device))
        with _current(backend.device):
            return self._finish(backend, backend.adopt(ids), ids, request, keys)

    def encode_on_host(self, texts: tuple[Any, ...], request: Request) -> list[int]:
        """One row's ids, whichever back end serves batches."""
        tokens = self.tokenize(self.host, texts, request)
        return (
            tokens.place(_layout(self.host, tokens, len(texts), request), Outputs(request.ids))
            .values[0]
            .tolist()
        )

    def encode_flat(self, spans: Spans, request: Request) -> tuple[Tensor, Tensor]:
        """For a packed request: all ids end to end, and each row's length, on the host."""
        backend, _ = self._choose(spans.data.device, request)
        with _current(backend.device):
            tokens = self.tokenize(backend, spans, request)
            layout = _layout(backend, tokens, _count(spans), request)
            assert layout.plan is not None
            ids = tokens.place(layout, Outputs(request.ids)).values[0]
        return ids, torch.from_numpy(row_lengths(layout.plan))

    def offsets_unless_direct(self, spans: Spans) -> tuple[Int64s, Int64s] | None:
        """Each text's number of tokens, and their offsets end to end. None if every byte is one id.

        It waits for a GPU only if the bytes are there, and their alphabet does not tell.
        """
        if spans.alphabet is not None:
            met = spans.alphabet + spans.alphabet.translate(spans.strands and spans.strands.complement)
            if (self.direct_ids[list(met)] >= 0).all():
                return None
        backend: Backend = self.host if spans.data.is_cpu else self.backends.on(spans.data.device)
        with _current(backend.device):
            tokens = backend.tokenize(spans, 0, True)
            if isinstance(tokens, NativeTokens) and not tokens.core.scanned:
                return None
            layout = flat_layout(counts := tokens.counts())
            offsets = self._find_offsets(tokens, layout, place_plain(tokens, layout, IDS), spans)
        return counts, download(offsets)[0]

    def may_wait(self, origin: torch.device, has_starts: bool, request: Request) -> bool:
        """Whether a call of fixed width on bytes may wait for a GPU or copy to one, as no CUDA graph can."""
        if request.offsets and untrimmable_id(self._definition) is not None:
            return True
        backend, target = self._choose(origin, request)
        if is_gpu(origin):
            # If Triton fails here, the work goes to the CPU. The answer has to hold after that.
            empty = torch.zeros(1, dtype=torch.int64, device=origin)
            self.encode(Spans(empty.to(torch.uint8), None, empty, 1, 1), request)
        return origin != target or backend.may_wait(has_starts, self.guard.byte_flags, request.offsets)

    def _choose(self, origin: torch.device, request: Request) -> tuple[Backend, torch.device]:
        """The back end, and the device on which the caller wants the result. Bytes on a GPU stay there."""
        target = origin if request.device is None else indexed_device(request.device)
        return self.backends.on(target if origin == CPU else origin), target

    def tokenize(self, backend: Backend, texts: Texts, request: Request) -> Tokens:
        if not _count(texts):
            return NoTokens(backend.device)
        watch = self.guard.flags_for(texts)
        try:
            tokens = backend.tokenize(texts, watch, request.needs_offsets)
        except TypeError:
            if isinstance(texts, Spans):
                raise
            # Back ends read only str and bytes. This names any item that cannot become one.
            texts = immutable_texts(texts, request.is_pair)
            tokens = backend.tokenize(texts, watch, request.needs_offsets)
        if self.guard.proofreads:
            self.guard.proofread(texts, _count(texts) // 2 * request.is_pair)
        if watch and (flagged := tokens.flagged()):
            suspects = self.host.tokenize(tuple(flagged.values()), watch, False)
            self.guard.check(
                suspects,
                list(flagged),
                () if isinstance(texts, Spans) else texts,
                _count(texts) // 2 * request.is_pair,
            )
        return tokens

    def _finish(
        self, backend: Backend, tokens: Tokens, texts: Texts, request: Request, keys: Int64s | None
    ) -> Batch:
        count, core = _count(texts), tokens.core if isinstance(tokens, NativeTokens) else None
        if core and request.placer and (batch := request.placer.place(core, count, keys, 0, None)):
            return batch
        layout = self.plan(backend, tokens, count, request, keys)
        return self.assemble(tokens, layout, texts, request, keys)

    def plan(
        self,
        backend: Backend,
        tokens: Tokens,
        count: int,
        request: Request,
        keys: Int64s | None,
        plan: Int64s | None = None,
    ) -> Layout:
        layout = _layout(backend, tokens, count, request, keys, plan)
        if layout.width >= 2**31 and request.shape == "packed":
            raise ValueError("a packed batch must hold fewer than 2**31 tokens, as cu_seq_lens_q is int32")
        if layout.width > request.longest_expected:
            self.guard.check_length(longest_row(request, tokens, layout), request.longest_expected)
        return layout

    def assemble(
        self, tokens: Tokens, layout: Layout, texts: Texts, request: Request, keys: Int64s | None
    ) -> Batch:
        batch = assemble(
            request, tokens, layout, keys, lambda ids: self._find_offsets(tokens, layout, ids, texts)
        )
        return as_numpy(batch) if request.numpy else batch

    def _find_offsets(self, tokens: Tokens, layout: Layout, ids: Tensor, texts: Texts) -> Tensor:
        self._offsets = self._offsets or OffsetFinder(self._definition)
        return self._offsets.find(tokens, layout, ids, () if isinstance(texts, Spans) else texts)


def _count(texts: Texts) -> int:
    return texts.lengths.numel() if isinstance(texts, Spans) else len(texts)


def _layout(
    backend: Backend,
    tokens: Tokens,
    count: int,
    request: Request,
    keys: Int64s | None = None,
    plan: Int64s | None = None,
) -> Layout:
    layout = plan_layout(request, tokens, count, keys, plan)
    if backend.writes_on_host:
        require_room_on_host(request, layout)
    return layout


def _current(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current GPU, wherever its tensors are."""
    is_elsewhere = is_gpu(device) and device.index != torch.cuda.current_device()
    return torch.cuda.device(device) if is_elsewhere else _STAY
