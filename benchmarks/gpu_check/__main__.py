"""Checks and times gputok on this machine's GPU: python -m benchmarks.gpu_check

The stages run in order of worth and print each result as it comes, so a run that is cut short still tells
the most that it can. Each stage is a process, because a fault on the device ends the one that caused it.
The checks run side by side, since most of their time goes into compiling; the timings run alone.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, STDOUT

from benchmarks.gpu_check.setting import SHARES, Setting

CHECKS = (*(f"agreement:{share}" for share in range(SHARES)), "loader", "streams", "large")
# The stages of a round run at the same time. Each is a module of this folder.
ROUNDS = (("characters",), ("batches",), CHECKS, ("pieces",), ("memory",), ("tiles",))
SECONDS_A_STAGE = 300
SANITIZER = ("compute-sanitizer", "--error-exitcode", "1", "--print-limit", "3")


def name_of(stage: str) -> str:
    return stage.partition(":")[0]


def parse_arguments() -> argparse.Namespace:
    names = list(dict.fromkeys(name_of(stage) for stages in ROUNDS for stage in stages))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stages", nargs="*", default=names, help=f"some of {', '.join(names)}")
    parser.add_argument("--rehearse", action="store_true", help="run small cases on a pretend GPU")
    parser.add_argument("--fasta", type=Path, help="time on this plain FASTA's bases, not on generated ones")
    parser.add_argument("--bpe", help="time this BPE tokenizer, not one trained on generated bases")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(names):
        parser.error(f"there is no stage named {unknown.pop()!r}")
    return arguments


def sanitizer_problem() -> str:
    """Why compute-sanitizer cannot watch even torch's own kernels here, or nothing."""
    if not shutil.which(SANITIZER[0]):
        return f"there is no {SANITIZER[0]} on the PATH"
    probe = [*SANITIZER, sys.executable, "-c", "import torch; torch.ones(1, device='cuda').item()"]
    result = subprocess.run(probe, stdout=PIPE, stderr=STDOUT, text=True)
    return f"{SANITIZER[0]} refuses this device: {result.stdout.strip()}" if result.returncode else ""


def run_stage(stage: str) -> str:
    """Gives "ok", "FAILED" or "skipped"."""
    command = [sys.executable, "-u", "-m", "benchmarks.gpu_check", *sys.argv[1:], "--inside", stage]
    environment = os.environ.copy()
    if stage == "memory":
        if problem := sanitizer_problem():
            print(f"== {stage}: skipped, as {problem}", flush=True)
            return "skipped"
        # With torch's caching, a read past a tensor would land in its neighbour unnoticed.
        command, environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = [*SANITIZER, *command], "1"
    began, prefix = time.perf_counter(), f"{stage}: " if stage in CHECKS else ""
    with subprocess.Popen(command, env=environment, stdout=PIPE, stderr=STDOUT, text=True) as process:
        alarm = threading.Timer(SECONDS_A_STAGE, process.kill)
        alarm.start()
        try:
            for line in process.stdout or ():
                print(prefix + line, end="", flush=True)
        finally:
            alarm.cancel()
    verdict, taken = "FAILED" if process.returncode else "ok", time.perf_counter() - began
    limit = ", which is its limit" if taken >= SECONDS_A_STAGE else ""
    print(f"== {stage}: {verdict} in {taken:.0f} s{limit}", flush=True)
    return verdict


def run_inside(arguments: argparse.Namespace) -> None:
    module, _, share = arguments.inside.partition(":")
    driver = import_module("gpu.pretend.install").install() if arguments.rehearse else None
    setting = Setting(arguments.rehearse, int(share or 0), arguments.fasta, arguments.bpe)
    import_module(f"benchmarks.gpu_check.{module}").run(setting)
    if driver:
        sys.exit("\n".join(import_module("gpu.pretend.verdict").take_faults(driver)) or None)


def main() -> int:
    arguments = parse_arguments()
    if arguments.inside:
        run_inside(arguments)
        return 0

    import torch

    if arguments.rehearse:
        print("A rehearsal on a pretend GPU: no time below says anything about a real one.", flush=True)
    elif not torch.cuda.is_available():
        sys.exit("gpu-check needs a GPU, and this torch sees none; --rehearse runs it on a pretend one")
    verdicts: list[str] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for stages in ROUNDS:
            verdicts += pool.map(run_stage, [stage for stage in stages if name_of(stage) in arguments.stages])
    passed, failed, skipped = map(verdicts.count, ("ok", "FAILED", "skipped"))
    print(f"{passed} stages passed, {failed} failed, {skipped} skipped")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
