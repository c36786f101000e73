"""The samples in each of a rank's batches, from where a cursor stands to the end of its epoch."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import ceil, isqrt, sqrt

import numpy as np

from gputok.data.datasets.base import RawDataset
from gputok.data.draws import Draws
from gputok.data.loader.batching import Batching
from gputok.data.loader.budget import Budget
from gputok.data.loader.cursor import Cursor
from gputok.data.loader.lengths import Lengths
from gputok.data.loader.plan import CountPlan, Remainder, TokenPlan
from gputok.data.loader.runs import Run
from gputok.data.samples import Selection
from gputok.io.arrays import Integers

# How many epochs of a small dataset are planned to find their greatest number of batches.
_TRIAL_EPOCHS, _TRIAL_SAMPLES = 16, 1 << 18


class Sampler:
    def __init__(
        self, dataset: RawDataset, selection: Selection, seed: int, shuffle: bool, evaluation: bool
    ) -> None:
        self._dataset, self._seed, self._shuffle, self._evaluation = dataset, seed, shuffle, evaluation
        self._lengths = Lengths(dataset, selection, seed)
        self._is_checked = False
        self._latest_plan: tuple[object, CountPlan | TokenPlan] | None = None
        self._steady_counts: dict[object, int] = {}

    def runs(self, cursor: Cursor, rank: int) -> Iterator[Run]:
        assert cursor.batching is not None
        if isinstance(cursor.batching.size, Budget) and not self._is_checked:
            self._lengths.check(cursor.batching.size, cursor.draws(self._seed, self._evaluation))
            self._is_checked = True
        runs = self._plan(cursor).runs(rank, cursor.steps)
        if first := next(runs, None):
            yield first
            yield from runs
        elif not (cursor.steps or cursor.earlier or cursor.batching.evaluation):
            raise cursor.batching.too_few(len(self._dataset))

    def count(self, cursor: Cursor, rank: int) -> int:
        """How many batches `runs` gives."""
        assert cursor.batching is not None
        return len(range(rank, self._plan(cursor).count, cursor.batching.world_size)[cursor.steps :])

    def _plan(self, cursor: Cursor) -> CountPlan | TokenPlan:
        """Replays each earlier batching of the epoch to find what is left, and cuts that by the new one."""
        assert cursor.batching is not None
        # A resampled `Subset` may have as many samples as before, with other lengths.
        content = isinstance(cursor.batching.size, Budget) and self._dataset.fingerprint
        key = (cursor.epoch, cursor.format, cursor.earlier, cursor.batching, len(self._dataset), content)
        if self._latest_plan is None or self._latest_plan[0] != key:
            remainder = self._whole_epoch(cursor)
            for batching, steps in cursor.earlier:
                remainder = self._cut(cursor, remainder, batching).after(steps)
            self._latest_plan = key, self._cut(cursor, remainder, cursor.batching)
        return self._latest_plan[1]

    def _whole_epoch(self, cursor: Cursor) -> Remainder:
        return Remainder(len(self._dataset), Draws(self._seed, cursor.epoch) if self._shuffle else None)

    def _cut(self, cursor: Cursor, remainder: Remainder, batching: Batching) -> CountPlan | TokenPlan:
        budget = batching.size
        if not isinstance(budget, Budget):
            return CountPlan(remainder, budget, batching)
        if (fixed := self._lengths.fixed) is not None:
            return CountPlan(remainder, budget.room // int(budget.costs(np.array([fixed]))[0]), batching)
        keeps_spare = batching.keeps_spare(cursor.format)
        plan = partial(TokenPlan, remainder, budget, batching, self._lengths_in(cursor), keeps_spare)
        if len(remainder) < remainder.count:
            return plan()
        if cursor.format == 1:
            return plan(in_one_pool=True)
        if self._shuffle or self._samples_change:
            return plan(least=partial(self._steady_count, cursor, budget))
        return plan()

    def _lengths_in(self, cursor: Cursor) -> partial[Integers]:
        return partial(self._lengths.at, draws=cursor.draws(self._seed, self._evaluation))

    @property
    def _samples_change(self) -> bool:
        return self._dataset.reorders and not self._evaluation

    def _steady_count(self, cursor: Cursor, budget: Budget, needed: int) -> int:
        """A number of batches that hardly any epoch exceeds, so that all can have just that many.

        Schedulers and progress bars ask for the length once. `needed` is the count of the cursor's epoch.
        """
        samples = len(self._dataset)
        key = (budget, samples, self._dataset.fingerprint, cursor.format)
        if key not in self._steady_counts:
            trials = range(max(1, min(_TRIAL_EPOCHS, _TRIAL_SAMPLES // samples)))
            counts = [needed if epoch == cursor.epoch else self._needed(epoch, budget) for epoch in trials]
            most, has_all_trials = max(counts), len(trials) == _TRIAL_EPOCHS
            # With fewer trials, a margin of several standard deviations stands in for the rest.
            margin = 0 if has_all_trials else isqrt(most) // 4
            if self._samples_change and cursor.format > 2:
                # Other samples have other lengths, so their total varies too.
                margin += most - min(counts) + 1 if has_all_trials else ceil(6 * most / sqrt(samples))
            self._steady_counts[key] = most + margin
        return self._steady_counts[key]

    def _needed(self, epoch: int, budget: Budget) -> int:
        cursor = Cursor(epoch=epoch)
        return TokenPlan(self._whole_epoch(cursor), budget, Batching(budget), self._lengths_in(cursor)).count
