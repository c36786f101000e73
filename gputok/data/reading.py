"""What runs in a worker: from the samples of a batch to its parcel. Nothing here touches a GPU."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from gputok.data.dataset import SequenceDataset
from gputok.data.draws import Draws, Integers, drawing
from gputok.data.parcel import Parcel, pack, sequence_length
from gputok.data.plan import Budget, Ranks, group_by_tokens, permutation

# A stream is shuffled and bucketed in pools of at most this many samples, or bytes.
_POOL_SAMPLES = 10_000
_POOL_BYTES = 1 << 26


@dataclass(frozen=True)
class MapReader(Dataset[Parcel]):
    """From the indices of a batch to its parcel."""

    dataset: Any
    draws: Draws
    pack: Callable[[Sequence[Any]], Parcel]

    def __getitem__(self, indices: Integers) -> Parcel:
        return self.pack(self.samples(indices))

    def samples(self, indices: Integers) -> list[Any]:
        if isinstance(self.dataset, SequenceDataset):
            with drawing(self.draws):
                return self.dataset.__getitems__(indices.tolist())
        with _seeded(self.draws, int(indices[0])):
            return list(_fetch(self.dataset, indices.tolist()))


def _fetch(dataset: Any, indices: list[int]) -> Iterator[Any]:
    # As a generator, this turns a dataset's stray StopIteration into an error. It would end the epoch.
    if getattr(dataset, "__getitems__", None):
        yield from dataset.__getitems__(indices)
    else:
        for index in indices:
            yield dataset[index]


def measure(dataset: Any, draws: Draws) -> Integers:
    """The length of every sample, from the dataset's `lengths` or else by reading them all."""
    if (lengths := _known_lengths(dataset)) is not None:
        return lengths
    with _seeded(draws, 0):
        samples = (dataset[index] for index in range(len(dataset)))
        return np.fromiter(map(sequence_length, samples), np.int64, len(dataset))


def _known_lengths(dataset: Any) -> Integers | None:
    if type(dataset) is Subset:
        whole = _known_lengths(dataset.dataset)
        return None if whole is None else whole[np.asarray(dataset.indices, dtype=np.int64)]
    if type(dataset) is ConcatDataset:
        parts = [part for part in map(_known_lengths, dataset.datasets) if part is not None]
        return np.concatenate(parts) if len(parts) == len(dataset.datasets) else None
    lengths = getattr(dataset, "lengths", None)
    return (
        np.asarray(lengths, dtype=np.int64)
        if lengths is not None and np.shape(lengths) == (len(dataset),)
        else None
    )


@dataclass(frozen=True)
class StreamReader(IterableDataset[Parcel]):
    """Every rank cuts the same stream into the same batches, and keeps its own."""

    dataset: Any
    draws: Draws
    size: int | Budget
    shuffle: bool
    ranks: Ranks
    first: int

    def __iter__(self) -> Iterator[Parcel]:
        return map(pack, islice(self.ranks.deal(self._groups()), self.first, None))

    def _groups(self) -> Iterator[list[object]]:
        with _seeded(self.draws, -1):
            samples = iter(self.dataset)
        for number in count():
            with _seeded(self.draws, number):
                pool, lengths = self._fill_pool(samples)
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

    def _fill_pool(self, samples: Iterator[Any]) -> tuple[list[object], list[int]]:
        pool: list[object] = []
        lengths: list[int] = []
        total = 0
        # A pool ends only after a whole batch.
        step = 1 if isinstance(self.size, Budget) else self.size
        most = _POOL_SAMPLES if self.shuffle or isinstance(self.size, Budget) else step
        for sample in samples:
            pool.append(sample)
            lengths.append(sequence_length(sample))
            total += lengths[-1]
            if len(pool) % step == 0 and (len(pool) >= most or total >= _POOL_BYTES):
                break
        return pool, lengths


@contextmanager
def _seeded(draws: Draws, number: int) -> Iterator[None]:
    """Makes a dataset's own use of the global generators repeatable, and leaves them as they were."""
    generator = torch.default_generator
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), generator.get_state()
    key = draws.key("dataset", number)
    random.seed(key)
    # With one seed, Python's and NumPy's generators could give related numbers.
    np.random.seed(key >> 31)
    generator.manual_seed(key)
    try:
        with drawing(draws):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        generator.set_state(torch_state)
