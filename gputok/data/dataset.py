"""What `Windows` and `Records` share."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from hashlib import blake2b

import numpy as np
from torch.utils.data import Dataset

from gputok.data.draws import Draws, Integers, current_draws

_PROBES = 64


class SequenceDataset(Dataset[bytes], ABC):
    """A map-style dataset of bytes, whose random choices follow from a seed, an epoch and the index."""

    _draws = Draws()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, indices: Integers, draws: Draws) -> list[bytes]: ...

    @abstractmethod
    def _identity(self) -> Iterator[object]:
        """The settings and coordinates that decide what each sample is, and a little of the content."""

    def set_epoch(self, epoch: int, seed: int | None = None) -> None:
        """Draws new shifts, crops and strands. A `Loader` does this itself."""
        self._draws = Draws(self._draws.seed if seed is None else seed, epoch)

    def __getitem__(self, index: int) -> bytes:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[bytes]:
        return self._read(self._checked(indices), current_draws(self._draws))

    def __iter__(self) -> Iterator[bytes]:
        return (self[index] for index in range(len(self)))

    def _checked(self, indices: Sequence[int]) -> Integers:
        count = len(self)
        numbers = np.array([operator.index(index) for index in indices], dtype=np.int64)
        outside = numbers[(numbers < -count) | (numbers >= count)]
        if len(outside):
            raise IndexError(f"index {outside[0]} is out of range for {count} samples")
        return numbers % count

    @cached_property
    def _fingerprint(self) -> str:
        """Tells datasets apart without reading them whole. A moved or recompressed file keeps it."""
        digest = blake2b(digest_size=8)
        for part in self._identity():
            digest.update(part.astype("<i8").data if isinstance(part, np.ndarray) else repr(part).encode())
        return digest.hexdigest()


def spread(count: int) -> range:
    """A few positions, evenly over range(count)."""
    return range(0, count, max(1, count // _PROBES))
