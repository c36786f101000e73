"""Copies to the device that never make the host wait."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from gputok.data.parcel import Parcel
from gputok.encoding.options import resolve_device


def indexed_device(device: torch.device | str | int | None) -> torch.device:
    """Gives "cuda" its index, so that it means one GPU in every thread."""
    return torch.empty(0, device=resolve_device("cpu" if device is None else device)).device


class Conveyor:
    """Moves parcels to the device. On a GPU, each is copied on a side stream while the one before is in use."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def deliver(self, parcels: Iterator[Parcel]) -> Iterator[Parcel]:
        stream = self._stream
        if stream is None:
            for parcel in parcels:
                yield parcel.map(lambda tensor: tensor.to(self._device))
            return
        ahead = None
        for parcel in parcels:
            current, ahead = ahead, self._start_copy(parcel, stream)
            if current:
                yield self._hand_over(*current)
        if ahead:
            yield self._hand_over(*ahead)

    def _start_copy(self, parcel: Parcel, stream: torch.cuda.Stream) -> tuple[Parcel, torch.cuda.Event]:
        # torch's pinned allocator keeps a freed buffer until the copies that were queued from it are done.
        with torch.cuda.stream(stream):
            return parcel.map(
                lambda tensor: tensor.to(self._device, non_blocking=True)
            ), stream.record_event()

    def _hand_over(self, parcel: Parcel, copied: torch.cuda.Event) -> Parcel:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        # The memory belongs to the side stream, which must not reuse it while this one has work queued on it.
        for tensor in parcel.tensors():
            tensor.record_stream(stream)
        return parcel
