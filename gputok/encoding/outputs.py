"""Placed tokens become the entries of a `Batch`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gputok.encoding.batch import PLACED_NAMES, Batch
from gputok.encoding.options import Request
from gputok.encoding.planning import row_keys, row_lengths
from gputok.kernels import contract as c
from gputok.kernels.contract import Layout, Outputs, Placed, Tokens
from gputok.kernels.device import CPU, download, upload
from gputok.kernels.native.backend import NativePart, NativeTokens
from gputok.kernels.tables import Int64s


class NoTokens:
    """An empty batch, on any device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def extremes(self) -> tuple[int, int]:
        return 0, 0

    def counts(self) -> Any:
        return np.zeros(0, np.int64)

    def flagged(self) -> dict[int, bytes]:
        return {}

    def place(self, layout: Layout, outputs: Outputs) -> Placed:
        shape = c.output_shape(layout, outputs.channel)
        out = torch.empty(shape, dtype=outputs.channel.dtype, device=self._device)
        objective = outputs.objective
        return Placed(
            out,
            torch.empty_like(out) if outputs.mask else None,
            out.new_empty(shape[:2], dtype=torch.int64) if outputs.positions else None,
            objective and out.new_empty(shape, dtype=torch.int64),
            objective and objective.weights and out.new_empty(shape, dtype=torch.float32),
        )


def assemble(
    request: Request,
    tokens: Tokens,
    layout: Layout,
    keys: Int64s | None,
    find_offsets: Callable[[Tensor], Tensor],
) -> Batch:
    """`keys` has one for each sample, if the request's objective draws."""
    if isinstance(tokens, NativeTokens | NativePart) and request.placer and not request.numpy:
        batch = request.placer.place(tokens.core, layout, keys, tokens.first, None)
        assert batch is not None
        batch.update(row_entries(request, layout, CPU))
        return batch
    outputs, rates = request.outputs, None
    if keys is not None and outputs.objective and (masking := outputs.objective.masking):
        keys = row_keys(layout, keys, request.overflow)
        if masking.draw_rates:
            rates, keys = (drawn.numpy() for drawn in masking.draw_rates(torch.from_numpy(keys)))
        outputs = Outputs(*outputs[:-1], keys)
    placed = tokens.place(layout, outputs)
    ids, named = placed.values, zip(PLACED_NAMES, placed, strict=False)
    batch = Batch({name: tensor for name, tensor in named if tensor is not None})
    for name, channel in request.extras:
        batch[name] = tokens.place(layout, Outputs(channel)).values
    if request.offsets:
        # Offsets are trimmed by what the tokens were before any was masked.
        unmasked = ids if placed.labels is None else tokens.place(layout, Outputs(request.ids)).values
        batch["offset_mapping"] = find_offsets(unmasked)
    if request.shape == "ragged":
        assert layout.plan is not None
        lengths = row_lengths(layout.plan).tolist()
        batch = Batch({name: list(flat[0].split_with_sizes(lengths)) for name, flat in batch.items()})
    if layout.plan is not None or request.lengths:
        batch.update(row_entries(request, layout, ids.device, placed.bounds))
    if rates is not None:
        batch["mask_rate"] = upload(rates, ids.device)
    return batch


def row_entries(
    request: Request, layout: Layout, device: torch.device, bounds: Tensor | None = None
) -> dict[str, Any]:
    """What the layout says of each row. `bounds` is that of `Placed`."""
    plan, width, entries = layout.plan, layout.width, dict[str, Any]()
    if plan is None:
        return {"length": torch.full((layout.rows,), width, device=device)} if request.lengths else entries
    if request.shape == "packed":
        on_host = c.row_bounds(layout)
        bounds = upload(on_host, device) if bounds is None else bounds
        longest = int((on_host[1:] - on_host[:-1]).max(initial=0))
        entries.update(zip(c.ROW_NAMES, (bounds, bounds, longest, longest), strict=False))
    if request.lengths:
        lengths = row_lengths(plan)
        is_padded = request.shape in ("longest", "max_length")
        entries["length"] = upload(np.full_like(lengths, width) if is_padded else lengths, device)
    if request.overflow:
        entries["overflow_to_sample_mapping"] = upload(plan[:, c.FIRST_TEXT].copy(), device)
    return entries


def converted(batch: Batch, convert: Callable[[Tensor], Any]) -> Batch:
    def apply(value: Any) -> Any:
        return [convert(row) for row in value] if isinstance(value, list) else convert(value)

    return Batch({name: value if isinstance(value, int) else apply(value) for name, value in batch.items()})


def as_numpy(batch: Batch) -> Batch:
    return converted(batch, download)
