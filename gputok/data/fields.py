"""The fields that ride along with a sequence, from one value a sample to tensors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gputok.data.raw_batch import Column, RawBatch


def collate_fields(raw: RawBatch) -> RawBatch:
    if not raw.fields:
        return raw
    fields = {name: _collate(column) for name, column in raw.fields.items()}
    if isinstance(labels := fields.get("labels"), Tensor):
        fields["labels"] = _for_a_loss(labels)
    return replace(raw, fields=fields)


def _for_a_loss(labels: Tensor) -> Tensor:
    """torch's losses refuse float64 beside a float32 model, and classes of any type but int64."""
    if labels.dtype is torch.float64:
        return labels.float()
    # A wider array of small integers may be a mask or a track, which would grow eightfold.
    return labels.long() if labels.dim() == 1 and not labels.is_floating_point() else labels


def _collate(values: Column) -> Column:
    """Numbers, and arrays or lists of numbers in one shape, become a tensor. All else becomes a list."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, np.ndarray):
        if values.ndim > 1 and values.dtype.kind in "biuf":
            return torch.from_numpy(values.copy())
        # As the same samples give when they come one by one.
        if values.dtype.kind in "bif":
            column = torch.from_numpy(values.astype(np.int64 if values.dtype.kind == "i" else values.dtype))
            return column.to(torch.get_default_dtype()) if column.is_floating_point() else column
        values = list(values.tolist())
    if isinstance(values[0], str):
        return values
    shapes = set(map(_numeric_shape, values))
    if len(shapes) > 1 or None in shapes:
        return values
    if all(isinstance(value, Tensor) for value in values):
        # A worker cannot send a tensor that has a gradient's history.
        return torch.stack(values).detach()
    if isinstance(values[0], np.ndarray | np.generic):
        return torch.from_numpy(np.stack(values))
    return torch.tensor(values, device="cpu")


def _numeric_shape(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, float | int):
        return () if isinstance(value, float) or abs(value) < 2**63 else None
    if isinstance(value, str):
        return None
    if isinstance(value, Tensor):
        return tuple(value.shape)
    if isinstance(value, np.ndarray | np.generic):
        return value.shape if value.dtype.kind in "biuf" else None
    if isinstance(value, list | tuple):
        inner = set(map(_numeric_shape, value)) or {()}
        shape = inner.pop()
        return None if inner or shape is None else (len(value), *shape)
    return None
