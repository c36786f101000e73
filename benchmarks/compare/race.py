"""Checks that the contestants agree, then times them in turns."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.compare import contestants
from benchmarks.compare.contestants import FLOOR, OURS, OURS_ALONE, REFERENCE, TOKENIZERS_1, Probe
from benchmarks.compare.task import CannotRun
from benchmarks.compare.workloads import Workload

# A slow contestant stops after three rounds, once they have taken this long.
PATIENCE_SECONDS = 2
# These must give gputok's ids. Any other that differs is left out, and reported.
JUDGES = (OURS_ALONE, REFERENCE, "transformers")


@dataclass
class Result:
    probe: Probe
    rounds: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)

    @property
    def rate(self) -> float:
        """Millions of characters a second."""
        return self.probe.size / self.seconds / 1e6

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        low, _, high = statistics.quantiles(self.rounds, method="inclusive")
        return (high - low) / 2 / self.seconds


# For each contestant, its result or why it has none.
Outcomes = dict[str, Result | str]


class Schedule(NamedTuple):
    rounds: int
    seconds: float  # of one contestant's turn


class Race(ExitStack):
    """Each contestant has a process, with its own threads, allocator and version of a library."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._processes: dict[str, ProcessPoolExecutor] = {}
        self.versions: dict[str, str] = {}
        self.absent: dict[str, str] = {}

    def admit(self, name: str, tokenizers_1: Path | None) -> None:
        process = self.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
        library_folder = tokenizers_1 if name == TOKENIZERS_1 else None
        try:
            self.versions[name] = process.submit(contestants.start, name, library_folder).result()
            self._processes[name] = process
        except CannotRun as reason:
            self.absent[name] = str(reason)

    def _call(self, function: Callable[..., Any], name: str, workload: Workload, *more: Any) -> Any:
        return self._processes[name].submit(function, name, workload, self._folder, *more).result()

    def check(self, workload: Workload, names: Iterable[str]) -> Outcomes:
        outcomes: Outcomes = {}
        for name in names:
            try:
                outcomes[name] = self.absent.get(name) or Result(
                    self._call(contestants.probe, name, workload)
                )
            except CannotRun as reason:
                outcomes[name] = str(reason)
        return judged(workload, outcomes)

    def time(self, workload: Workload, outcomes: Outcomes, schedule: Schedule) -> None:
        for number in range(schedule.rounds):
            for name, result in results(outcomes).items():
                if number < 3 or sum(result.rounds) < PATIENCE_SECONDS:
                    result.rounds.append(
                        self._call(contestants.time_round, name, workload, number, schedule.seconds)
                    )


def results(outcomes: Outcomes) -> dict[str, Result]:
    return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Result)}


def judged(workload: Workload, outcomes: Outcomes) -> Outcomes:
    digests = {name: result.probe.digest for name, result in results(outcomes).items() if name != FLOOR}
    differing = [name for name, digest in digests.items() if digest != digests.get(OURS, digest)]
    for name in differing:
        if name in JUDGES:
            raise SystemExit(f"gputok and {name} give different output on '{workload.name}'")
    return outcomes | dict.fromkeys(differing, "gives other output")
