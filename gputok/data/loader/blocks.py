"""Blocks: several batches that are read in one call, so that Python's overhead is paid once for all."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputok.data.datasets.adapter import runs_user_code
from gputok.data.datasets.base import RawDataset
from gputok.data.draws import Draws
from gputok.data.fields import collate
from gputok.data.loader.cursor import StreamCursor
from gputok.data.loader.runs import Run, regrouped
from gputok.data.raw_batch import RawBatch
from gputok.data.samples import Selection, select
from gputok.io.arrays import Integers
from gputok.io.unread import Unread

# A block has at most this many batches, or more if the CPU itself reads and encodes them. Nor should it take
# longer to read than this, or a GPU would run out of work meanwhile.
_MOST_BATCHES, _MOST_CPU_BATCHES, _MOST_SECONDS = 256, 1024, 0.02
# Nor more than this many times as many as the block before, which may have been a poor sample.
_MOST_GROWTH = 16
# Unless it is one batch, it holds about this many bytes. On the CPU one from a worker has more, to share the
# cost of its message.
_MOST_BYTES, _MOST_WORKER_BYTES = 9 << 18, 4 << 20
# The CPU tokenizes about this many bytes at once, so that they are still in the cache when they are placed.
_CACHED_BYTES = 5 << 18
# Roughly what it takes to say where a sequence lies.
_BYTES_OF_A_PLACE = 64
# Rows that stay in their files take no room. But the next block may have to be read at once, as one is that
# mixes datasets, so these have a bound too.
_MOST_UNREAD_BYTES = 36 << 20
# A block's size is judged from the block before. If lengths jump, this limit holds where they are known.
_MOST_LETTERS = 64 << 20


class Block(NamedTuple):
    """The samples of one or more batches, end to end. Only the chosen sequences are spans."""

    raw: RawBatch
    # Each sample's number in the outermost dataset or stream, and 64 random bits for its masks.
    indices: Integers
    keys: NDArray[np.uint64]
    # Batch i has the samples from bounds[i] up to bounds[i + 1].
    bounds: list[int]
    # For a stream, whose blocks are single batches: where it stands after this step; and in the first step
    # of several ranks, a checksum of all their samples.
    stream: StreamCursor | None = None
    checksum: int | None = None

    @classmethod
    def of(
        cls, raw: RawBatch, selection: Selection, indices: Integers, bounds: list[int], draws: Draws
    ) -> Block:
        raw = select(raw, selection, indices)
        if len(bounds) == 2 and raw.fields:
            # Large fields come in blocks of one. As tensors, they leave a worker through shared memory.
            raw = replace(raw, fields={name: collate(column) for name, column in raw.fields.items()})
        return cls(raw, indices, draws.bits("sample", indices), bounds)

    @property
    def batches(self) -> int:
        return len(self.bounds) - 1

    def batches_in_cache(self) -> int:
        """How many the CPU should encode in one call."""
        size = sum(int(spans.lengths.sum()) * spans.item_size for spans in self.raw.sequences.values())
        return max(1, _CACHED_BYTES * self.batches // max(1, size))

    def split(self, size: int) -> Iterator[Block]:
        """Into blocks of up to `size` batches. No sequence is copied."""
        if size >= self.batches:
            yield self
            return
        for first in range(0, self.batches, size):
            bounds = self.bounds[first : first + size + 1]
            rows, own = slice(bounds[0], bounds[-1]), [bound - bounds[0] for bound in bounds]
            yield Block(self.raw.take(rows), self.indices[rows], self.keys[rows], own)


class Task(NamedTuple):
    """What to read for one block."""

    run: Run
    draws: Draws
    selection: Selection
    # Whether sequences may stay in their files until they are encoded.
    may_stay: bool

    def read(self, dataset: RawDataset) -> Block | None:
        """None if several batches fail or are too large together. They are then read one by one."""
        indices, bounds = self.run.indices, [0, *accumulate(self.run.sizes.tolist())]
        is_one = len(bounds) == 2
        try:
            if not is_one and dataset.fixed_length is None:
                lengths = dataset.lengths_at(indices, self.draws)
                if lengths is not None and lengths.sum() > _MOST_LETTERS:
                    return None
            block = Block.of(dataset.read(indices, self.draws), self.selection, indices, bounds, self.draws)
            if not self.may_stay:
                for spans in block.raw.sequences.values():
                    spans.read()
            return block
        except Exception:
            if is_one:
                raise
            return None


# Does tasks in order, perhaps some way ahead.
Reader = Callable[[Iterator[Task]], Generator[tuple[Task, Block | None], None, None]]


class BlockReader:
    """The very first block is one batch, which comes quickly and shows how many fit in the next."""

    def __init__(
        self, dataset: RawDataset, selection: Selection, workers: Reader | None, is_native: bool
    ) -> None:
        self._dataset, self._selection = dataset, selection
        self._workers, self._is_native = workers, is_native
        # Whether this process both reads and encodes. A pass then starts with the last one's size.
        self._is_all_here = is_native and not workers
        self._first_size = 1

    def read(self, runs: Iterator[Run], wanted: int | None, draws: Draws) -> Generator[Block, None, None]:
        """All their batches, or as many as are `wanted`."""
        dataset, workers, size = self._dataset, self._workers, self._first_size
        # A GPU starts a second block before it hands the first out, so that is one batch too.
        singles = 1 if self._is_native else 2
        # Only these give the same samples in a block as batch by batch.
        is_alike = not runs_user_code(dataset) and None not in (dataset.stored or ())

        task_of = partial(Task, draws=draws, selection=self._selection, may_stay=self._is_all_here)
        tasks = map(task_of, regrouped(runs, lambda: size, wanted))
        done = workers(tasks) if workers else ((task, task.read(dataset)) for task in tasks)
        with closing(done):
            began = time.thread_time()
            for count, (task, block) in enumerate(done, 1):
                if block is None:
                    size, alone = 1, map(task_of, regrouped([task.run], lambda: 1))
                    yield from filter(None, (one.read(dataset) for one in alone))
                else:
                    if is_alike and count >= singles:
                        size = self._size_after(block, time.thread_time() - began)
                    yield block
                began = time.thread_time()
        self._first_size = size if self._is_all_here else 1

    def _size_after(self, block: Block, seconds: float) -> int:
        most_bytes = _MOST_WORKER_BYTES if self._workers and self._is_native else _MOST_BYTES
        fullness = max(_bytes_in(block.raw) / most_bytes, seconds / _MOST_SECONDS, 1 / _MOST_GROWTH)
        most = _MOST_CPU_BATCHES if self._is_all_here else _MOST_BATCHES
        return max(1, min(int(block.batches / fullness), most))


def _bytes_in(raw: RawBatch) -> int:
    """Roughly. A resident genome takes no more for being read."""
    sizes: list[Any] = []
    for spans in raw.sequences.values():
        size = spans.lengths.sum() * spans.item_size if spans.alphabet is None else 0
        size //= _MOST_UNREAD_BYTES // _MOST_BYTES if isinstance(spans.source, Unread) else 1
        sizes.append(max(size, _BYTES_OF_A_PLACE * len(spans.lengths)))
    for column in raw.fields.values():
        sizes += [
            getattr(column[0], "nbytes", 64) * len(column) if isinstance(column, list) else column.nbytes
        ]
    return int(sum(sizes))
