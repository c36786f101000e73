"""The results as Markdown."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.compare import workloads as w
from benchmarks.compare.contestants import FLOOR, OURS, OURS_ALONE, PEERS, REFERENCE, TOKENIZERS_1
from benchmarks.compare.race import Outcomes, Result, results

# By the name of the workload.
Table = dict[str, Outcomes]
Growth = dict[str, tuple[Result, Result]]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def hardware() -> str:
    import torch

    from gputok.kernels.native.backend import chosen_isa

    info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{models[0] if models else platform.machine()}, {os.cpu_count()} CPUs, {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}, torch {torch.__version__}. "
        f"gputok uses {chosen_isa()}, and {torch.get_num_threads()} threads by default."
    )


def grid(corner: str, table: Table, cell: Callable[[Result], str], without: str = "") -> str:
    """A row for each contestant, and a column for each workload."""
    names = [name for name in next(iter(table.values())) if name != without]
    rows = (
        [name, *(cell(found[name]) if name in found else "–" for found in map(results, table.values()))]
        for name in names
    )
    return markdown([corner, *table], rows)


def speed(result: Result) -> str:
    return f"{number(result.rate)} ±{result.spread:.0%}"


def peak(result: Result) -> str:
    return "–" if result.probe.peak_bytes is None else f"{result.probe.peak_bytes / 1e6:,.1f}"


def gaps(table: Table) -> str:
    """Why each dash is there."""
    reasons: dict[tuple[str, str], list[str]] = {}
    for workload, outcomes in table.items():
        for name, outcome in outcomes.items():
            if isinstance(outcome, str):
                reasons.setdefault((name, outcome), []).append(workload)
    return "\n".join(
        f"- {name}: {reason}" + ("." if len(where) == len(table) else f", on {'; '.join(where)}.")
        for (name, reason), where in sorted(reasons.items())
    )


def _memory_ratio(small: Result, large: Result) -> float | None:
    # Below a few megabytes, the peak is mostly the rounding to huge pages.
    before, after = small.probe.peak_bytes, large.probe.peak_bytes
    return after / before if before and after and before > 4e6 else None


def growth_table(growth: Growth) -> str:
    rows = (
        [
            name,
            f"{small.probe.size:,}",
            speed(small),
            speed(large),
            f"{large.seconds / small.seconds:.1f}x",
            f"{peak(small)} to {peak(large)}",
        ]
        for name, (small, large) in growth.items()
    )
    return markdown(["Input", "Characters", "MB/s", "MB/s at ten times that", "Time", "Peak MB"], rows)


class Target(NamedTuple):
    label: str
    measured: float
    goal: float
    is_ceiling: bool = False

    def row(self) -> list[str]:
        is_met = self.measured <= self.goal if self.is_ceiling else self.measured >= self.goal
        goal = f"{'at most ' * self.is_ceiling}{self.goal:g}x"
        return [self.label, goal, f"{number(self.measured)}x", "met" if is_met else "**missed**"]


def _ratios(
    table: Table, workloads: Iterable[w.Workload], ours: str, rivals: Iterable[str]
) -> dict[str, float]:
    """Our speed over the fastest rival's, wherever one ran."""
    ratios = {}
    for workload in workloads:
        found = results(table.get(workload.name, {}))
        if ours in found and (rates := [found[rival].rate for rival in rivals if rival in found]):
            ratios[workload.name] = found[ours].rate / max(rates)
    return ratios


def speed_targets(table: Table) -> Iterator[Target]:
    if ratios := _ratios(table, w.CLEAN, OURS_ALONE, [FLOOR]):
        yield Target(
            "Clean input, one thread, against the floor (geometric mean)",
            geometric_mean(ratios.values()),
            0.85,
        )
    if ratios := _ratios(table, w.CLEAN, OURS, [TOKENIZERS_1]):
        yield Target(
            "Clean input against tokenizers 1.0 (geometric mean)", geometric_mean(ratios.values()), 30
        )
    for workload, rivals, rival_name, goal in (
        (w.SMILES, [REFERENCE], REFERENCE, 30),
        (w.PROTEIN_BPE, PEERS, "the fastest peer", 3),
        *((workload, [FLOOR], "the floor", 0.5) for workload in w.UNIGRAM),
    ):
        for name, ratio in _ratios(table, [workload], OURS_ALONE, rivals).items():
            yield Target(f"One thread against {rival_name}, {name}", ratio, goal)
    for label, workloads, rivals, goal in (
        ("Against tokenizers 1.0", [w.BPE], [TOKENIZERS_1], 5),
        ("Against the fastest peer", [*w.CLEAN, *w.IRREGULAR, w.KMERS, w.BPE], PEERS, 2),
        ("Default threads against one", [w.MEGABASES], [OURS_ALONE], 1.5),
        ("Default threads against one", [w.BPE], [OURS_ALONE], 1.5),
        ("Against tokenizers 0.23", [w.DECODE], [REFERENCE], 50),
    ):
        if ratios := _ratios(table, workloads, OURS, rivals):
            least = min(ratios, key=ratios.__getitem__)
            yield Target(f"{label}, {'at worst: ' * (len(workloads) > 1)}{least}", ratios[least], goal)


def growth_targets(growth: Growth) -> Iterator[Target]:
    times = {name: large.seconds / small.seconds for name, (small, large) in growth.items()}
    peaks = {name: ratio for name, pair in growth.items() if (ratio := _memory_ratio(*pair))}
    for label, ratios in (("Time", times), ("Memory", peaks)):
        if ratios:
            most = max(ratios, key=ratios.__getitem__)
            yield Target(f"{label} for ten times the input, at worst: {most}", ratios[most], 12, True)


def targets_table(table: Table, growth: Growth) -> str:
    targets = [*(speed_targets(table) if table else ()), *growth_targets(growth)]
    return markdown(["Measure", "Target", "Measured", ""], (target.row() for target in targets))
