"""Inputs and timing for the stages that measure."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from support import specimens
from torch import Tensor

from benchmarks.gpu_check.setting import Setting
from gputok import Tokenizer
from gputok.data import Windows


def seconds(work: Callable[[], object], setting: Setting, calls: int = 10) -> float:
    """Wall time of a call, the device's work included: the median of seven rounds after a warm-up."""
    times = []
    for _ in range(1 if setting.is_rehearsal else 8):
        began = time.perf_counter()
        for _ in range(1 if setting.is_rehearsal else calls):
            work()
        if not setting.is_rehearsal:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - began) / calls)
    return statistics.median(times[-7:])


@cache
def bases(setting: Setting) -> Tensor:
    """64 Mi upper-case bases on the device. A shorter file is repeated."""
    size = 2**8 if setting.is_rehearsal else 2**26
    if setting.fasta:
        windows = Windows(setting.fasta, 1024)
        text = b"".join(
            windows[at].upper().replace(b"N", b"") for at in range(min(len(windows), size // 512))
        )
    else:
        text = specimens.generated_dna(size)
    return torch.from_numpy(np.resize(np.frombuffer(text, np.uint8), size)).to(setting.device)


def rows_of(setting: Setting, width: int) -> tuple[Tensor, Tensor]:
    flat = bases(setting)
    width = min(width, len(flat))
    data = flat[: len(flat) // width * width].view(-1, width)
    return data, torch.full((len(data),), width, device=data.device)


def timed_tokenizers(setting: Setting) -> dict[str, Tokenizer]:
    if setting.bpe:
        bpe = Tokenizer.from_pretrained(setting.bpe, backend="triton")
    else:
        bpe = specimens.load(specimens.dnabert2_like(50 if setting.is_rehearsal else 4087), backend="triton")
    return {
        "characters": Tokenizer.from_pretrained("dna", backend="triton"),
        "6-mers": specimens.load(specimens.nucleotide_transformer_like(), backend="triton"),
        "BPE": bpe,
    }
