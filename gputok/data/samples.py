"""Samples as users write them: which field is the sequence, and how the others become tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from gputok.data.raw_batch import Column, Name, RawBatch, Sequences, Stored

_SEQUENCE_NAMES = ("sequence", "seq", "text", "input_ids")
_BYTES = (bytes, bytearray)
_TEXTS = (str, *_BYTES)


def from_samples(samples: Sequence[Any], stored: Stored) -> RawBatch:
    """Every part of the samples as a field. `stored` is the corpora that were read to make them."""
    form, first = _parts(samples[0], stored)
    rows = [_parts(sample, stored)[1] for sample in samples] if form != "bare" else []
    for row in rows:
        if row.keys() != first.keys():
            odd = next(name for name in (*first, *row) if name not in first or name not in row)
            raise ValueError(f"the samples of a dataset must all have the same fields, and one lacks {odd!r}")
    fields: dict[Name, Column] = {name: [row[name] for row in rows] or list(samples) for name in first}
    # A dataset may read ids and give text.
    return RawBatch({}, fields, form, stored if any(map(_are_ids, first.values())) else frozenset())


def choose_sequences(raw: RawBatch) -> RawBatch:
    """Makes spans of the sequence, if a foreign dataset left it among the fields."""
    if raw.sequences:
        return raw
    name = _sequence_name(raw.form, {name: column[0] for name, column in raw.fields.items()}, raw.stored)
    fields = dict(raw.fields)
    values = fields.pop(name)
    if raw.stored and _are_ids(values[0]):
        return replace(raw, sequences={name: Sequences.of_ids(list(map(_as_ids, values)))}, fields=fields)
    return RawBatch({name: Sequences.of_bytes(list(map(_as_bytes, values)))}, fields, raw.form)


def collate_fields(raw: RawBatch) -> RawBatch:
    return replace(raw, fields={name: _collate(column) for name, column in raw.fields.items()})


def sequence_length(sample: Any, stored: Stored) -> int:
    form, parts = _parts(sample, stored)
    value = parts[_sequence_name(form, parts, stored)]
    return len(value if stored and _are_ids(value) else _as_bytes(value))


def _parts(sample: Any, stored: Stored) -> tuple[Literal["bare", "dict", "tuple"], Mapping[Name, Any]]:
    if isinstance(sample, Mapping):
        return "dict", sample
    if isinstance(sample, tuple | list) and not (stored and _are_ids(sample)):
        return "tuple", dict(enumerate(sample))
    return "bare", {None: sample}


def _sequence_name(form: str, parts: Mapping[Name, Any], stored: Stored) -> Name:
    if form == "bare":
        return None
    ids = [name for name, value in parts.items() if stored and _are_ids(value)]
    texts = [name for name, value in parts.items() if isinstance(value, _TEXTS)]
    raw = [name for name in texts if isinstance(parts[name], _BYTES)]
    if form == "tuple":
        if not ids + texts:
            raise _not_a_sequence(tuple(parts.values()))
        return (ids or raw or texts)[0]
    named = [name for usual in _SEQUENCE_NAMES for name in ids + texts if str(name).lower() == usual]
    for candidates in (named[:1], *([ids] if ids else [raw, texts])):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(
        f'cannot tell which of the fields {list(parts)} is the sequence: name it "sequence", '
        "and make it a str or bytes"
    )


def _not_a_sequence(value: Any) -> TypeError:
    return TypeError(
        "a sample must be a str or bytes, or a dict or tuple that holds one, "
        f"not this {type(value).__name__}: {repr(value)[:80]}"
    )


def _as_bytes(sequence: Any) -> bytes | bytearray:
    if isinstance(sequence, _BYTES):
        return sequence
    if isinstance(sequence, str):
        return sequence.encode()
    raise _not_a_sequence(sequence)


def _are_ids(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.dim() == 1 and not value.is_floating_point() and value.dtype is not torch.bool
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.dtype.kind in "iu"
    return isinstance(value, list) and all(type(item) is int for item in value)


def _as_ids(value: Any) -> Any:
    if not _are_ids(value):
        raise TypeError(f"a row of Shards must stay a 1-D array of integers, not {repr(value)[:80]}")
    return np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)


def _collate(values: Column) -> Column:
    """Numbers, and arrays or lists of numbers in one shape, become a tensor. All else becomes a list."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, np.ndarray):
        return torch.from_numpy(values) if values.dtype.kind in "biuf" else values.tolist()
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
    if isinstance(value, Tensor):
        return tuple(value.shape)
    if isinstance(value, np.ndarray | np.generic):
        return value.shape if value.dtype.kind in "biuf" else None
    if isinstance(value, list | tuple):
        inner = set(map(_numeric_shape, value)) or {()}
        shape = inner.pop()
        return None if inner or shape is None else (len(value), *shape)
    return () if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63) else None
