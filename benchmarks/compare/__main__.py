"""gputok beside its peers on a CPU. Prints Markdown, and takes about eight minutes.

    pip install transformers tokenizers==0.23.3 tokie gigatoken kitoken seqpro
    pip install matplotlib biopython pyfaidx pyarrow
    pip install --no-deps --target build/tokenizers-1 "tokenizers>=1,<2"
    python -m benchmarks.compare --chart docs/performance.svg

The contestants take turns on the same text, which is new at every call, and each has its own process. A peer
that is not installed, refuses a file or gives other ids is reported and not timed. The status is 1 if gputok
differs from tokenizers 0.23 or transformers; a missed target is only printed.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.compare import materials, report, workloads
from benchmarks.compare.contestants import CONTESTANTS, FLOOR, OURS, OURS_ALONE, PEERS
from benchmarks.compare.race import Outcomes, Race, Schedule, results
from benchmarks.compare.report import Growth, Table
from benchmarks.compare.workloads import Workload

ROOT = Path(__file__).parents[2]
PROGRAMS = {
    "loader": "benchmarks.loader",
    "labelled": "benchmarks.labelled",
    "command-line": "benchmarks.command_line",
}
RACES = ("workloads", "sweep", "growth")
# The sweep drops a contestant whose next call would take longer than this.
LONGEST_CALL_SECONDS = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.compare", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--fasta", type=Path, help="take the DNA from the start of this file")
    parser.add_argument("--proteins", type=Path, help="take the proteins from this FASTA file")
    parser.add_argument("--protein-bpe", type=Path, help="a tokenizer.json for them, such as ProtGPT2's")
    parser.add_argument(
        "--workloads", nargs="+", metavar="NAME", help="time only those with one of these in their name"
    )
    parser.add_argument("--chart", type=Path, help="draw the workloads and the sweep to this .svg or .png")
    parser.add_argument("--parts", nargs="+", choices=[*RACES, *PROGRAMS], help="run only these")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="run only these")
    parser.add_argument(
        "--tokenizers-1",
        type=Path,
        default=ROOT / "build/tokenizers-1",
        metavar="FOLDER",
        help="where tokenizers 1.0 is installed (default: build/tokenizers-1)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="a rehearsal of the first three parts, on small input"
    )
    arguments = parser.parse_args()
    arguments.parts = arguments.parts or (RACES if arguments.quick else (*RACES, *PROGRAMS))
    if arguments.chart:
        if not {"workloads", "sweep"} <= set(arguments.parts):
            parser.error("--chart needs the parts workloads and sweep")
        if arguments.chart.suffix not in (".svg", ".png") or not arguments.chart.parent.is_dir():
            parser.error("--chart must name a .svg or .png file in a folder that exists")
        if not find_spec("matplotlib"):
            parser.error("--chart needs matplotlib: pip install matplotlib")
    return arguments


def check_sweep(race: Race, sizes: list[Workload], names: list[str]) -> dict[Workload, Outcomes]:
    checked, remaining = {}, names
    for workload in sizes:
        outcomes = race.check(workload, remaining)
        checked[workload] = dict.fromkeys(names, "too slow") | outcomes
        slow = [
            name
            for name, result in results(outcomes).items()
            if 10 * result.probe.seconds > LONGEST_CALL_SECONDS
        ]
        remaining = [name for name in remaining if name not in slow or name in (OURS, OURS_ALONE)]
    return checked


def run_races(race: Race, names: list[str], arguments: argparse.Namespace) -> tuple[Table, Table, Growth]:
    parts, quick = arguments.parts, arguments.quick
    standard = [
        workload.shrunk(64) if quick else workload
        for workload in workloads.WORKLOADS
        if any(word in workload.name for word in arguments.workloads or [""])
    ]
    sizes = workloads.sweep(4 if quick else 8)
    pairs = workloads.growth(1000 if quick else 10**6) if "growth" in parts else []
    print("Checking ids and memory", file=sys.stderr)
    table = {workload: race.check(workload, names) for workload in standard if "workloads" in parts}
    sweep = check_sweep(race, sizes, names) if "sweep" in parts else {}
    grown = {workload: race.check(workload, [OURS_ALONE]) for pair in pairs for workload in pair}

    for checked, schedule in (
        (table, Schedule(15, 0.05)),
        (sweep, Schedule(7, 0.04)),
        (grown, Schedule(7, 0.1)),
    ):
        for workload, outcomes in checked.items():
            print(f"Timing {workload.name}", file=sys.stderr)
            race.time(workload, outcomes, Schedule(3, 0) if quick else schedule)
    return (
        {workload.name: outcomes for workload, outcomes in table.items()},
        {workload.name: outcomes for workload, outcomes in sweep.items()},
        {
            small.name: (results(grown[small])[OURS_ALONE], results(grown[large])[OURS_ALONE])
            for small, large in pairs
        },
    )


def section(title: str, *paragraphs: str) -> None:
    print(f"## {title}", *filter(None, paragraphs), sep="\n\n", end="\n\n", flush=True)


def compare(arguments: argparse.Namespace, folder: Path) -> None:
    try:
        sources = materials.Sources(arguments.fasta, arguments.proteins, arguments.protein_bpe)
        materials.prepare(folder, sources, *((10**5, 100) if arguments.quick else (16 * 10**6, 4087)))
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from error
    names = [name for name in CONTESTANTS if name not in PEERS or name in arguments.peers]
    with Race(folder) as race:
        for name in names:
            race.admit(name, arguments.tokenizers_1)
        table, sweep, growth = run_races(race, names, arguments)

    dna, proteins, protein_bpe = (
        "/".join(path.parts[-1 - (path.suffix == ".json") :]) if path else "generated" for path in sources
    )
    versions = {f"{CONTESTANTS[name].package} {version}" for name, version in race.versions.items()}
    section(
        "Method",
        "This was a rehearsal, and its figures mean nothing." * arguments.quick,
        f"{report.hardware()} Versions: {', '.join(sorted(versions))}.",
        f"The DNA is {dna}, the proteins are {proteins}, and their BPE is {protein_bpe}. The molecules are "
        "generated.",
        "Each figure is the median "
        "of interleaved rounds, ± half the distance between their quartiles. MB/s counts millions of "
        "characters. Peers keep their default threads. The floor only fills two existing tensors, on one "
        "thread.",
    )
    if table:
        section("Speed", report.grid("MB/s", table, report.speed), report.gaps(table))
        section("Peak memory of a call", report.grid("MB", table, report.peak, without=FLOOR))
    if sweep:
        section("Speed by the bases in a call", report.grid("MB/s", sweep, report.speed), report.gaps(sweep))
    if growth:
        section("Ten times the input, on one thread", report.growth_table(growth))
    if table or growth:
        section("Targets", report.targets_table(table, growth))
    if arguments.chart:
        from benchmarks.compare.chart import draw_chart

        draw_chart(table, sweep, report.hardware(), arguments.chart)


def run_program(module: str) -> str:
    """Its status says only whether its targets were met, which it prints too. A failure prints no figures."""
    print(f"Running {module}", file=sys.stderr)
    done = subprocess.run(
        [sys.executable, "-m", module], cwd=ROOT, capture_output=True, text=True, check=False
    )
    failure = done.stderr.splitlines()[-1:] if done.returncode else []
    return "\n".join(
        ["```text", *done.stdout.splitlines(), *(f"Could not finish: {line}" for line in failure), "```"]
    )


def main() -> None:
    arguments = parse_arguments()
    if set(arguments.parts) & set(RACES):
        with tempfile.TemporaryDirectory() as folder:
            compare(arguments, Path(folder))
    for part, module in PROGRAMS.items():
        if part in arguments.parts:
            section(f"`python -m {module}`", run_program(module))


if __name__ == "__main__":
    main()
