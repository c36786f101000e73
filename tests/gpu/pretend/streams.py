"""Devices, streams and events: which work is sure to have finished before which.

A *clock* maps each stream to how many of its pieces of work are known to be done. Each stream has one, for
what must finish before its next piece starts, and so has the host. Waiting merges two clocks.
"""

import os
import sys
import threading
import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

DEVICE_COUNT = 2
# Mistakes that CUDA would not report. A test fails if it leaves any.
faults = []
_INTERNAL_PATHS = (
    str(Path(__file__).parent),
    str(Path(__file__).parents[1] / "drivers.py"),
    torch.__path__[0],
)


class Host:
    def __init__(self):
        self.clock = {}
        # (work, a function to call once the host knows that it is done)
        self.callbacks = []
        self.sync_debug_mode = "default"
        self.captures_operators = False
        # The graph that is being captured, and the process that first used a device.
        self.graph = self.process = None


class PerThread(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {}


host, _thread = Host(), PerThread()


def caller():
    """The innermost line outside torch and the pretend GPU."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_INTERNAL_PATHS):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def initialize():
    host.process = host.process or os.getpid()
    if host.process != os.getpid():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")


def current_device():
    initialize()
    return _thread.device


def index_of(device):
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    if index is not None and index >= DEVICE_COUNT:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return current_device() if index is None else index


def set_device(device):
    if (index := index_of(device)) >= 0:
        _thread.device = index


class DeviceGuard:
    """`torch.cuda.device`. With None or a negative number, it does nothing."""

    def __init__(self, device):
        self._index = -1 if device is None else index_of(device)

    def __enter__(self):
        self._before = _thread.device
        set_device(self._index)

    def __exit__(self, *error):
        _thread.device = self._before


class Work(NamedTuple):
    """The n-th kernel or copy of a stream."""

    stream: "Stream"
    number: int
    place: str

    def precedes(self, clock):
        return clock.get(self.stream, 0) >= self.number


def _merge(clock, other):
    for stream, number in list(other.items()):
        clock[stream] = max(clock.get(stream, 0), number)


def _wait_on_host(clock):
    if host.graph:
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    _merge(host.clock, clock)
    callbacks, host.callbacks = host.callbacks, []
    for work, callback in callbacks:
        if work.precedes(host.clock):
            callback()
        else:
            host.callbacks.append((work, callback))


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self.clock = {}

    def record(self, stream=None):
        self.clock = dict((stream or current_stream()).clock)

    def wait(self, stream=None):
        (stream or current_stream()).wait_event(self)

    def query(self):
        """The device is as slow as it may be: nothing is done until the host has waited for it."""
        return all(host.clock.get(stream, 0) >= number for stream, number in self.clock.items())

    def synchronize(self):
        _wait_on_host(self.clock)

    def __reduce__(self):
        raise TypeError("cannot pickle 'Event' object")


class Stream:
    every = []  # noqa: RUF012

    def __init__(self, device=None, priority=0):
        self.device, self.clock = torch.device("cuda", index_of(device)), {}
        self.cuda_stream = len(Stream.every)
        Stream.every.append(self)

    def enqueue(self):
        _merge(self.clock, host.clock)
        self.clock[self] = self.clock.get(self, 0) + 1
        return Work(self, self.clock[self], caller())

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        _merge(self.clock, event.clock)

    def wait_stream(self, stream):
        _merge(self.clock, stream.clock)

    def query(self):
        return self.record_event().query()

    def synchronize(self):
        """Blocking copies wait like this too. It is the kind of wait that `set_sync_debug_mode` reports."""
        if host.sync_debug_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        if host.sync_debug_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
        _wait_on_host(self.clock)

    def __reduce__(self):
        raise TypeError("cannot pickle 'Stream' object")


_DEFAULT_STREAMS = [Stream(index) for index in range(DEVICE_COUNT)]


def default_stream(device=None):
    return _DEFAULT_STREAMS[index_of(device)]


def current_stream(device=None):
    return _thread.streams.get(index_of(device)) or default_stream(device)


@contextmanager
def on_stream(stream):
    """`torch.cuda.stream`, which also makes the stream's device current."""
    stream = stream or current_stream()
    index, before = stream.device.index, current_stream(stream.device)
    _thread.streams[index] = stream
    try:
        with DeviceGuard(index):
            yield
    finally:
        _thread.streams[index] = before


def synchronize(device=None):
    for stream in Stream.every:
        if stream.device.index == index_of(device):
            _wait_on_host(stream.clock)


def pieces_of_work():
    """The kernels, copies and tensor ops that the pretend GPUs have been given so far."""
    return sum(stream.clock.get(stream, 0) for stream in Stream.every)
