"""Checks gputok on this machine's GPU, then times it: python -m benchmarks.gpu_check

Each stage is a process, because a fault on the device ends the one that caused it. The checks run side by
side, since most of their time goes into compiling; the timings run alone.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, STDOUT

from benchmarks.gpu_check.setting import SHARES, Setting

CHECKS = (*(f"agreement:{share}" for share in range(SHARES)), "large", "streams", "loader")
TIMINGS = ("table", "tiles")
SECONDS_A_STAGE = 300
SANITIZER = ("compute-sanitizer", "--error-exitcode", "1", "--print-limit", "3")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stages", nargs="*", help="agreement, large, streams, loader, memory, tiles or table")
    parser.add_argument("--rehearse", action="store_true", help="run small cases under Triton's interpreter")
    parser.add_argument("--fasta", type=Path, help="time on this plain FASTA's bases, not on generated ones")
    parser.add_argument("--bpe", help="time this BPE tokenizer, not one trained on generated bases")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    return parser.parse_args()


def run_stage(stage: str) -> bool:
    command = [sys.executable, "-u", "-m", "benchmarks.gpu_check", *sys.argv[1:], "--inside", stage]
    environment = os.environ.copy()
    if stage == "memory":
        # With torch's caching, a read past a tensor would land in its neighbour unnoticed.
        command, environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = [*SANITIZER, *command], "1"
    began = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=PIPE, stderr=STDOUT, text=True) as process:
        try:
            output = process.communicate(timeout=SECONDS_A_STAGE)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            output = f"{process.communicate()[0]}stopped after {SECONDS_A_STAGE} s\n"
    verdict = "FAILED" if process.returncode else "ok"
    print(f"== {stage}: {verdict} in {time.perf_counter() - began:.0f} s\n{output}", end="", flush=True)
    return not process.returncode


def main() -> int:
    arguments = parse_arguments()
    if arguments.inside:
        module, _, share = arguments.inside.partition(":")
        setting = Setting(arguments.rehearse, int(share or 0), arguments.fasta, arguments.bpe)
        import_module(f"benchmarks.gpu_check.{module}").run(setting)
        return 0

    import torch

    if arguments.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
        print("Rehearsal under the interpreter: no time below says anything about a GPU.")
    elif not torch.cuda.is_available():
        sys.exit("gpu-check needs a GPU, and this torch sees none; --rehearse runs it under the interpreter")

    names = {stage.partition(":")[0] for stage in (*CHECKS, "memory", *TIMINGS)}

    def chosen(*stages: str) -> list[str]:
        return [stage for stage in stages if stage.partition(":")[0] in (arguments.stages or names)]

    if unknown := set(arguments.stages) - names:
        sys.exit(f"there is no stage named {unknown.pop()!r}; see --help")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(run_stage, chosen(*CHECKS)))
    if chosen("memory") and not (arguments.rehearse or shutil.which(SANITIZER[0])):
        print(f"== memory: skipped, as there is no {SANITIZER[0]} on the PATH")
    elif not arguments.rehearse:
        passed += map(run_stage, chosen("memory"))
    passed += map(run_stage, chosen(*TIMINGS))
    print(f"{sum(passed)} stages passed, {len(passed) - sum(passed)} failed")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
