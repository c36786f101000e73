"""The protocol of datasets: all that the loader knows of them."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self, TypeVar

import numpy as np
from torch.utils.data import Dataset, get_worker_info

from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.datasets.shared_epoch import SharedEpoch
from gputok.data.draws import Draws
from gputok.data.origins import trace_sample
from gputok.data.raw_batch import RawBatch, Stored
from gputok.io.arrays import Integers

Sample = TypeVar("Sample")
_PROBES = 64


class RawDataset(ABC):
    """Samples by index, a batch at a time. What a sample is follows from its index and the draws alone.

    `indices` is never empty, and each lies in range(len(self)).
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        """These samples, in this order."""

    def read_ahead(self, indices: Integers, draws: Draws) -> Callable[[slice], RawBatch]:
        """Reads any stretch of these samples when asked. What many batches can share is done only once."""
        return lambda rows: self.read(indices[rows], draws)

    @abstractmethod
    def lengths_at(self, indices: Integers, draws: Draws) -> Integers | None:
        """Each sample's longest sequence, in bytes or stored ids. None if only reading them would tell."""

    @property
    def fixed_length(self) -> int | None:
        """The length of every sample, if the dataset promises one. Planning then needs no lengths."""
        return None

    @property
    @abstractmethod
    def fingerprint(self) -> str | None:
        """Tells a saved state whether these are its samples. None if only the length can be compared.

        It covers the settings and a little of the content, so a moved or recompressed file keeps it.
        """

    @property
    def stored(self) -> Stored | None:
        """The corpora whose ids it holds, and so empty for sequences. None if only reading would tell."""
        return frozenset()

    @property
    def reorders(self) -> bool:
        """Whether an index means another sample in another epoch, so that its length cannot be kept."""
        return False

    @abstractmethod
    def set_epoch(self, epoch: int, seed: int | None = None) -> None: ...

    def resident(self, genomes: ResidentGenomes) -> RawDataset:
        """The same samples, as spans of the buffer in which this reserves room for their genome."""
        raise not_resident(self)


def not_resident(dataset: object) -> ValueError:
    return ValueError(f"resident=True needs Windows over a genome, not {type(dataset).__name__}")


class SequenceDataset(RawDataset, Dataset[Sample]):
    """A dataset that users hold: the protocol, and torch's one sample at a time on top of it."""

    # None until `set_epoch` is called.
    _draws: Draws | None = None
    _shared_epoch: SharedEpoch | None = None

    def __new__(cls, *arguments: Any, **settings: Any) -> Self:
        # Workers may start before the first `set_epoch`.
        dataset = super().__new__(cls)
        dataset._shared_epoch = SharedEpoch(dataset)
        return dataset

    def _samples(self, indices: Integers, draws: Draws) -> list[Sample]:
        return self.read(indices, draws).samples()

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers | None:
        return None if self.fixed_length is None else np.full(len(indices), self.fixed_length)

    def set_epoch(self, epoch: int, seed: int | None = None) -> None:
        """Draws new shifts, crops and strands. A `Loader` does this itself, and so does `Trainer`.

        Args:
            epoch: Each epoch has its own draws.
            seed: Each seed has its own too. By default it stays as it was, which at first is 0.

        >>> from pathlib import Path
        >>> from gputok.data import Windows
        >>> _ = Path("genome.fa").write_text(">chr1\\nAAAA\\n")
        >>> windows = Windows("genome.fa", 4, reverse_complement=0.5)
        >>> sorted({windows.set_epoch(epoch) or windows[0] for epoch in range(20)})
        [b'AAAA', b'TTTT']
        """
        self._draws = Draws((self._draws or Draws()).seed if seed is None else seed, epoch)
        if self._shared_epoch is None or not self._shared_epoch.belongs_to(self):
            self._shared_epoch = SharedEpoch(self)
        self._shared_epoch.write(self._draws)

    def __getitem__(self, index: int) -> Sample:
        return self._get([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        if type(self).__getitem__ is not SequenceDataset.__getitem__:
            # A user's subclass has its own idea of a sample.
            return [self[index] for index in indices]
        # A `Collator` masks each sample by its epoch and index, as a `Loader` does.
        return self._get(indices, self._told_draws())

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def _get(self, indices: Sequence[int], told: Draws | None = None) -> list[Sample]:
        if not len(indices):
            return []
        checked, stored = self._checked(indices), self.stored or frozenset()
        samples = self._samples(checked, self._current_draws())
        if visit := _visit.get(None):
            visit.stored |= stored
        elif told or stored:
            places = ((told.epoch, index) if told else None for index in checked.tolist())
            return [
                trace_sample(sample, place, stored) for sample, place in zip(samples, places, strict=True)
            ]
        return samples

    def _told_draws(self) -> Draws | None:
        if self._shared_epoch is not None and get_worker_info() is not None:
            return self._shared_epoch.read() or self._draws
        return self._draws

    def _current_draws(self) -> Draws:
        visit = _visit.get(None)
        return visit.draws if visit else self._told_draws() or Draws()

    def _checked(self, indices: Sequence[int]) -> Integers:
        return checked_indices(np.array([operator.index(index) for index in indices], np.int64), len(self))


def checked_indices(indices: Integers, count: int) -> Integers:
    """Negative ones count from the end."""
    outside = indices[(indices < -count) | (indices >= count)]
    if len(outside):
        raise IndexError(f"index {outside[0]} is out of range for {count} samples")
    return indices % count


@dataclass
class Visit:
    """What passes between a loader and our datasets while a user's own wrapper stands between them."""

    draws: Draws
    # The corpora that were read, which say what the wrapper's arrays of ids are.
    stored: Stored = frozenset()


_visit: ContextVar[Visit] = ContextVar("visit")


@contextmanager
def visiting(visit: Visit) -> Iterator[None]:
    token = _visit.set(visit)
    try:
        yield
    finally:
        _visit.reset(token)


def rows_by_label(labels: Integers) -> list[tuple[int, Integers]]:
    """Each label that occurs, with the rows that have it."""
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return [(int(labels[rows[0]]), rows) for rows in groups]


def read_by_label(labels: Integers, read: Callable[[int, Integers], RawBatch]) -> RawBatch:
    """For a dataset made of others: calls `read(label, rows)` for each label, and restores the order."""
    groups = rows_by_label(labels)
    parts = [read(label, rows) for label, rows in groups]
    if len(parts) == 1:
        return parts[0]
    return RawBatch.concatenate(parts).take(np.concatenate([rows for _, rows in groups]).argsort())


def read_ahead_by_label(
    labels: Integers, read_ahead: Callable[[int, Integers], Callable[[slice], RawBatch]]
) -> Callable[[slice], RawBatch]:
    """As `read_by_label`, for `read_ahead`."""
    readers, numbers = {}, np.empty_like(labels)
    for label, rows in rows_by_label(labels):
        readers[label], numbers[rows] = read_ahead(label, rows), np.arange(len(rows))

    def read(rows: slice) -> RawBatch:
        own = numbers[rows]
        return read_by_label(
            labels[rows], lambda label, at: readers[label](slice(own[at[0]], own[at[-1]] + 1))
        )

    return read


def lengths_by_label(
    labels: Integers, lengths_at: Callable[[int, Integers], Integers | None]
) -> Integers | None:
    """As `read_by_label`, for lengths. None if any part cannot tell."""
    lengths = np.empty_like(labels)
    for label, rows in rows_by_label(labels):
        if (found := lengths_at(label, rows)) is None:
            return None
        lengths[rows] = found
    return lengths


def digest(parts: Iterable[Any]) -> str:
    """A fingerprint of arrays of integers, and of anything that `repr` describes."""
    hashed = blake2b(digest_size=8)
    for part in parts:
        hashed.update(part.astype("<i8").data if isinstance(part, np.ndarray) else repr(part).encode())
    return hashed.hexdigest()


def spread(count: int) -> range:
    """A few positions, evenly over range(count)."""
    return range(0, count, max(1, count // _PROBES))
