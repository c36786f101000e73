"""One epoch of a stream. Every rank cuts the same stream into the same batches, and keeps its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from gputok.data.datasets.base import Visit, visiting
from gputok.data.draws import Draws, permutation
from gputok.data.generators import PrivateGenerators
from gputok.data.loader.budget import Budget
from gputok.data.loader.reading import Read, Reading, completed, in_workers, too_few
from gputok.data.loader.state import Anchor, Batching, Place, Progress, StreamPlace
from gputok.data.samples import LengthReader, Selection, from_samples

# A stream is shuffled and bucketed in pools of at most this many samples, or bytes.
_POOL_SAMPLES = 10_000
_POOL_BYTES = 1 << 26

# A sample, after its number in the stream.
Numbered = tuple[int, Any]


class StreamSource:
    def __init__(self, dataset: Any, reading: Reading) -> None:
        self._dataset, self._reading = dataset, reading
        self._is_spent = False

    def set_epoch(self, place: Place) -> None:
        if hasattr(self._dataset, "set_epoch"):
            self._dataset.set_epoch(self._reading.draws(place).epoch)

    def read(self, progress: Progress, rank: int) -> Generator[Read, None, None]:
        place, reading = progress.place, self._reading
        assert place.batching is not None
        if progress.stream is None and place.earlier:
            raise ValueError(
                "this state counts only the batches of its stream, since an older gputok or another rank "
                "saved it. Resume with the batch size and the number of ranks that it was saved with"
            )
        # Several workers would repeat a stream that does not split itself, and reorder one that does.
        has_worker = bool(reading.workers)
        if isinstance(self._dataset, Iterator):
            if self._is_spent and not _has_state(self._dataset):
                raise ValueError("the dataset is an iterator, which gives one pass. Use Records, or a list")
            # A forked copy would share its file position with this process.
            self._is_spent, has_worker = True, False
        draws = reading.draws(place).part(progress.owner[0] if progress.owner else 0)
        order = reading.order(place)
        start, skipped = progress.stream or StreamPlace(), 0 if progress.stream else progress.rounds
        reader = StreamReader(
            self._dataset, draws, order, reading.selection, place.batching, rank, start, skipped
        )
        if has_worker:
            return in_workers(reader, None, replace(reading, workers=1))
        return (reading.pinned(read) for read in reader)


@dataclass(frozen=True)
class StreamReader(IterableDataset[Read]):
    dataset: Any
    draws: Draws
    order: Draws | None
    selection: Selection
    batching: Batching
    rank: int
    start: StreamPlace
    # The rounds after `start` that are cut only to be passed over.
    skipped: int

    def __iter__(self) -> Iterator[Read]:
        visit, anchors = Visit(self.draws), deque([self.start.anchor])
        done, done_before, number = self.start.done, self.start.done_before, -1
        for number, groups in enumerate(self.batching.dealer.rounds(self._groups(visit, anchors))):
            base = anchors[0].samples
            done |= sum(1 << place - base for group in groups for place, _ in group)
            while len(anchors) > 1 and _are_set(done, size := anchors[1].samples - anchors[0].samples):
                done, done_before = done >> size, done_before >> size
                anchors.popleft()
            if number >= self.skipped and self.rank < len(groups):
                numbers, samples = zip(*groups[self.rank], strict=True)
                places = np.array(numbers)
                keys = self.draws.bits("sample", places)
                raw = completed(from_samples(samples, visit.stored), self.selection, places, keys)
                yield Read(
                    raw, None if self.draws.is_format_1 else StreamPlace(anchors[0], done, done_before)
                )
        is_fresh = not (self.start.anchor.samples or self.start.done)
        if number < 0 and is_fresh and not self.batching.dealer.keep_all:
            raise too_few(anchors[-1].samples, self.batching)

    def _groups(self, visit: Visit, anchors: deque[Anchor]) -> Iterator[list[Numbered]]:
        """The batches that are not done yet. Adds the end of each pool to `anchors`."""
        size, start = self.batching.size, self.start
        for number, pool, lengths in self._pools(visit, anchors):
            shuffle = self.order and Draws(self.order.key("pool", number))
            order = permutation("samples", len(pool), shuffle)
            if isinstance(size, Budget):
                by_length, cuts = size.group(np.array(lengths, np.int64)[order], shuffle)
                order = order[by_length]
            else:
                whole = len(pool) - len(pool) % size * self.batching.dealer.drop_last
                cuts = [range(first, first + size) for first in range(0, whole, size)]
            for cut in cuts:
                group = [pool[index] for index in order[cut.start : cut.stop].tolist()]
                if start.done:
                    group = [item for item in group if not start.done >> item[0] - start.anchor.samples & 1]
                if group:
                    yield group

    def _pools(self, visit: Visit, anchors: deque[Anchor]) -> Iterator[tuple[int, list[Numbered], list[int]]]:
        anchor, has_state = self.start.anchor, _has_state(self.dataset)
        if anchor.is_end:
            return
        generators, meter = PrivateGenerators(), LengthReader(self.selection)
        with generators.swapped_in(self.draws.key("dataset", -1)), visiting(visit):
            if anchor.state is not None and has_state:
                self.dataset.load_state_dict(deepcopy(anchor.state))
                samples: Iterator[Numbered] = enumerate(self.dataset, anchor.samples)
            else:
                samples = islice(enumerate(self.dataset), anchor.samples, None)
        read = anchor.samples
        for number in count(anchor.pools):
            # Generators that run on give the same samples whatever the pools, but cannot start at an anchor.
            key = self.draws.key("dataset", number) if has_state or self.draws.is_format_1 else None
            with generators.swapped_in(key), visiting(visit):
                pool, lengths, is_end = self._fill_pool(samples, meter, visit)
                state = deepcopy(self.dataset.state_dict()) if has_state and not is_end else None
            read = pool[-1][0] + 1 if pool else read
            anchors.append(Anchor(read, number + 1, state, is_end))
            if pool:
                yield number, pool, lengths
            if is_end:
                return

    def _fill_pool(
        self, samples: Iterator[Numbered], meter: LengthReader, visit: Visit
    ) -> tuple[list[Numbered], list[int], bool]:
        pool: list[Numbered] = []
        lengths: list[int] = []
        size, total = self.batching.size, 0
        left_out, base = self.start.done_before, self.start.anchor.samples
        # A pool ends only after a whole batch.
        step = 1 if isinstance(size, Budget) else size
        is_one_batch = not (self.order or isinstance(size, Budget))
        for place, sample in samples:
            if left_out >> place - base & 1:
                continue
            pool.append((place, sample))
            if not is_one_batch:
                lengths.append(meter.length(sample, place, visit.stored))
                total += lengths[-1]
            if len(pool) % step == 0 and (is_one_batch or len(pool) >= _POOL_SAMPLES or total >= _POOL_BYTES):
                return pool, lengths, False
        return pool, lengths, True


def _are_set(mask: int, bits: int) -> bool:
    """Whether the lowest `bits` are."""
    return not ~mask & (1 << bits) - 1


def _has_state(dataset: Any) -> bool:
    return hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict")
