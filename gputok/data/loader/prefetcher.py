"""Work on a side stream, so that neither the host nor a batch waits for the training step."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from typing import Protocol, TypeVar

import torch
from torch import Tensor


class _HasTensors(Protocol):
    def tensors(self) -> Iterable[Tensor]: ...


Item = TypeVar("Item")
Ready = TypeVar("Ready", bound=_HasTensors)


class Prefetcher:
    """Prepares batches. On a GPU it does so on a side stream, while the one before is in use."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Its few short kernels should not queue behind the model's long ones.
        is_gpu = device.type == "cuda"
        self._stream = torch.cuda.Stream(device, priority=-1) if is_gpu else None  # type: ignore[no-untyped-call]

    def deliver(
        self, items: Iterable[Item], prepare: Callable[[Item], Ready]
    ) -> Generator[Ready, None, None]:
        stream = self._stream
        if stream is None:
            yield from map(prepare, items)
            return

        def start(item: Item) -> tuple[Ready, torch.cuda.Event]:
            with torch.cuda.stream(stream):
                return prepare(item), stream.record_event()

        # `items` may run a user's dataset, which stays on the user's stream.
        started = map(start, items)
        try:
            current = next(started, None)
            while current:
                try:
                    following = next(started, None)
                except Exception:
                    # The error belongs to the next batch, so the good one comes first, as on the CPU.
                    yield self._hand_over(*current)
                    raise
                yield self._hand_over(*current)
                current = following
        finally:
            # A batch that is never taken may still be reading a genome that is about to be freed.
            torch.cuda.current_stream(self._device).wait_stream(stream)

    def _hand_over(self, ready: Ready, done: torch.cuda.Event) -> Ready:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(done)
        # The memory belongs to the side stream, which must not reuse it while this one has work queued on it.
        for tensor in ready.tensors():
            tensor.record_stream(stream)
        return ready
