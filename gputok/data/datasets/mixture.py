"""Several datasets, drawn from in fixed shares."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gputok.data.arguments import whole_number
from gputok.data.datasets.adapter import adapt
from gputok.data.datasets.base import (
    RawDataset,
    SequenceDataset,
    Visit,
    digest,
    lengths_by_label,
    read_ahead_by_label,
    rows_by_label,
    visiting,
)
from gputok.data.datasets.containers import is_stream
from gputok.data.datasets.quotas import Quotas, interleave, permuted
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.draws import Draws
from gputok.data.raw_batch import RawBatch, Stored, join_stored
from gputok.io.arrays import Integers


class _Pass(NamedTuple):
    """A dataset's n-th pass has the draws of its own n-th epoch, whichever epoch of the mixture it is in."""

    part: RawDataset
    draws: Draws


class Mixture(SequenceDataset[Any]):
    """Samples of several datasets in fixed shares, as a map-style dataset.

    The datasets take turns evenly. Each is gone through in a shuffled order, and is used up before any of it
    repeats, across epochs too. Every repeat gets new shifts, crops, strands and masks.

    Args:
        datasets: Map-style datasets whose samples have the same fields. `Shards` and `Chunks` may be among
            them. Their ids stay as they were stored, and sequences get the tokenizer's template.
        weights: Each dataset's share of the samples, in any unit. By default, its length. In an epoch a share
            is rounded up or down, and over the epochs the roundings cancel.
        samples: How many an epoch has. By default, the sum of the lengths.

    Raises:
        TypeError: One of the datasets is a path or a stream.
        ValueError: The weights do not fit the datasets.

    >>> mixture = Mixture([["AA", "AC", "AG", "AT"], ["GG"]], weights=[1, 1], samples=4)
    >>> [sample[0] for sample in mixture]
    ['A', 'G', 'A', 'G']
    >>> seen = set(mixture)
    >>> mixture.set_epoch(1)
    >>> sorted(seen | set(mixture))
    ['AA', 'AC', 'AG', 'AT', 'GG']
    """

    def __init__(
        self, datasets: Iterable[Any], weights: Iterable[float] | None = None, *, samples: int | None = None
    ) -> None:
        if isinstance(datasets, Mapping | RawDataset) or isinstance(weights, Mapping):
            raise TypeError("a Mixture takes a list of datasets, and a list of weights in the same order")
        self._parts = [adapt(_map_style(dataset)) for dataset in datasets]
        self._sizes = np.array([len(part) for part in self._parts], np.int64)
        if not self._sizes.sum():
            raise ValueError("a Mixture needs at least one dataset that is not empty")
        self._count = int(self._sizes.sum()) if samples is None else whole_number("samples", samples, 1)
        shares = self._sizes.tolist() if weights is None else _checked_weights(list(weights), self._sizes)
        self._quotas = Quotas(shares, self._count)
        self._stored = join_stored(part.stored for part in self._parts)

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<Mixture: {len(self):,} samples an epoch, from {len(self._parts):,} datasets>"

    def _locate(self, indices: Integers, draws: Draws) -> tuple[list[_Pass], Integers, Integers]:
        """The passes that these samples belong to. Then for each sample, which one, and its index there."""
        parts, ranks = interleave(indices, self._quotas.bounds(draws.epoch))
        sizes = self._sizes[parts]
        numbers, positions = np.divmod(self._quotas.taken_before(draws.epoch)[parts] + ranks, sizes)
        lasting = Draws(draws.seed, 0, draws.path)
        chosen = permuted(positions, sizes, lasting.bits("mixture", parts) ^ lasting.bits("pass", numbers))
        pairs = np.unique(numbers, return_inverse=True)[1] * len(self._parts) + parts
        _, firsts, labels = np.unique(pairs, return_index=True, return_inverse=True)
        passes = [
            _Pass(self._parts[part], Draws(draws.seed, number, draws.path).part(part))
            for part, number in zip(parts[firsts].tolist(), numbers[firsts].tolist(), strict=True)
        ]
        return passes, labels, chosen

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        return self.read_ahead(indices, draws)(slice(None))

    def read_ahead(self, indices: Integers, draws: Draws) -> Callable[[slice], RawBatch]:
        passes, labels, chosen = self._locate(indices, draws)
        return read_ahead_by_label(
            labels, lambda at, rows: passes[at].part.read_ahead(chosen[rows], passes[at].draws)
        )

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers | None:
        passes, labels, chosen = self._locate(indices, draws)
        return lengths_by_label(
            labels, lambda at, rows: passes[at].part.lengths_at(chosen[rows], passes[at].draws)
        )

    def _samples(self, indices: Integers, draws: Draws) -> list[Any]:
        passes, labels, chosen = self._locate(indices, draws)
        samples: dict[int, Any] = {}
        for at, rows in rows_by_label(labels):
            samples.update(zip(rows.tolist(), _samples_of(passes[at], chosen[rows]), strict=True))
        return [samples[row] for row in range(len(indices))]

    @property
    def fixed_length(self) -> int | None:
        lengths = {part.fixed_length for part in self._parts}
        return lengths.pop() if len(lengths) == 1 else None

    @property
    def reorders(self) -> bool:
        return True

    @property
    def stored(self) -> Stored | None:
        return self._stored

    @property
    def fingerprint(self) -> str:
        shares = (self._sizes, self._quotas.wholes, self._quotas.fractions)
        return digest([*shares, *(part.fingerprint for part in self._parts)])

    def set_epoch(self, epoch: int, seed: int | None = None) -> None:
        """Goes on to this epoch's samples. A `Loader` does this itself, and so does `Trainer`.

        Args:
            epoch: Any, in any order.
            seed: Each seed has its own orders and draws. By default it stays as it was, which at first is 0.
        """
        super().set_epoch(epoch, seed)
        for part in self._parts:
            part.set_epoch(epoch, seed)

    def resident(self, genomes: ResidentGenomes) -> RawDataset:
        twin = copy(self)
        vars(twin)["_parts"] = [part.resident(genomes) for part in self._parts]
        return twin


def _samples_of(own: _Pass, indices: Integers) -> list[Any]:
    part, draws = own
    if not isinstance(part, SequenceDataset):
        return part.read(indices, draws).samples()
    with visiting(Visit(draws)):
        return part.__getitems__(indices.tolist())


def _map_style(dataset: Any) -> Any:
    if is_stream(dataset, "Mixture"):
        raise TypeError(
            "a Mixture takes datasets with __len__ and __getitem__, such as Windows(path, length), "
            f"Records(path) or Shards(path), and not {dataset!r:.80}"
        )
    return dataset


def _checked_weights(weights: list[Any], sizes: Integers) -> list[float]:
    if len(weights) != len(sizes):
        raise ValueError(f"there are {len(weights)} weights for {len(sizes)} datasets")
    for number, weight in enumerate(weights):
        # A tensor of weights gives tensors.
        is_number = isinstance(weight, Real) or hasattr(weight, "__float__")
        if not is_number or not 0 <= float(weight) < math.inf:
            raise ValueError(f"a weight must be a finite number of at least 0, not {weight!r}")
        if weight and not sizes[number]:
            raise ValueError(f"dataset {number} of the Mixture is empty, so its weight must be 0")
    if not any(weights):
        raise ValueError("at least one weight must be above 0")
    return list(map(float, weights))
