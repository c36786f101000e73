"""Gives the protocol to datasets that are not ours, and sees through torch's `Subset` and `ConcatDataset`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from gputok.data.datasets.base import (
    RawDataset,
    SequenceDataset,
    Visit,
    checked_indices,
    digest,
    lengths_by_label,
    not_resident,
    read_ahead_by_label,
    read_by_label,
    spread,
    visiting,
)
from gputok.data.datasets.containers import taker_of
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.draws import Draws
from gputok.data.generators import States, seed_generators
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
        self._draws_at_random = False

    def __len__(self) -> int:
        return len(self._dataset)

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        if take := taker_of(self._dataset):
            return from_samples(take(self._dataset, indices), frozenset())
        visit, states = Visit(draws, self._stored), States.current()
        try:
            with visiting(visit):
                samples = self._fetch_repeatably(indices.tolist(), draws, states)
        finally:
            states.restore()
        # A wrapper that caches its rows does not come back to the corpus.
        self._stored = visit.stored
        return from_samples(samples, visit.stored)

    def _fetch_repeatably(self, indices: list[int], draws: Draws, states: States) -> list[Any]:
        """Seeds the global generators for each sample, so that it does not depend on its batch."""
        fetch_many = getattr(type(self._dataset), "__getitems__", None)
        if draws.is_format_1 or fetch_many not in (None, SequenceDataset.__getitems__):
            seed_generators(draws.key("dataset", indices[0]))
            return list(self._fetch(indices))
        if not self._draws_at_random:
            # Seeding takes longer than most datasets do, so it waits until one is seen to draw.
            samples = list(self._fetch(indices))
            if states.are_current():
                return samples
            self._draws_at_random = True
        samples = []
        for index in indices:
            seed_generators(draws.key("dataset", index))
            samples += self._fetch([index])
        return samples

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
        lengths = None if taker_of(self._dataset) else getattr(self._dataset, "lengths", None)
        return np.asarray(lengths) if lengths is not None and np.shape(lengths) == (len(self),) else None

    @cached_property
    def fingerprint(self) -> str | None:
        """Only where it can be had without running a user's code."""
        if (take := taker_of(self._dataset)) and len(self):
            return digest_of_samples(take(self._dataset, np.array(spread(len(self)))))
        return declared_fingerprint(self._dataset)

    @property
    def stored(self) -> Stored | None:
        return self._dataset.stored if isinstance(self._dataset, SequenceDataset) else None

    @property
    def reorders(self) -> bool:
        return isinstance(self._dataset, SequenceDataset) and self._dataset.reorders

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

    @cached_property
    def _repeats(self) -> Integers | None:
        """How often each index has come before, as in oversampling. None if none comes twice."""
        indices, count = self._indices, len(self._whole)
        if isinstance(self._subset.indices, range) and len(indices) <= count:
            return None
        if count <= 8 * len(indices):
            # Far quicker than sorting, for the millions that `random_split` gives.
            is_chosen = np.zeros(count, np.bool_)
            is_chosen[indices] = True
            if np.count_nonzero(is_chosen) == len(indices):
                return None
        order = indices.argsort(kind="stable")
        repeats = np.empty_like(indices)
        repeats[order] = np.arange(len(indices)) - indices[order].searchsorted(indices[order])
        return repeats if repeats.any() else None

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        return self.read_ahead(indices, draws)(slice(None))

    def read_ahead(self, indices: Integers, draws: Draws) -> Callable[[slice], RawBatch]:
        chosen = self._indices[indices]
        if self._repeats is None:
            return self._whole.read_ahead(chosen, draws)
        return read_ahead_by_label(
            self._repeats[indices],
            lambda repeat, rows: self._whole.read_ahead(chosen[rows], draws.part(repeat)),
        )

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers | None:
        chosen = self._indices[indices]
        if self._repeats is None:
            return self._whole.lengths_at(chosen, draws)
        return lengths_by_label(
            self._repeats[indices],
            lambda repeat, rows: self._whole.lengths_at(chosen[rows], draws.part(repeat)),
        )

    @property
    def reorders(self) -> bool:
        return self._whole.reorders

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
        for name in ("_indices", "_repeats", "fingerprint"):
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
            return self._parts[part].read(indices[rows] - self._firsts[part], draws.part(part))

        return read_by_label(self._parts_at(indices), read_part)

    def read_ahead(self, indices: Integers, draws: Draws) -> Callable[[slice], RawBatch]:
        def read_part_ahead(part: int, rows: Integers) -> Callable[[slice], RawBatch]:
            return self._parts[part].read_ahead(indices[rows] - self._firsts[part], draws.part(part))

        return read_ahead_by_label(self._parts_at(indices), read_part_ahead)

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers | None:
        def measure_part(part: int, rows: Integers) -> Integers | None:
            return self._parts[part].lengths_at(indices[rows] - self._firsts[part], draws.part(part))

        return lengths_by_label(self._parts_at(indices), measure_part)

    @property
    def reorders(self) -> bool:
        return any(part.reorders for part in self._parts)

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
