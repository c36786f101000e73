"""Times the vocabularies that need context. Each result is first compared with the native back end's."""

from __future__ import annotations

import torch
from support.cases import fixed

from benchmarks.gpu_check.clock import checked_seconds, rate, rows_of, show, timed_tokenizer
from benchmarks.gpu_check.setting import Setting

# The bytes in a row of each, and a width that holds its tokens. DNA is a protein too.
SHAPES = {"ESM-2": (1022, 1024), "6-mers": (8192, 1370), "BPE": (8192, 2560)}


def run(setting: Setting) -> None:
    for name, (size, width) in SHAPES.items():
        tok, (data, lengths) = timed_tokenizer(name, setting), rows_of(setting, size)
        taken = checked_seconds(tok, data, lengths, fixed(width), setting, calls=2)
        show(f"{name}, rows of {size:,} at a fixed width", rate(data, taken))
        taken = checked_seconds(tok, data, lengths, {}, setting, calls=2)
        show(f"{name}, the same padded to the longest", rate(data, taken))
        data = data.clone()
        data[:, data.shape[1] // 2] = ord("\n")
        taken = checked_seconds(tok, data, lengths, fixed(width), setting, calls=2)
        show(f"{name}, a line break in each, at a fixed width", rate(data, taken))
        data, lengths = rows_of(setting, 2**26)
        for case, row in (("one row", data), ("one homopolymer", torch.full_like(data, ord("A")))):
            taken = checked_seconds(tok, row, lengths, {}, setting, calls=1)
            show(f"{name}, {case} of {data.shape[1]:,}", rate(data, taken))
