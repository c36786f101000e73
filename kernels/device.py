"""What the back ends that keep their tokens in tensors have in common."""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import cache
from typing import Any, Final

import numpy as np
import torch
from numpy.typing import NDArray

from gputok.kernels.tables import Int64s, Tables

# The rows of `TensorTokens.header`.
COUNTS, SOURCES, STATES = range(3)
# A text's state: its ids are `direct_ids` of its bytes; are in `ids`; are there, but it raised a flag.
DIRECT, STORED, FLAGGED = range(3)
# Up to this many texts, copying the whole header is quicker than launching a reduction first.
_FEW_TEXTS: Final = 4096
_KEPT: dict[tuple[Any, ...], torch.Tensor] = {}


def _require_no_capture() -> None:
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "gputok cannot copy from the host while a CUDA graph is captured: keep lengths and starts on the "
            "GPU, and make the same call once before capturing"
        )


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Copies through pinned memory, without blocking. torch keeps that memory until the copy has run."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type != "cuda":
        return tensor.to(device)
    _require_no_capture()
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)


def download(tensor: torch.Tensor) -> NDArray[Any]:
    """Waits for the device."""
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "this call has to wait for the GPU, which a CUDA graph cannot: pass padding='max_length', "
            "truncation=True and max_length, without strict=True, to a tokenizer that has no host rules"
        )
    return tensor.cpu().numpy()


def upload_for_good(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """A read-only tensor that any stream may use from now on, and autograd too.

    On a GPU it is never freed, since queued kernels and captured graphs may outlive its owner. Equal arrays
    share one, so loading a tokenizer again takes no more memory.
    """
    if device.type != "cuda":
        with torch.inference_mode(False):
            return upload(array, device)
    key = (device, array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
    if key not in _KEPT:
        _require_no_capture()
        # torch.compile's CUDA graphs claim whatever their own thread allocates while they warm up.
        with ThreadPoolExecutor(1) as other_thread:
            _KEPT.setdefault(key, other_thread.submit(_upload_and_finish, array, device).result())
    return _KEPT[key]


def _upload_and_finish(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Waits only for this copy, not for the caller's stream."""
    stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    with torch.cuda.device(device), torch.cuda.stream(stream):
        tensor = upload(array, device)
        stream.record_event().synchronize()
    return tensor


@cache
def constant(values: tuple[int, ...], device: torch.device) -> torch.Tensor:
    return upload_for_good(np.array(values, np.int32), device)


def upload_tables(tables: Tables, device: torch.device) -> dict[str, torch.Tensor]:
    parts = (tables.scan, tables.split, tables.model)
    values = {field.name: getattr(part, field.name) for part in parts for field in fields(part)}
    return {
        name: upload_for_good(value, device)
        for name, value in values.items()
        if isinstance(value, np.ndarray)
    }


class TensorTokens:
    """`header` is int64 [3, B]: each text's number of tokens, where the first lies, and its state.

    `ids` is int32 [N], and `offsets`, if they were asked for, int64 [N, 2].
    """

    def __init__(self, header: torch.Tensor, ids: torch.Tensor | None, offsets: torch.Tensor | None) -> None:
        self.header, self.ids, self.offsets = header, ids, offsets
        self._counts: Int64s | None = None
        self._states: Int64s | None = None
        self._all_direct = False

    def _fetch(self) -> tuple[Int64s, Int64s]:
        self._counts, self._states = download(self.header)[[COUNTS, STATES]]
        self._all_direct = not self._states.any()
        return self._counts, self._states

    def assume_counts(self, counts: Int64s) -> None:
        self._counts = counts

    def counts(self) -> Int64s:
        return self._fetch()[0] if self._counts is None else self._counts

    def flagged(self) -> Int64s:
        return np.flatnonzero((self._fetch()[1] if self._states is None else self._states) == FLAGGED)

    def extremes(self) -> tuple[int, int]:
        if self._counts is None and self.header.shape[1] > _FEW_TEXTS:
            lowest, highest = download(torch.stack(torch.aminmax(self.header, dim=1))).tolist()
            self._all_direct = highest[STATES] == DIRECT
            return lowest[COUNTS], highest[COUNTS]
        counts = self.counts()
        return int(counts.min()), int(counts.max())

    def replace(self, texts: Int64s, counts: Int64s, ids: torch.Tensor, offsets: torch.Tensor | None) -> None:
        assert self.ids is not None
        device = self.header.device
        sources = len(self.ids) + np.cumsum(counts) - counts
        columns = np.stack([counts, sources, np.full_like(counts, STORED)])
        self.header[:, upload(texts, device)] = upload(columns, device)
        self.ids = torch.cat([self.ids, upload(ids.numpy(), device)])
        if self.offsets is not None and offsets is not None:
            self.offsets = torch.cat([self.offsets, upload(offsets.numpy(), device)])
        if self._counts is not None:
            self._counts[texts] = counts
        self._all_direct = False
