"""Waits, CUDA graphs, side streams and torch.compile."""

from __future__ import annotations

import warnings

from gpu import encoding_checks as checks
from support.specimens import every_kind

from benchmarks.gpu_check.setting import Setting
from gputok import Tokenizer
from gputok.tokenizer import compiled_of


def run(setting: Setting) -> None:
    warnings.filterwarnings("ignore", ".*will not warn again")
    kinds = every_kind("native")
    pairs = (("dna", "triton"), ("dna", "torch"), ("esm2", "triton"), ("6-mers", "triton"), ("bpe", "triton"))
    for name, backend in pairs[: 1 if setting.is_rehearsal else None]:
        tok, native = Tokenizer(compiled_of(kinds[name]).source, backend), kinds[name]
        for rows, width in ((2, 100),) if setting.is_rehearsal else ((8, 100), (64, 5000)):
            checks.check_waits(tok, checks.awkward_texts(native, rows, width, seed=0))
            checks.check_graph(tok, native, rows, width)
            checks.check_busy_side_stream(tok, native, width)
        print(f"{name} on {backend}: waits, graphs and side streams are right")
    for strict in (False, True):
        checks.check_compiled(Tokenizer.from_pretrained("dna", strict=strict), kinds["dna"])
        print(f"torch.compile with CUDA graphs is right, {strict=}")
