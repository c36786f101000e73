"""`encode_bytes` as an operator that `torch.compile` can put in a graph.

Only a trace imports this module, since an operator's dispatch would slow down every eager call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gputok.encoding.batch import Batch
from gputok.encoding.encoder import ENCODERS
from gputok.encoding.inputs import checked_spans
from gputok.encoding.options import Request

# By their descriptions, which hold everything that decides the outputs' shapes: compiled graphs are cached
# on disk by their arguments.
_REQUESTS: dict[str, Request] = {}


def _output_names(request: Request) -> list[str]:
    optional = {"attention_mask": request.mask, **dict(request.extras), "offset_mapping": request.offsets}
    return [
        "input_ids",
        *(name for name, wanted in (optional | {"length": request.lengths}).items() if wanted),
    ]


@torch.library.custom_op("gputok::encode_bytes", mutates_args=())
def encode_bytes(
    data: Tensor, lengths: Tensor, starts: Tensor | None, encoder: int, request: str
) -> list[Tensor]:
    batch = ENCODERS[encoder].encode(checked_spans(data, lengths, starts), _REQUESTS[request])
    return [batch[name] for name in _output_names(_REQUESTS[request])]


@encode_bytes.register_fake
def _outputs(
    data: Tensor, lengths: Tensor, starts: Tensor | None, encoder: int, request: str
) -> list[Tensor]:
    resolved = _REQUESTS[request]
    rows, width, device = lengths.shape[0], resolved.width, resolved.device or data.device
    wide = {"offset_mapping": (rows, width, 2), "length": (rows,)}
    return [
        data.new_empty(
            wide.get(name, (rows, width)),
            dtype=torch.int64 if name in wide else resolved.ids.dtype,
            device=device,
        )
        for name in _output_names(resolved)
    ]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _describe(encoder: int, names: tuple[str, ...], *values: Any) -> tuple[str, ...]:
    """The request's description and its outputs' names, or nothing if their shapes depend on the data."""
    request = ENCODERS[encoder].request(dict(zip(names, values, strict=True)), False)
    if request.needs_counts or request.numpy:
        return ()
    _REQUESTS[repr(request)] = request
    return (repr(request), *_output_names(request))


@torch.compiler.disable(  # type: ignore[untyped-decorator, no-untyped-call]
    reason="gputok traces encode_bytes only with padding='max_length', truncation=True and a pad token"
)
def _outside_the_graph(encoder: int, data: Any, lengths: Any, starts: Any, options: dict[str, Any]) -> Batch:
    return ENCODERS[encoder].encode(
        checked_spans(data, lengths, starts), ENCODERS[encoder].request(options, False)
    )


def trace(encoder: int, data: Any, lengths: Any, starts: Any, options: dict[str, Any]) -> Batch:
    # A length that changes between calls arrives as a symbol; `range` makes the trace fix its value.
    values = [len(range(value)) if type(value) is int and value > 1 else value for value in options.values()]
    described = _describe(encoder, tuple(options), *values)
    if not described:
        untraced: Callable[..., Batch] = _outside_the_graph
        return untraced(encoder, data, lengths, starts, options)
    outputs = encode_bytes(data, lengths, starts, encoder, described[0])
    return Batch({name: outputs[number] for number, name in enumerate(described[1:])})
