"""One epoch of a map-style dataset: from the place that a loader has reached, to raw batches."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from math import isqrt

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from gputok.data.datasets.base import RawDataset
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.draws import Draws
from gputok.data.loader.budget import Budget
from gputok.data.loader.lengths import Lengths
from gputok.data.loader.plan import CountPlan, Remainder, TokenPlan
from gputok.data.loader.ranks import Dealer
from gputok.data.loader.reading import Read, Reading, completed, in_workers, too_few
from gputok.data.loader.state import Batching, Place, Progress
from gputok.data.samples import Selection
from gputok.io.arrays import Integers

# Drawing and locating the samples of this many batches takes little longer than those of one.
_BATCHES_AT_ONCE = 64
# How many epochs of a small dataset are planned to find their greatest number of batches.
_TRIAL_EPOCHS, _TRIAL_SAMPLES = 16, 1 << 18

# A batch's samples, and their keys.
Keyed = tuple[Integers, NDArray[np.uint64]]


@dataclass(frozen=True)
class MapReader(Dataset[Read]):
    dataset: RawDataset
    draws: Draws
    selection: Selection

    def __getitem__(self, batch: Keyed) -> Read:
        indices, keys = batch
        return Read(completed(self.dataset.read(indices, self.draws), self.selection, indices, keys))


class IndexedSource:
    def __init__(self, dataset: RawDataset, reading: Reading) -> None:
        self._dataset, self._reading = dataset, reading
        self._resident: RawDataset | None = None
        self._lengths = Lengths(dataset, reading.selection, reading.seed)
        self._is_checked = False
        self._latest_plan: tuple[object, CountPlan | TokenPlan] | None = None
        self._steady_counts: dict[object, int] = {}

    def upload(self, device: torch.device) -> None:
        """Reads the genomes from the device's memory from now on."""
        genomes = ResidentGenomes()
        self._resident = self._dataset.resident(genomes)
        genomes.upload(device)

    def set_epoch(self, place: Place) -> None:
        for dataset in (self._dataset, self._resident):
            if dataset is not None:
                dataset.set_epoch(self._reading.draws(place).epoch, self._reading.seed)

    def rounds(self, place: Place, rank: int) -> int:
        """The rank's batches under the place's batching."""
        assert place.batching is not None
        return len(range(rank, self._plan(place).count, place.batching.dealer.world_size))

    def read(self, progress: Progress, rank: int) -> Generator[Read, None, None]:
        place, reading = progress.place, self._reading
        assert place.batching is not None
        dataset, draws = self._dataset if self._resident is None else self._resident, reading.draws(place)
        if isinstance(place.batching.size, Budget) and not self._is_checked:
            self._lengths.check(place.batching.size, draws)
            self._is_checked = True
        plan = self._plan(place)
        blocks = _keyed_blocks(plan.batches(rank, progress.rounds), draws)
        reader, has_read = MapReader(dataset, draws, reading.selection), False
        if self._resident is None and reading.workers:
            reads = in_workers(reader, _each_batch(blocks), reading)
        else:
            reads = _read_here(reader, blocks, reading)
        try:
            for read in reads:
                has_read = True
                yield read
        finally:
            reads.close()
        if not (has_read or progress.rounds or place.earlier or place.batching.dealer.keep_all):
            raise too_few(len(dataset), place.batching)

    def _plan(self, place: Place) -> CountPlan | TokenPlan:
        assert place.batching is not None
        key = (place, len(self._dataset))
        if self._latest_plan is None or self._latest_plan[0] != key:
            remainder = self._whole_epoch(place)
            for batching, rounds in place.earlier:
                remainder = self._make_plan(place, remainder, batching).after(rounds)
            self._latest_plan = key, self._make_plan(place, remainder, place.batching)
        return self._latest_plan[1]

    def _whole_epoch(self, place: Place) -> Remainder:
        return Remainder(len(self._dataset), self._reading.order(place))

    def _make_plan(self, place: Place, remainder: Remainder, batching: Batching) -> CountPlan | TokenPlan:
        size, dealer = batching.size, batching.dealer
        if not isinstance(size, Budget):
            return CountPlan(remainder, size, dealer)
        if (fixed := self._lengths.fixed) is not None:
            return CountPlan(remainder, size.room // int(size.costs(np.array([fixed]))[0]), dealer)
        lengths = partial(self._lengths.at, draws=self._reading.draws(place))
        is_whole = len(remainder) == remainder.count
        epochs_differ = remainder.shuffle or (self._dataset.reorders and not self._reading.evaluation)
        if is_whole and epochs_differ and not place.is_format_1:
            return TokenPlan(remainder, size, dealer, lengths, least=partial(self._steady_count, place, size))
        return TokenPlan(remainder, size, dealer, lengths, in_one_pool=is_whole and place.is_format_1)

    def _steady_count(self, place: Place, budget: Budget, needed: int) -> int:
        """A number of batches that hardly any epoch exceeds, so that all can have just that many.

        Frameworks ask for the length once. They cut a longer epoch short, and never see a shorter one end.
        """
        key = (budget, len(self._dataset), self._dataset.fingerprint)
        if key not in self._steady_counts:
            trials = max(1, min(_TRIAL_EPOCHS, _TRIAL_SAMPLES // len(self._dataset)))
            others = (Place(epoch=epoch) for epoch in range(trials))
            most = max(
                needed if other.epoch == place.epoch else self._needed(other, budget) for other in others
            )
            # With fewer trials, a margin of several standard deviations stands in for the rest.
            self._steady_counts[key] = most + isqrt(most) // 4 * (trials < _TRIAL_EPOCHS)
        return self._steady_counts[key]

    def _needed(self, place: Place, budget: Budget) -> int:
        lengths = partial(self._lengths.at, draws=self._reading.draws(place))
        return TokenPlan(self._whole_epoch(place), budget, Dealer(), lengths).count


def _keyed_blocks(batches: Iterator[Integers], draws: Draws) -> Iterator[tuple[Keyed, list[slice]]]:
    """Many batches end to end, and where each lies."""
    while block := list(islice(batches, _BATCHES_AT_ONCE)):
        indices = np.concatenate(block)
        bounds = np.cumsum([0, *map(len, block)]).tolist()
        yield (indices, draws.bits("sample", indices)), [slice(*ends) for ends in pairwise(bounds)]


def _each_batch(blocks: Iterator[tuple[Keyed, list[slice]]]) -> Iterator[Keyed]:
    return ((indices[rows], keys[rows]) for (indices, keys), cuts in blocks for rows in cuts)


def _read_here(
    reader: MapReader, blocks: Iterator[tuple[Keyed, list[slice]]], reading: Reading
) -> Generator[Read, None, None]:
    for (indices, keys), cuts in blocks:
        read = reader.dataset.read_ahead(indices, reader.draws)
        for rows in cuts:
            yield reading.pinned(Read(completed(read(rows), reader.selection, indices[rows], keys[rows])))
