"""The Triton and torch back ends, and every instruction set, against the native back end."""

from __future__ import annotations

import os
import warnings

from support.cases import compare
from support.specimens import every_kind

from benchmarks.gpu_check.setting import SHARES, Setting
from gputok import Tokenizer
from gputok.kernels.native import _native
from gputok.kernels.tables import HOST_OFFSETS, HOST_RULE
from gputok.tokenizer import compiled_of

# Around the sizes of tiles and chunks, and of the batches that take one pass.
SHAPES = ((1, 0), (1, 1), (3, 7), (33, 151), (5, 1023), (2, 2049), (5001, 61), (9, 40_003), (1, 1_100_001))
REHEARSED_SHAPES = ((3, 37),)
# Host rules run in Python, where the larger shapes would take minutes and tell nothing about the GPU.
MOST_BYTES_FOR_HOST_RULES = 20_000


def run(setting: Setting) -> None:
    warnings.simplefilter("ignore")
    kinds = list(every_kind("native").items())[setting.share :: SHARES]
    for name, native in kinds[: 1 if setting.is_rehearsal else None]:
        shapes, seeds = (REHEARSED_SHAPES, 1) if setting.is_rehearsal else (SHAPES, 4)
        if compiled_of(native).tables.possible_flags & (HOST_RULE | HOST_OFFSETS):
            shapes = [(rows, width) for rows, width in shapes if rows * width <= MOST_BYTES_FOR_HOST_RULES]
        rivals = {"triton": (Tokenizer(compiled_of(native).source, "triton"), "cuda")}
        if compiled_of(native).tables.scan_gives_ids:
            rivals["torch"] = Tokenizer(compiled_of(native).source, "torch"), "cuda"
        for isa in _native.available_isas()[1:]:
            os.environ["GPUTOK_ISA"] = isa
            rivals[isa] = Tokenizer(compiled_of(native).source, "native"), "cpu"
            del os.environ["GPUTOK_ISA"]
        for tok, device in rivals.values():
            for seed, (rows, width) in enumerate(shapes * seeds, setting.share * 100):
                compare(tok, native, rows, width, device, seed)
        print(f"{name}: {', '.join(rivals)} agree with native on {len(shapes) * seeds} batches")
