"""One call from start to end: choose the back end, tokenize, plan, place."""

from __future__ import annotations

import itertools
import os
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, Literal, get_args
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from gputok.compiler.compile import Compiled
from gputok.definition.types import Definition
from gputok.encoding.audit import Auditor
from gputok.encoding.batch import Batch
from gputok.encoding.devices import DeviceRoute
from gputok.encoding.guard import Guard
from gputok.encoding.host import Host, HostSource
from gputok.encoding.offsets import OffsetFinder
from gputok.encoding.options import Request, indexed_device, resolve
from gputok.encoding.outputs import NoTokens, as_numpy, assemble, converted
from gputok.encoding.planning import plan_layout, require_room_on_host, row_lengths
from gputok.errors import UnsupportedTokenizerError
from gputok.kernels.contract import DeviceBackend, Layout, Spans, Tokens
from gputok.kernels.torch_ops import TorchBackend
from gputok.loading.source import Source

BackendName = Literal["auto", "native", "triton", "torch"]
CPU = torch.device("cpu")
_MOST_REMEMBERED_REQUESTS = 256
# A traced graph can hold only a number for its encoder.
ENCODERS: WeakValueDictionary[int, Encoder] = WeakValueDictionary()
_NUMBERS = itertools.count()


class Encoder:
    def __init__(self, source: Source, definition: Definition, compiled: Compiled, backend: str) -> None:
        if backend not in get_args(BackendName):
            raise ValueError(
                f"backend must be one of {', '.join(map(repr, get_args(BackendName)))}, not {backend!r}"
            )
        if backend == "torch" and not compiled.tables.scan_gives_ids:
            raise UnsupportedTokenizerError(
                "backend='torch' covers only vocabularies of single characters, and this "
                f"{definition.model.kind} model joins them; pass backend='auto'"
            )
        self._source, self._definition = source, definition
        self._tables, self._backend = compiled.tables, backend
        self._is_native_on_host = self.backend_for(CPU) == "native"
        self.host = Host(compiled)
        self.auditor = Auditor(definition, compiled.tables, self.host)
        self._guard = Guard(self.auditor, compiled.tables, source.strict)
        self._offsets: OffsetFinder | None = None
        self._requests: dict[tuple[Any, ...], Request] = {}
        self._routes: dict[torch.device, DeviceRoute | None] = {}
        self.number = next(_NUMBERS)
        ENCODERS[self.number] = self

    def request(self, options: dict[str, Any], is_pair: bool) -> Request:
        key = (is_pair, *options.items(), *map(type, options.values()))
        try:
            return self._requests[key]
        except KeyError:
            if len(self._requests) >= _MOST_REMEMBERED_REQUESTS:
                self._requests.clear()
        except TypeError:
            # No valid option is unhashable, and `resolve` says which one is wrong.
            return resolve(options, is_pair, self._source, self._definition)
        request = self._requests[key] = resolve(options, is_pair, self._source, self._definition)
        return request

    def backend_for(self, device: torch.device) -> str:
        if self._backend != "auto":
            return self._backend
        return "triton" if device.type == "cuda" and find_spec("triton") else "native"

    def encode(self, source: HostSource, request: Request) -> Batch:
        """`source` is a tuple of texts, or spans on any device."""
        if request.device is None and self._is_native_on_host and type(source) is tuple:
            # Asking torch about devices would take a quarter of a short call.
            batch = self._encode_on(None, source, request)
            return as_numpy(batch) if request.numpy else batch
        return self._encode_anywhere(source, request)

    def _encode_anywhere(self, source: HostSource, request: Request) -> Batch:
        origin = source.data.device if isinstance(source, Spans) else CPU
        target = request.device or origin
        device = indexed_device(target if origin == CPU else origin)
        if device.type == "cuda" and device.index != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self.encode(source, replace(request, device=indexed_device(target)))
        route = self._route(device)
        row = request.plain_row if target == origin else None
        if route and row and isinstance(source, Spans) and (batch := route.plain_rows(source, row)):
            return batch
        if route is None and target != CPU:
            batch = self._encode_narrow_and_copy(source, request, target)
        else:
            batch = self._encode_on(route, source, request)
            if origin != CPU and request.device and indexed_device(target) != device:
                batch = batch.to(target)
        return as_numpy(batch) if request.numpy else batch

    def _encode_on(self, route: DeviceRoute | None, source: HostSource, request: Request) -> Batch:
        tokens, layout = self._tokenize(source, request, route)
        texts = () if isinstance(source, Spans) else source
        return assemble(request, tokens, layout, lambda ids: self._find_offsets(tokens, layout, ids, texts))

    def encode_on_host(self, texts: tuple[Any, ...], request: Request) -> list[int]:
        """One row's ids, whichever back end serves batches."""
        tokens, layout = self._tokenize(texts, request, None)
        return tokens.place(layout, request.ids, False)[0][0].tolist()

    def encode_flat(self, spans: Spans, request: Request) -> tuple[Tensor, Tensor]:
        """For a packed request: all ids end to end, and each row's length, on the host."""
        device = spans.data.device
        with torch.cuda.device(device if spans.data.is_cuda else -1):
            tokens, layout = self._tokenize(spans, request, self._route(device))
            assert layout.plan is not None
            return tokens.place(layout, request.ids, False)[0][0], torch.from_numpy(row_lengths(layout.plan))

    def _tokenize(
        self, source: HostSource, request: Request, route: DeviceRoute | None
    ) -> tuple[Tokens, Layout]:
        if isinstance(source, Spans):
            count, watch, is_on_host = source.lengths.shape[0], self._guard.byte_flags, source.data.is_cpu
        else:
            count, watch, is_on_host = len(source), self._guard.text_flags, True
        tokens: Tokens
        if not count:
            tokens = NoTokens(route.device if route else CPU)
        elif route is None:
            source = source if is_on_host else _on_host(source)
            tokens = native = self.host.tokenize(source, watch, request.offsets, request.is_pair)
            if native.core.flags & watch:
                self._guard.check(native, () if isinstance(source, Spans) else source, request.is_pair)
        elif isinstance(source, Spans) and source.data.device == route.device:
            tokens = route.from_device(source, request.offsets)
        else:
            tokens = route.from_host(source, watch, request.offsets, request.is_pair)
        layout = plan_layout(request, tokens, count)
        if route is None or route.device == CPU:
            require_room_on_host(request, layout)
        return tokens, layout

    def _find_offsets(self, tokens: Tokens, layout: Layout, ids: Tensor, texts: tuple[Any, ...]) -> Tensor:
        self._offsets = self._offsets or OffsetFinder(self._definition)
        return self._offsets.find(tokens, layout, ids, texts)

    def _encode_narrow_and_copy(self, source: HostSource, request: Request, target: torch.device) -> Batch:
        channels = (request.ids, *(channel for _, channel in request.extras))
        largest = max(
            self._definition.largest_id, *(value for channel in channels for value in channel.values)
        )
        narrow = torch.uint8 if largest < 2**8 else torch.int16 if largest < 2**15 else torch.int32
        on_host = replace(
            request,
            ids=request.ids._replace(dtype=narrow),
            extras=tuple((name, channel._replace(dtype=narrow)) for name, channel in request.extras),
        )
        batch = self._encode_on(None, source, on_host)
        narrowed = Batch(
            {
                name: batch[name]
                for name in ("input_ids", "attention_mask", *dict(request.extras))
                if name in batch
            }
        )
        rest = Batch({name: value for name, value in batch.items() if name not in narrowed})
        return Batch(
            converted(narrowed, lambda tensor: tensor.to(target).to(request.ids.dtype)) | rest.to(target)
        )

    def _route(self, device: torch.device) -> DeviceRoute | None:
        """None for the native back end."""
        if device not in self._routes:
            name = self.backend_for(device)
            self._routes[device] = (
                None
                if name == "native"
                else DeviceRoute(
                    self._device_backend(name, device), name, device, self._tables, self.host, self._guard
                )
            )
        return self._routes[device]

    def _device_backend(self, name: str, device: torch.device) -> DeviceBackend:
        if name == "torch":
            return TorchBackend(self._tables, device)
        if not find_spec("triton"):
            raise ImportError("backend='triton' needs Triton: pip install triton")
        from gputok.kernels.triton.backend import TritonBackend
        from gputok.kernels.triton.launch import INTERPRETED

        if device.type != "cuda" and not (
            device == CPU and (INTERPRETED or os.environ.get("GPUTOK_TRITON_ON_CPU") == "1")
        ):
            raise ValueError(
                f"backend='triton' cannot run on {device}; pass device='cuda', load with backend='auto', "
                "or set TRITON_INTERPRET=1 to test its kernels on the CPU"
            )
        return TritonBackend(self._tables, device)


def _on_host(source: HostSource) -> Spans:
    assert isinstance(source, Spans)
    starts = None if source.starts is None else source.starts.cpu()
    return source._replace(data=source.data.cpu(), starts=starts, lengths=source.lengths.cpu())
