"""The rules of torch's allocators, for device memory and for pinned memory."""

import weakref

import torch

from gpu.pretend import streams
from gpu.pretend.streams import faults, host

GARBAGE = 77
# Larger tensors stay untouched, so that they take no memory.
_LARGEST_FILLED = 2**26
_pinned_storages = weakref.WeakSet()


class Allocation:
    """The memory of a tensor and its views. Once freed, it goes at once to the next tensor of its stream."""

    def __init__(self, device):
        self.stream, self.graph = streams.current_stream(device), host.graph
        self.recorded_streams = {self.stream}
        self._last_write, self._last_uses = None, {}

    def use(self, work, writes):
        conflicts = self._last_uses.values() if writes else filter(None, [self._last_write])
        for earlier in conflicts:
            if not earlier.precedes(work.stream.clock):
                faults.append(f"no event orders {work.place} after {earlier.place}, on another stream")
        self._last_uses[work.stream] = work
        if writes:
            self._last_write = work

    def __del__(self):
        # As Python exits, it sets a module's names to None.
        if host is None:
            return
        for stream, work in self._last_uses.items():
            is_done = work.precedes(self.stream.clock) or work.precedes(host.clock)
            if not is_done and stream not in self.recorded_streams:
                faults.append(f"freed without record_stream while {work.place} may still use it")


def fill_with_garbage(tensor):
    if tensor.nbytes <= _LARGEST_FILLED:
        tensor.untyped_storage().fill_(GARBAGE)
    return tensor


def is_pinned(tensor):
    return tensor.is_cpu and tensor.untyped_storage() in _pinned_storages


def pin(tensor):
    if not tensor.is_cpu:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    streams.initialize()
    _pinned_storages.add(tensor.untyped_storage())
    return tensor


def start_upload(source, work):
    """A non-blocking copy to the device reads `source` at some time before the host next waits for it."""
    if not is_pinned(source):
        faults.append(f"the non-blocking copy at {work.place} blocks, as its source is not pinned")
        return
    snapshot = source.clone()

    def require_unchanged():
        if not torch.isclose(source, snapshot, rtol=0, atol=0, equal_nan=True).all():
            faults.append(f"pinned memory changed while the copy at {work.place} was still queued")

    host.callbacks.append((work, require_unchanged))


def start_download(target, work):
    """A non-blocking copy to the host arrives only when the host waits for it."""
    values = target.clone()
    target.fill_(GARBAGE)
    host.callbacks.append((work, lambda: target.copy_(values)))
