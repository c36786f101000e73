"""A batch on its way from the dataset to the device: flat bytes, their lengths, and any other fields."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from gputok.data.draws import Integers

_SEQUENCE_KEYS = ("sequence", "seq", "text")
_BYTES = (bytes, bytearray)
_TEXTS = (str, *_BYTES)


@dataclass(frozen=True)
class Parcel:
    # Bytes, or the stored ids of Shards, end to end; [B, L] where all are known to be equally long.
    # Where each sequence lies in them stays on the host.
    data: Tensor
    starts: Integers
    lengths: Integers
    # The samples' other fields, by key, or by position if the samples are tuples.
    fields: dict[Any, Any]
    # Where the sequence stood, if the samples are tuples.
    position: int | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> Parcel:
        fields = {
            key: change(field) if isinstance(field, Tensor) else field for key, field in self.fields.items()
        }
        return replace(self, data=change(self.data), fields=fields)

    def to(self, device: torch.device) -> Parcel:
        if self.data.device == device:
            return self
        return self.map(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Parcel:
        """Called by a DataLoader, in a thread of the main process."""
        return self.map(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)


def pack(samples: Sequence[Any]) -> Parcel:
    key = _sequence_key(samples[0])
    sequences = [_as_bytes(sample if key is None else _field(sample, key)) for sample in samples]
    data = torch.from_numpy(np.frombuffer(bytearray().join(sequences), dtype=np.uint8))
    if key is None:
        return _sendable(Parcel(data, *_spans(sequences), {}))
    is_mapping = isinstance(samples[0], Mapping)
    if any(len(sample) != len(samples[0]) for sample in samples):
        raise ValueError("the samples of a dataset must all have the same fields")
    others = [other for other in (samples[0] if is_mapping else range(len(samples[0]))) if other != key]
    fields = {other: _collate([_field(sample, other) for sample in samples]) for other in others}
    return _sendable(Parcel(data, *_spans(sequences), fields, None if is_mapping else key))


def pack_ids(rows: Sequence[Any]) -> Parcel:
    ids = np.concatenate(rows)
    # Few of torch's operations take the unsigned types beyond uint8.
    ids = ids if ids.dtype.kind == "i" or ids.itemsize == 1 else ids.astype(np.int32)
    return _sendable(Parcel(torch.from_numpy(ids), *_spans(rows), {}))


def _spans(rows: Sequence[Any]) -> tuple[Integers, Integers]:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.cumsum(lengths) - lengths, lengths


def sequence_length(sample: Any) -> int:
    key = _sequence_key(sample)
    return len(_as_bytes(sample if key is None else sample[key]))


def _sequence_key(sample: Any) -> Any:
    """Which field is the sequence, or None if the sample is nothing else."""
    if isinstance(sample, _TEXTS):
        return None
    if isinstance(sample, Mapping):
        texts = [key for key, value in sample.items() if isinstance(value, _TEXTS)]
        named = [key for name in _SEQUENCE_KEYS for key in texts if str(key).lower() == name]
        raw = [key for key in texts if isinstance(sample[key], _BYTES)]
        for candidates in (named[:1], raw, texts):
            if len(candidates) == 1:
                return candidates[0]
        raise ValueError(
            f'cannot tell which of the fields {list(sample)} is the sequence: name it "sequence", '
            "and make it a str or bytes"
        )
    if isinstance(sample, tuple | list):
        for kinds in (_BYTES, str):
            for position, value in enumerate(sample):
                if isinstance(value, kinds):
                    return position
    raise TypeError(
        "a sample must be a str or bytes, or a dict or tuple that holds one, "
        f"not this {type(sample).__name__}: {repr(sample)[:80]}"
    )


def _field(sample: Any, key: Any) -> Any:
    if isinstance(sample, _TEXTS) or (isinstance(sample, Mapping) and key not in sample):
        raise ValueError(f"the samples of a dataset must all have the same fields, and one lacks {key!r}")
    return sample[key]


def _as_bytes(sequence: Any) -> bytes | bytearray:
    if isinstance(sequence, _BYTES):
        return sequence
    if isinstance(sequence, str):
        return sequence.encode()
    raise TypeError(f"a sequence must be a str or bytes, not {repr(sequence)[:80]}")


def _collate(values: list[Any]) -> Tensor | list[Any]:
    """Numbers, and arrays or lists of numbers in one shape, become a tensor. All else stays a list."""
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


def _sendable(parcel: Parcel) -> Parcel:
    """Meets any failure to send here. In the worker's sending thread, it would hang the main process."""
    if get_worker_info() is None:
        return parcel
    pickle.dumps([field for field in parcel.fields.values() if not isinstance(field, Tensor)])
    return parcel.map(Tensor.share_memory_)
