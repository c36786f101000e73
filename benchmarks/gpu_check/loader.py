"""The loader's side stream, pinned copies, workers and resident genomes."""

from __future__ import annotations

import traceback

from gpu.loader_checks import CHECKS, generated_genome

from benchmarks.gpu_check.setting import Setting
from gputok import Tokenizer
from gputok.data import Windows


def run(setting: Setting) -> None:
    """A check that fails does not stop the others."""
    rows, length = (4, 126) if setting.is_rehearsal else (32, 4096)
    tok, failures = Tokenizer.from_pretrained("dna"), 0
    with generated_genome(rows * length * 10) as path:
        for check, settings in CHECKS[: 1 if setting.is_rehearsal else None]:
            try:
                check(Windows(path, length, **settings), tok, rows)
                print(f"{check.__name__} passes on windows with {settings or 'no augmentation'}")
            except (AssertionError, RuntimeError):
                traceback.print_exc()
                failures += 1
    assert not failures, f"{failures} checks failed"
