"""One epoch of a stream. Every rank cuts the same stream into the same batches, and keeps its own."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from copy import copy, deepcopy
from dataclasses import dataclass
from itertools import chain, count, islice, repeat, tee
from typing import Any

import numpy as np
from torch import Tensor, distributed
from torch.utils.data import IterableDataset

from gputok.data.datasets.epochs import LoaderCall
from gputok.data.draws import Draws, permutation
from gputok.data.generators import PrivateGenerators
from gputok.data.loader.batching import Batching
from gputok.data.loader.blocks import Block
from gputok.data.loader.budget import Budget
from gputok.data.loader.cursor import Cursor, PoolStart, StreamCursor
from gputok.data.loader.ranks import has_process_group
from gputok.data.loader.workers import in_one_worker
from gputok.data.samples import LengthReader, Selection, from_samples
from gputok.encoding.inputs import biopython_types

# A stream is shuffled and bucketed in pools of at most this many samples, or bytes.
_POOL_SAMPLES = 10_000
_POOL_BYTES = 1 << 26
_SPLITS_ITSELF = "If the stream splits itself by rank, pass world_size=1"

# (index in the stream, sample)
Numbered = tuple[int, Any]


class Stream:
    """A user's iterable dataset, across the passes of one loader."""

    def __init__(
        self, dataset: Any, selection: Selection, has_worker: bool, is_split_by_default: bool
    ) -> None:
        self._dataset, self._selection = dataset, selection
        # Several workers would repeat a stream that does not split itself, and reorder one that does. And a
        # forked copy of an iterator would share its file position with this process.
        self._has_worker = has_worker and not isinstance(dataset, Iterator)
        # An iterator's samples, kept from its start until a pass turns out to be more than a look.
        self._unread: Iterator[Any] | None = dataset if isinstance(dataset, Iterator) else None
        self._is_unchecked = is_split_by_default
        # Of the samples that all ranks have in a pass's first step.
        self._checksum: int | None = None
        # The stream's own state before its first pass, and at the start of a pass that has not ended.
        self._first_state: Any = None
        self._beginning: Any = None

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self._dataset, "set_epoch"):
            self._dataset.set_epoch(epoch)

    def blocks(
        self, cursor: Cursor, rank: int, draws: Draws, order: Draws | None
    ) -> Generator[Block, None, None]:
        assert cursor.batching is not None
        self._require_readable(cursor, cursor.batching)
        dataset, self._checksum = self._rewound(draws), None
        start, skipped = cursor.stream or StreamCursor(), 0 if cursor.stream else cursor.steps
        keeps_spare = cursor.batching.keeps_spare(cursor.format)
        reader = _Reader(
            dataset, draws, order, self._selection, cursor.batching, rank, start, skipped, keeps_spare
        )
        with closing(in_one_worker(reader) if self._has_worker else iter(reader)) as blocks:
            for block in blocks:
                self._checksum = self._checksum or block.checksum
                yield block
        self._beginning = None

    def _rewound(self, draws: Draws) -> Any:
        """The stream at its beginning, even if the last pass was only a look or was left early."""
        dataset = self._dataset
        if _is_hugging_face(dataset):
            # It starts there by itself, until a state has been loaded into it.
            return copy(dataset)
        if _has_state(dataset):
            # A worker reads a copy.
            if self._beginning is not None and not self._has_worker:
                with PrivateGenerators().swapped_in(None), LoaderCall(draws).running():
                    # Between two passes, some streams' states still say that they are at their end.
                    is_end = next(_opened(dataset, self._beginning), None) is None
                    dataset.load_state_dict(deepcopy(self._first_state if is_end else self._beginning))
                    self.set_epoch(draws.epoch)
            self._beginning = deepcopy(dataset.state_dict())
            self._first_state = self._beginning if self._first_state is None else self._first_state
        elif isinstance(dataset, Iterator):
            if self._unread is None:
                raise ValueError("the dataset is an iterator, which gives one pass. Use Records, or a list")
            self._unread, dataset = tee(self._unread)
        return dataset

    def _require_readable(self, cursor: Cursor, batching: Batching) -> None:
        if cursor.stream is None and cursor.earlier:
            raise ValueError(
                "this state counts only the batches of its stream, since an older gputok or another rank "
                "saved it. Resume with the batch size and the number of ranks that it was saved with"
            )
        # This is how `datasets` marks what `split_dataset_by_node` gives.
        if (
            batching.world_size > 1
            and getattr(getattr(self._dataset, "_distributed", None), "world_size", 1) > 1
        ):
            raise ValueError(
                "this stream is already split by node, and must not be split again: pass world_size=1"
            )
        if batching.world_size > 1 and self._is_unchecked and not has_process_group():
            raise ValueError(
                "without a process group, the ranks cannot tell whether they all read the same stream. "
                f"{_SPLITS_ITSELF}. If it does not, pass world_size={batching.world_size}"
            )

    def go_on(self) -> None:
        """After a pass's first step. Not sooner, since one rank may look at a batch alone."""
        self._unread = None
        if not self._is_unchecked or self._checksum is None:
            return
        found = [None] * distributed.get_world_size()
        distributed.all_gather_object(found, self._checksum)
        if len(set(found)) > 1:
            raise ValueError(
                "the ranks read different streams, so if each kept only its share, most samples would never "
                f"be seen. {_SPLITS_ITSELF}. If it only draws at random, give every rank the same seed"
            )
        self._is_unchecked = False


@dataclass(frozen=True)
class _Reader(IterableDataset[Block]):
    dataset: Any
    draws: Draws
    order: Draws | None
    selection: Selection
    batching: Batching
    rank: int
    cursor: StreamCursor
    # The steps after `cursor` that are cut only to be passed over.
    skipped: int
    keeps_spare: bool

    def __iter__(self) -> Generator[Block, None, None]:
        # The starts of the pools that have been read, from the first that is not done.
        call, starts = LoaderCall(self.draws), deque[PoolStart]()
        done, done_before, number = self.cursor.done, self.cursor.done_before, -1
        for number, groups in enumerate(self.batching.steps(self._groups(call, starts), self.keeps_spare)):
            done |= sum(1 << (index - starts[0].samples) for group in groups for index, _ in group)
            while len(starts) > 1 and _are_set(done, size := starts[1].samples - starts[0].samples):
                done, done_before = done >> size, done_before >> size
                starts.popleft()
            if number >= self.skipped and self.rank < len(groups):
                indices, samples = zip(*groups[self.rank], strict=True)
                raw = from_samples(samples, call.stored)
                block = Block.of(raw, self.selection, np.array(indices), [0, len(indices)], self.draws)
                cursor = StreamCursor(starts[0], done, done_before)
                if number == self.skipped and len(groups) == self.batching.world_size > 1:
                    block = block._replace(checksum=_checksum(tuple(chain(*groups))))
                yield block._replace(stream=None if self.draws.is_format_1 else cursor)
        is_fresh = not (self.cursor.start.samples or self.cursor.done)
        if number < 0 and is_fresh and not self.batching.evaluation:
            raise self.batching.too_few(starts[-1].samples)

    def _groups(self, call: LoaderCall, starts: deque[PoolStart]) -> Iterator[list[Numbered]]:
        """The batches of all ranks that are not done yet."""
        size, done, first = self.batching.size, self.cursor.done, self.cursor.start.samples
        for number, pool, lengths in self._pools(call, starts):
            shuffle = self.order and Draws(self.order.key("pool", number))
            order = permutation("samples", len(pool), shuffle)
            if isinstance(size, Budget):
                by_length, cuts = size.group(np.array(lengths, np.int64)[order], shuffle)
                order = order[by_length]
            else:
                whole = len(pool) - len(pool) % size * self.batching.drop_last
                cuts = [range(start, start + size) for start in range(0, whole, size)]
            for cut in cuts:
                group = [pool[at] for at in order[cut.start : cut.stop].tolist()]
                if group := [item for item in group if not _is_set(done, item[0] - first)] if done else group:
                    yield group

    def _pools(
        self, call: LoaderCall, starts: deque[PoolStart]
    ) -> Iterator[tuple[int, list[Numbered], list[int]]]:
        """Each pool's number, its samples and their lengths. Adds its start to `starts`."""
        start, has_state = self.cursor.start, _has_state(self.dataset)
        generators, meter = PrivateGenerators(), LengthReader(self.selection)
        samples: Iterator[Numbered] = (
            iter(()) if start.is_end else self._samples_from(start, generators, call)
        )
        for number in count(start.pools):
            # Only a stream with a state is seeded for each pool, since only it can start at one.
            key = self.draws.key("dataset", number) if has_state or self.draws.is_format_1 else None
            with generators.swapped_in(key), call.running():
                if (first := next(samples, None)) is None:
                    starts.append(start._replace(state=None, is_end=True))
                    return
                starts.append(start._replace(checksum=_checksum(first[1])))
                pool, lengths, is_end = self._fill_pool(chain([first], samples), meter, call)
                state = deepcopy(self.dataset.state_dict()) if has_state and not is_end else None
            start = start.after(pool[-1][0] + 1 - start.samples if pool else 0, state)
            samples = iter(()) if is_end else samples
            if pool:
                yield number, pool, lengths

    def _samples_from(
        self, start: PoolStart, generators: PrivateGenerators, call: LoaderCall
    ) -> Iterator[Numbered]:
        """By the stream's own state if that leads back to the same sample, and else by reading up to it.

        A shuffle buffer is seldom part of such a state, so its samples would be lost.
        """
        is_restored = start.state is not None and _has_state(self.dataset) and self._leads_back(start, call)
        with generators.swapped_in(self.draws.key("dataset", -1)), call.running():
            if is_restored:
                return enumerate(_opened(self.dataset, start.state), start.samples)
            samples = enumerate(self.dataset)
        # The buffer may be shuffled by the global generators, so each pool needs the seed that it had.
        sizes = [size for run in start.sizes or () for size in repeat(*run)]
        for number, size in enumerate(sizes):
            with generators.swapped_in(self.draws.key("dataset", number)), call.running():
                deque(islice(samples, size), maxlen=0)
        return islice(samples, start.samples - sum(sizes), None)

    def _leads_back(self, start: PoolStart, call: LoaderCall) -> bool:
        if start.checksum is None:
            # A state of format 2 cannot tell, but the streams of `datasets` are known to have such buffers.
            return not _is_hugging_face(self.dataset)
        dataset = copy(self.dataset) if _is_hugging_face(self.dataset) else self.dataset
        beginning, generators = deepcopy(dataset.state_dict()), PrivateGenerators()
        with generators.swapped_in(self.draws.key("dataset", -1)), call.running():
            samples = _opened(dataset, start.state)
        with generators.swapped_in(self.draws.key("dataset", start.pools)), call.running():
            first = next(samples, None)
        dataset.load_state_dict(beginning)
        return first is not None and _checksum(first) == start.checksum

    def _fill_pool(
        self, samples: Iterator[Numbered], meter: LengthReader, call: LoaderCall
    ) -> tuple[list[Numbered], list[int], bool]:
        """The samples, their lengths if they are needed, and whether the stream has ended."""
        pool: list[Numbered] = []
        lengths: list[int] = []
        size, total = self.batching.size, 0
        left_out, first = self.cursor.done_before, self.cursor.start.samples
        # A pool ends only after a whole batch.
        multiple = 1 if isinstance(size, Budget) else size
        is_one_batch = not (self.order or isinstance(size, Budget))
        for index, sample in samples:
            if _is_set(left_out, index - first):
                continue
            pool.append((index, sample))
            if not is_one_batch:
                lengths.append(meter.length(sample, index, call.stored))
                total += lengths[-1]
            if len(pool) % multiple == 0 and (
                is_one_batch or len(pool) >= _POOL_SAMPLES or total >= _POOL_BYTES
            ):
                return pool, lengths, False
        return pool, lengths, True


def _checksum(sample: Any) -> int:
    """Of what is sure to be the same in another process: its text and its numbers."""
    if isinstance(sample, Mapping | tuple):
        parts = sample.values() if isinstance(sample, Mapping) else sample
        return zlib.crc32(repr(list(map(_checksum, parts))).encode())
    if isinstance(sample, biopython_types()):
        sample = str(getattr(sample, "seq", sample))
    is_plain = isinstance(sample, str | bytes | int | float | np.generic | np.ndarray | Tensor)
    return zlib.crc32(repr(sample).encode()) if is_plain else 0


def _is_set(mask: int, bit: int) -> bool:
    return bool((mask >> bit) & 1)


def _are_set(mask: int, bits: int) -> bool:
    """Whether the lowest `bits` are."""
    return not ~mask & ((1 << bits) - 1)


def _has_state(dataset: Any) -> bool:
    return hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict")


def _is_hugging_face(dataset: Any) -> bool:
    return type(dataset).__module__.startswith("datasets.")


def _opened(dataset: Any, state: Any) -> Iterator[Any]:
    dataset.load_state_dict(deepcopy(state))
    samples: Iterator[Any] = iter(dataset)
    return samples
