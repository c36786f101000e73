"""What runs in a worker: from a batch's indices, or from a stream, to raw batches. No GPU is touched."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from gputok.data.datasets.adapter import seeded
from gputok.data.datasets.base import RawDataset, Visit
from gputok.data.draws import Draws
from gputok.data.fields import collate_fields
from gputok.data.loader.plan import Budget, Ranks, group_by_tokens, permutation
from gputok.data.raw_batch import RawBatch
from gputok.data.samples import Selection, from_samples, sample_lengths, select
from gputok.io.arrays import Integers

_MEASURED_AT_ONCE = 64
# A stream is shuffled and bucketed in pools of at most this many samples, or bytes.
_POOL_SAMPLES = 10_000
_POOL_BYTES = 1 << 26


@dataclass(frozen=True)
class MapReader(Dataset[RawBatch]):
    dataset: RawDataset
    draws: Draws
    selection: Selection

    def __getitem__(self, indices: Integers) -> RawBatch:
        return _completed(self.dataset.read(indices, self.draws), indices, self.draws, self.selection)


def measure(dataset: RawDataset, draws: Draws, selection: Selection) -> Integers:
    """The length of every sample. They are read, unless the dataset knows them."""
    indices = np.arange(len(dataset))
    if len(indices) and (known := dataset.lengths_at(indices, draws)) is not None:
        return known
    lengths = np.empty_like(indices)
    for start in range(0, len(indices), _MEASURED_AT_ONCE):
        part = indices[start : start + _MEASURED_AT_ONCE]
        lengths[part] = sample_lengths(select(dataset.read(part, draws), selection, part), selection)
    return lengths


@dataclass(frozen=True)
class StreamReader(IterableDataset[RawBatch]):
    """Every rank cuts the same stream into the same batches, and keeps its own."""

    dataset: Any
    draws: Draws
    selection: Selection
    size: int | Budget
    shuffle: bool
    ranks: Ranks
    first: int

    def __iter__(self) -> Iterator[RawBatch]:
        visit = Visit(self.draws)
        for group in islice(self.ranks.deal(self._groups(visit)), self.first, None):
            places, samples = zip(*group, strict=True)
            yield _completed(
                from_samples(samples, visit.stored), np.array(places), self.draws, self.selection
            )

    def _groups(self, visit: Visit) -> Iterator[list[Any]]:
        """Batches of samples, each with its place in the stream."""
        with seeded(visit, -1):
            samples = enumerate(self.dataset)
        for number in count():
            with seeded(visit, number):
                pool, lengths = self._fill_pool(samples, visit)
            if not pool:
                return
            shuffle = Draws(self.draws.key("pool", number)) if self.shuffle else None
            if isinstance(self.size, Budget):
                order, groups = group_by_tokens(np.array(lengths), self.size, shuffle)
            else:
                order = permutation("samples", len(pool), shuffle)
                groups = [range(start, start + self.size) for start in range(0, len(pool), self.size)]
            for group in groups:
                yield [pool[index] for index in order[group.start : group.stop].tolist()]

    def _fill_pool(self, samples: Iterator[tuple[int, Any]], visit: Visit) -> tuple[list[Any], list[int]]:
        pool: list[Any] = []
        lengths: list[int] = []
        total = 0
        # A pool ends only after a whole batch.
        step = 1 if isinstance(self.size, Budget) else self.size
        most = _POOL_SAMPLES if self.shuffle or isinstance(self.size, Budget) else step
        for place, sample in samples:
            pool.append((place, sample))
            lengths.append(
                int(
                    sample_lengths(
                        select(from_samples([sample], visit.stored), self.selection, [place]), self.selection
                    )[0]
                )
            )
            total += lengths[-1]
            if len(pool) % step == 0 and (len(pool) >= most or total >= _POOL_BYTES):
                break
        return pool, lengths


def _completed(raw: RawBatch, places: Integers, draws: Draws, selection: Selection) -> RawBatch:
    raw = replace(collate_fields(select(raw, selection, places)), keys=draws.bits("sample", places))
    if get_worker_info() is None:
        return raw
    # A failure to send is met here. In the worker's sending thread, it would hang the main process.
    pickle.dumps([column for column in raw.fields.values() if not isinstance(column, Tensor)])
    return raw.map(Tensor.share_memory_)
