"""Every kernel on a few small batches, for compute-sanitizer to watch."""

from __future__ import annotations

import warnings

from support.cases import compare
from support.specimens import every_kind

from benchmarks.gpu_check.setting import Setting
from gputok import Tokenizer
from gputok.tokenizer import compiled_of


def run(setting: Setting) -> None:
    warnings.simplefilter("ignore")
    for number, native in enumerate(
        list(every_kind("native").values())[: 1 if setting.is_rehearsal else None]
    ):
        tok = Tokenizer(compiled_of(native).source, "triton")
        for seed, (rows, width) in enumerate(((3, 7), (3, 4099)), number * 2):
            compare(tok, native, rows, width, "cuda", seed)
