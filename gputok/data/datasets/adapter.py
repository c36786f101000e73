"""Gives the protocol to datasets that are not ours, and sees through torch's `Subset` and `ConcatDataset`."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from gputok.data.datasets.base import (
    RawDataset,
    SequenceDataset,
    Visit,
    checked_indices,
    digest,
    not_resident,
    read_by_label,
    rows_by_label,
    spread,
    visiting,
)
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.draws import Draws
from gputok.data.raw_batch import RawBatch, Stored, join_stored
from gputok.data.samples import digest_of_samples, from_samples
from gputok.io.arrays import Integers


def adapt(dataset: Any) -> RawDataset:
    """Any map-style dataset. A subclass that fetches samples in its own way counts as foreign."""
    if isinstance(dataset, SequenceDataset) and _fetches_like(dataset, SequenceDataset):
        return dataset
    if _fetches_like(dataset, Subset):
        return _Part(adapt(dataset.dataset), dataset)
    if _fetches_like(dataset, ConcatDataset):
        return _Chain([adapt(part) for part in dataset.datasets])
    return _Foreign(dataset)


def _fetches_like(dataset: Any, kind: type) -> bool:
    methods = ("__getitem__", "__getitems__", *(() if kind is SequenceDataset else ("__len__",)))
    return isinstance(dataset, kind) and all(
        getattr(type(dataset), name, None) is getattr(kind, name, None) for name in methods
    )


class _Foreign(RawDataset):
    """Anything with `__len__` and `__getitem__`."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._stored: Stored = frozenset()

    def __len__(self) -> int:
        return len(self._dataset)

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        visit = Visit(draws, self._stored)
        with seeded(visit, int(indices[0])):
            samples = list(self._fetch(indices.tolist()))
        # A wrapper that caches its rows does not come back to the corpus.
        self._stored = visit.stored
        return from_samples(samples, visit.stored)

    def _fetch(self, indices: list[int]) -> Iterator[Any]:
        # As a generator, this turns a dataset's stray StopIteration into an error. It would end the epoch.
        if getattr(self._dataset, "__getitems__", None):
            yield from self._dataset.__getitems__(indices)
        else:
            for index in indices:
                yield self._dataset[index]

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers | None:
        return None if self._lengths is None else self._lengths[indices].astype(np.int64)

    @cached_property
    def _lengths(self) -> np.ndarray[Any, Any] | None:
        lengths = getattr(self._dataset, "lengths", None)
        return np.asarray(lengths) if lengths is not None and np.shape(lengths) == (len(self),) else None

    @cached_property
    def fingerprint(self) -> str | None:
        """Only where it can be had without running a user's code."""
        if type(self._dataset) in (list, tuple) and self._dataset:
            return digest_of_samples([self._dataset[index] for index in spread(len(self))])
        return declared_fingerprint(self._dataset)

    @property
    def stored(self) -> Stored | None:
        return self._dataset.stored if isinstance(self._dataset, SequenceDataset) else None

    def set_epoch(self, epoch: int, seed: int | None = None) -> None:
        if isinstance(self._dataset, SequenceDataset):
            self._dataset.set_epoch(epoch, seed)
        elif hasattr(self._dataset, "set_epoch"):
            self._dataset.set_epoch(epoch)

    def resident(self, genomes: ResidentGenomes) -> RawDataset:
        raise not_resident(self._dataset)


def declared_fingerprint(dataset: Any) -> str | None:
    """Hugging Face's `datasets` have one, and so has a wrapper that hands on the attributes of ours."""
    found = (getattr(dataset, name, None) for name in ("_fingerprint", "fingerprint"))
    return next((value for value in found if isinstance(value, str)), None)


class _Part(RawDataset):
    """A `Subset`. Its indices are taken anew in each epoch, since users resample them."""

    def __init__(self, whole: RawDataset, subset: Subset[Any]) -> None:
        self._whole, self._subset = whole, subset

    def __len__(self) -> int:
        return len(self._subset)

    @cached_property
    def _indices(self) -> Integers:
        chosen = self._subset.indices
        array = np.arange(chosen.start, chosen.stop, chosen.step) if isinstance(chosen, range) else chosen
        return checked_indices(np.asarray(array, dtype=np.int64), len(self._whole))

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        return self._whole.read(self._indices[indices], draws)

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers | None:
        return self._whole.lengths_at(self._indices[indices], draws)

    @property
    def fixed_length(self) -> int | None:
        return self._whole.fixed_length

    @cached_property
    def fingerprint(self) -> str:
        return digest([self._whole.fingerprint, len(self._whole), self._indices])

    @property
    def stored(self) -> Stored | None:
        return self._whole.stored

    def set_epoch(self, epoch: int, seed: int | None = None) -> None:
        for name in ("_indices", "fingerprint"):
            vars(self).pop(name, None)
        if hasattr(self._subset, "set_epoch"):
            self._subset.set_epoch(epoch)
        self._whole.set_epoch(epoch, seed)

    def resident(self, genomes: ResidentGenomes) -> RawDataset:
        return _Part(self._whole.resident(genomes), self._subset)


class _Chain(RawDataset):
    """A `ConcatDataset`."""

    def __init__(self, parts: Sequence[RawDataset]) -> None:
        self._parts = parts
        self._firsts = np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def _parts_at(self, indices: Integers) -> Integers:
        return self._firsts.searchsorted(indices, "right") - 1

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        def read_part(part: int, rows: Integers) -> RawBatch:
            return self._parts[part].read(indices[rows] - self._firsts[part], draws)

        return read_by_label(self._parts_at(indices), read_part)

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers | None:
        lengths = np.empty_like(indices)
        for part, rows in rows_by_label(self._parts_at(indices)):
            found = self._parts[part].lengths_at(indices[rows] - self._firsts[part], draws)
            if found is None:
                return None
            lengths[rows] = found
        return lengths

    @property
    def fixed_length(self) -> int | None:
        lengths = {part.fixed_length for part in self._parts}
        return lengths.pop() if len(lengths) == 1 else None

    @property
    def fingerprint(self) -> str:
        return digest([self._firsts, *(part.fingerprint for part in self._parts)])

    @property
    def stored(self) -> Stored | None:
        return join_stored(part.stored for part in self._parts)

    def set_epoch(self, epoch: int, seed: int | None = None) -> None:
        for part in self._parts:
            part.set_epoch(epoch, seed)

    def resident(self, genomes: ResidentGenomes) -> RawDataset:
        return _Chain([part.resident(genomes) for part in self._parts])


@contextmanager
def seeded(visit: Visit, number: int) -> Iterator[None]:
    """Makes a dataset's own use of the global generators repeatable, and leaves them as they were."""
    generator = torch.default_generator
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), generator.get_state()
    key = visit.draws.key("dataset", number)
    random.seed(key)
    # With one seed, Python's and NumPy's generators could give related numbers.
    np.random.seed(key >> 31)
    generator.manual_seed(key)
    try:
        with visiting(visit):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        generator.set_state(torch_state)
