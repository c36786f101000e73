"""The protocol of datasets: all that the loader knows of them."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from hashlib import blake2b
from typing import Any, Self, TypeVar

import numpy as np
from torch.utils.data import Dataset

from gputok.data.datasets.epochs import EpochClock, current_loader_call
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.draws import Draws
from gputok.data.raw_batch import RawBatch, Stored
from gputok.io.arrays import Integers

Sample = TypeVar("Sample")
_PROBES = 64


class RawDataset(ABC):
    """Samples by index, many at a time. What a sample is follows from its index and the draws alone.

    A dataset needs the three abstract members. The others only let the loader do more.
    """

    # The datasets that it is made of.
    parts: Sequence[RawDataset] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        """These samples, in this order. `indices` is never empty, and each lies in range(len(self))."""

    @property
    @abstractmethod
    def fingerprint(self) -> str | None:
        """Tells a saved state whether these are its samples. None if only the length can be compared.

        It covers the settings and a little of the content, so a moved or recompressed file keeps it.
        """

    @property
    def fixed_length(self) -> int | None:
        """The length of every sample, if the dataset promises one."""
        return None

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers | None:
        """Each sample's longest sequence, in bytes or stored ids. None if only reading them would tell."""
        return None if self.fixed_length is None else np.full(len(indices), self.fixed_length)

    @property
    def stored(self) -> Stored | None:
        """The corpora whose ids it holds, and so empty for sequences. None if only reading would tell."""
        return frozenset()

    @property
    def reorders(self) -> bool:
        """Whether an index means another sample in another epoch, so that its length cannot be kept."""
        return any(part.reorders for part in self.parts)

    def set_epoch(self, epoch: int, seed: int | None = None) -> None:
        for part in self.parts:
            part.set_epoch(epoch, seed)

    def resident(self, genomes: ResidentGenomes) -> RawDataset:
        """The same samples, as spans of the buffer in which this reserves room for their genome."""
        if not self.parts:
            raise not_resident(self)
        twin = copy(self)
        twin.parts = [part.resident(genomes) for part in self.parts]
        return twin


def not_resident(dataset: object) -> ValueError:
    return ValueError(f"resident=True needs Windows or Intervals, not {type(dataset).__name__}")


def leaves(dataset: RawDataset) -> list[RawDataset]:
    """The datasets that do the reading for this one."""
    return [leaf for part in dataset.parts for leaf in leaves(part)] or [dataset]


class SequenceDataset(RawDataset, Dataset[Sample]):
    """A dataset that users hold: the protocol, and torch's one sample at a time on top of it."""

    _clock: EpochClock

    def __new__(cls, *arguments: Any, **settings: Any) -> Self:
        # Subclasses need not call `__init__`, and the clock has to exist before any worker starts.
        dataset = super().__new__(cls)
        dataset._clock = EpochClock(dataset)
        return dataset

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Shared memory can only be inherited, so a copy needs its own before it has workers.
        vars(self).update(state)
        self._clock = self._clock if self._clock.is_inherited else self._clock.of(self)

    def set_epoch(self, epoch: int, seed: int | None = None) -> None:
        """Fixes the shifts, crops and strands. Without it, each pass of a loader has new ones.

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
        self._clock = self._clock.of(self)
        self._clock.set(epoch, seed)
        super().set_epoch(epoch, seed)

    def __getitem__(self, index: int) -> Sample:
        return self._samples([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        if type(self).__getitem__ is not SequenceDataset.__getitem__:
            # A user's subclass has its own idea of a sample.
            return [self[index] for index in indices]
        return self._samples(indices) if len(indices) else []

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def _samples(self, indices: Sequence[int]) -> list[Sample]:
        raw = self.read(self._checked(indices), self._current_draws())
        if call := current_loader_call():
            call.stored |= raw.stored
        return raw.samples()

    def _current_draws(self) -> Draws:
        if call := current_loader_call():
            return call.draws
        self._clock = self._clock.of(self)
        return self._clock.draws()

    def _checked(self, indices: Sequence[int]) -> Integers:
        numbers, count = list(map(operator.index, indices)), len(self)
        if min(numbers) >= 0 and max(numbers) < count:
            return np.array(numbers, np.int64)
        return checked_indices(np.array(numbers, np.int64), count)


def checked_indices(indices: Integers, count: int) -> Integers:
    """Negative ones count from the end."""
    outside = indices[(indices < -count) | (indices >= count)]
    if len(outside):
        raise IndexError(f"index {outside[0]} is out of range for {count} samples")
    return indices % count


def digest(parts: Iterable[Any]) -> str:
    """A fingerprint of arrays of integers, and of anything that `repr` describes."""
    hashed = blake2b(digest_size=8)
    for part in parts:
        hashed.update(part.astype("<i8").data if isinstance(part, np.ndarray) else repr(part).encode())
    return hashed.hexdigest()


def spread(count: int) -> range:
    """A few positions, evenly over range(count)."""
    return range(0, count, max(1, count // _PROBES))
