import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from benchmarks.compare import report, workloads
from benchmarks.compare.__main__ import run_program
from benchmarks.compare.contestants import FLOOR, OURS, OURS_ALONE, REFERENCE, Probe, digest
from benchmarks.compare.race import Result, judged

ROOT = Path(__file__).parents[2]


def compare(*arguments):
    command = [sys.executable, "-m", "benchmarks.compare", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def result(seconds=1.0, output="same"):
    return Result(Probe(output, 10**6, seconds, 0), [seconds] * 3)


def test_a_rehearsal_on_a_fasta_times_those_that_agree_and_names_the_absent(tmp_path):
    bases = np.random.default_rng(0).choice(list("ACGTacgtN"), 3000)
    (tmp_path / "small.fa").write_text(f">one\n{''.join(bases)}\n")
    chart = ["--chart", tmp_path / "chart.svg"] if find_spec("matplotlib") else []
    peers = [REFERENCE, "tokenizers 1.0", "NumPy table", "bytes.translate"]
    done = compare(
        "--quick", "--fasta", tmp_path / "small.fa", "--tokenizers-1", tmp_path, *chart, "--peers", *peers
    )
    assert done.returncode == 0, done.stderr

    speeds = done.stdout.split("## Speed\n")[1].split("##")[0]
    timed = {line.split(" | ")[0][2:]: line.count("±") for line in speeds.splitlines() if "±" in line}
    every = len(workloads.WORKLOADS)
    assert timed == {
        **dict.fromkeys([OURS, OURS_ALONE, REFERENCE], every),
        FLOOR: every - 1,
        "NumPy table": every - 4,
        "bytes.translate": every - 5,
    }
    assert "- tokenizers 1.0: not installed." in speeds
    assert "The DNA is small.fa" in done.stdout
    assert re.search(r"against the floor.* 0.85x \| [\d.]+x", done.stdout)
    if chart:
        assert "ragged proteins" in (tmp_path / "chart.svg").read_text()


def test_a_missing_fasta_is_named(tmp_path):
    done = compare("--quick", "--fasta", tmp_path / "absent.fa")
    assert done.returncode == 1
    assert "absent.fa" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_peer_that_differs_is_left_out_and_a_judge_that_differs_stops_the_run():
    outcomes = {OURS: result(), FLOOR: result(output="ones"), "tokie": result(output="other")}
    assert judged(workloads.BPE, outcomes) == outcomes | {"tokie": "gives other output"}
    with pytest.raises(SystemExit, match="give different output on 'BPE'"):
        judged(workloads.BPE, outcomes | {REFERENCE: result(output="other")})


def test_the_digest_tells_values_types_and_shapes_apart():
    ids = np.zeros((2, 4), np.int64)
    variants = [ids, ids + np.eye(2, 4, dtype=np.int64), ids.view(np.float64), ids.reshape(4, 2)]
    assert len({digest([variant, ids], decodes=False) for variant in variants}) == len(variants)
    assert digest(["a", "bc"], decodes=True) != digest(["ab", "c"], decodes=True)


@pytest.mark.parametrize("workload", workloads.WORKLOADS, ids=lambda workload: workload.name)
def test_each_seed_draws_new_text_of_the_same_lengths(workload, tmp_path):
    for name in ("dna", "proteins", "moves"):
        (tmp_path / f"{name}.txt").write_text("".join(np.random.default_rng(0).choice(list("ACGT"), 5000)))
    first, again, second = (workloads.draw(workload.shrunk(64), tmp_path, seed) for seed in (1, 1, 2))
    assert first == again != second
    assert list(map(len, first)) == list(map(len, second))


def test_a_target_is_judged_by_its_worst_workload():
    table = {workload.name: {OURS: result(1), "tokie": result(3)} for workload in workloads.WORKLOADS}
    table["chess"]["SeqPro"] = result(1.5)
    text = report.targets_table(table, {"all N": (result(1), result(11))})
    assert "| Against the fastest peer, at worst: chess | 2x | 1.50x | **missed** |" in text
    assert "at worst: all N | at most 12x | 11.0x | met |" in text


def test_a_program_that_cannot_run_is_reported():
    assert "Could not finish:" in run_program("benchmarks.absent")
