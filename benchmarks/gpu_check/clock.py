"""Inputs and timing for the stages that measure."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from support import specimens
from support.cases import assert_same
from torch import Tensor

from benchmarks.gpu_check.setting import Setting
from gputok import Tokenizer
from gputok.data import Windows
from gputok.tokenizer import compiled_of


def seconds(work: Callable[[], object], setting: Setting, calls: int = 10) -> float:
    """Wall time of a call, the device's work included: the median of seven rounds after a warm-up."""
    times = []
    for _ in range(1 if setting.is_rehearsal else 8):
        began = time.perf_counter()
        for _ in range(1 if setting.is_rehearsal else calls):
            work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - began) / calls)
    return statistics.median(times[-7:])


def checked_seconds(
    tok: Tokenizer, data: Tensor, lengths: Tensor, options: dict[str, Any], setting: Setting, calls: int = 10
) -> float:
    """The time of `encode_bytes`, once its result has proved equal to the native back end's."""
    work = partial(tok.encode_bytes, data, lengths, **options)
    expected = Tokenizer(compiled_of(tok).source, "native").encode_bytes(data.cpu(), lengths.cpu(), **options)
    assert_same(work(), expected, f"{tok!r} on {list(data.shape)}, {options}")
    return seconds(work, setting, calls)


def rate(data: Tensor, taken: float) -> str:
    return f"{data.numel() / taken / 1e9:.1f} G bases/s"


def show(case: str, figure: str) -> None:
    """A row of the GPU table in docs/performance.md."""
    print(f"| {case} | {figure} |")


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
    return torch.from_numpy(np.resize(np.frombuffer(text, np.uint8), size)).cuda()


def rows_of(setting: Setting, width: int) -> tuple[Tensor, Tensor]:
    flat = bases(setting)
    width = min(width, len(flat))
    data = flat[: len(flat) // width * width].view(-1, width)
    return data, torch.full((len(data),), width, device=data.device)


@cache
def timed_tokenizer(name: str, setting: Setting) -> Tokenizer:
    if source := {"characters": "dna", "ESM-2": "esm2", "BPE": setting.bpe}.get(name):
        return Tokenizer.from_pretrained(source, backend="triton")
    if name == "6-mers":
        return specimens.load(specimens.nucleotide_transformer_like(), backend="triton")
    return specimens.load(specimens.dnabert2_like(50 if setting.is_rehearsal else 4087), backend="triton")
