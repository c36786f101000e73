"""Placed tokens become the entries of a `Batch`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gputok.encoding.batch import Batch
from gputok.encoding.options import Request
from gputok.encoding.planning import row_lengths
from gputok.kernels import contract as c
from gputok.kernels.contract import Layout, Outputs, Placed, Tokens
from gputok.kernels.device import download, upload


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
        positions = out.new_empty(shape[:2], dtype=torch.int64) if outputs.positions else None
        return Placed(out, torch.empty_like(out) if outputs.mask else None, positions)


def assemble(
    request: Request, tokens: Tokens, layout: Layout, find_offsets: Callable[[Tensor], Tensor]
) -> Batch:
    if layout.width >= 2**31 and request.shape == "packed":
        raise ValueError("a packed batch must hold fewer than 2**31 tokens, as cu_seq_lens_q is int32")
    ids, mask, positions = tokens.place(layout, request.outputs)
    batch = Batch(input_ids=ids)
    if mask is not None:
        batch["attention_mask"] = mask
    for name, channel in request.extras:
        batch[name] = tokens.place(layout, Outputs(channel)).values
    if request.offsets:
        batch["offset_mapping"] = find_offsets(ids)
    if layout.plan is None:
        if request.lengths:
            batch["length"] = torch.full((layout.rows,), layout.width, device=ids.device)
        return batch

    lengths = row_lengths(layout.plan)
    if request.shape == "ragged":
        batch = Batch(
            {name: list(flat[0].split_with_sizes(lengths.tolist())) for name, flat in batch.items()}
        )
    elif request.shape == "packed":
        batch["position_ids"] = positions
        bounds = upload(np.append(0, layout.plan[:, c.ROW_END]).astype(np.int32), ids.device)
        longest = int(lengths.max(initial=0))
        batch.update(cu_seq_lens_q=bounds, cu_seq_lens_k=bounds, max_length_q=longest, max_length_k=longest)
    if request.lengths:
        batch["length"] = upload(
            lengths if layout.packed else np.full_like(lengths, layout.width), ids.device
        )
    if request.overflow:
        batch["overflow_to_sample_mapping"] = upload(layout.plan[:, c.FIRST_TEXT].copy(), ids.device)
    return batch


def converted(batch: Batch, convert: Callable[[Tensor], Any]) -> Batch:
    def apply(value: Any) -> Any:
        return [convert(row) for row in value] if isinstance(value, list) else convert(value)

    return Batch({name: value if isinstance(value, int) else apply(value) for name, value in batch.items()})


def as_numpy(batch: Batch) -> Batch:
    return converted(batch, download)
