"""CUDA graphs. A replay repeats the device's work on the same memory, and none of the host's."""

import weakref
from contextlib import contextmanager

from gpu.pretend import streams
from gpu.pretend.streams import faults, host


class Graph:
    def __init__(self):
        self.stream, self._steps, self._inputs = None, [], []

    def add(self, step, allocations):
        self._steps.append(step)
        # A graph keeps alive only what was allocated while it was captured.
        self._inputs += [weakref.ref(memory) for memory in allocations if memory.graph is not self]

    def replay(self):
        if not all(memory() for memory in self._inputs):
            faults.append(f"the graph replayed at {streams.caller()} uses a tensor that has been freed")
        streams.current_stream().enqueue()
        for step in self._steps:
            step()


@contextmanager
def capture(graph):
    """`torch.cuda.graph`. Unlike on a GPU, the work also runs as it is captured."""
    streams.synchronize()
    graph.stream = streams.Stream()
    with streams.on_stream(graph.stream):
        host.graph = graph
        try:
            yield
        finally:
            host.graph = None
            streams.synchronize()


def is_capturing():
    return host.graph is not None and streams.current_stream() is host.graph.stream


def record(step, work, allocations):
    """Adds a piece of work to the graph, if its stream is being captured."""
    if host.graph and work.stream is host.graph.stream:
        host.graph.add(step, allocations)
