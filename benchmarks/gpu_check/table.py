"""The GPU table of docs/performance.md."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
import triton
from support.cases import assert_same, fixed

from benchmarks.gpu_check.clock import bases, rows_of, seconds, timed_tokenizers
from benchmarks.gpu_check.loader import time_loader
from benchmarks.gpu_check.setting import Setting
from gputok import Tokenizer
from gputok.tokenizer import compiled_of

Rows = Iterator[tuple[str, str]]


def _rate(count: int, taken: float) -> str:
    return f"{count / taken / 1e9:.1f} G bases/s"


def characters(tok: Tokenizer, setting: Setting) -> Rows:
    source = bases(setting).repeat(8)
    bandwidth = 2 * len(source) / seconds(partial(torch.empty_like(source).copy_, source), setting)
    yield "Copy on the device, bytes read and written", f"{bandwidth / 1e9:,.0f} GB/s"
    plain = Tokenizer(compiled_of(tok).source, "torch")
    for width in (8192, 150, 2**26):
        data, lengths = rows_of(setting, width)
        options = fixed(data.shape[1] + 2)
        taken = seconds(partial(tok.encode_bytes, data, lengths, **options), setting)
        baseline = seconds(partial(plain.encode_bytes, data, lengths, **options), setting, calls=1)
        moved = data.numel() + 16 * len(data) * options["max_length"]
        yield (
            f"Bytes to ids and mask, rows of {data.shape[1]:,}",
            f"{_rate(data.numel(), taken)}; {moved / taken / bandwidth:.0%} of the copy; "
            f"{baseline / taken:.0f}x the torch back end",
        )
    data, lengths = rows_of(setting, 8192)
    taken = seconds(partial(tok.encode_bytes, data, lengths), setting)
    yield "Rows of 8,192, padded to the longest (one wait)", _rate(data.numel(), taken)
    wrapped = data.clone()
    wrapped[:, 60::61] = ord("\n")
    taken = seconds(partial(tok.encode_bytes, wrapped, lengths, **fixed(8194)), setting)
    yield "Rows of 8,192, a line break after every 60", _rate(data.numel(), taken)
    for count in (len(data), 64):
        texts = [row.tobytes().decode() for row in data[:count].cpu().numpy()]
        taken = seconds(partial(tok, texts, device=setting.device), setting)
        yield f"{len(texts):,} Python strs of 8,192 to the device", _rate(data[:count].numel(), taken)


def joined(name: str, tok: Tokenizer, setting: Setting) -> Rows:
    native = Tokenizer(compiled_of(tok).source, "native")
    for width in (8192, 2**26):
        data, lengths = rows_of(setting, width)
        assert_same(tok.encode_bytes(data, lengths), native.encode_bytes(data.cpu(), lengths.cpu()), name)
        taken = seconds(partial(tok.encode_bytes, data, lengths), setting, calls=2)
        yield f"{name}, rows of {data.shape[1]:,}", _rate(data.numel(), taken)
    taken = seconds(partial(tok.encode_bytes, torch.full_like(data, ord("A")), lengths), setting, calls=1)
    yield f"{name}, one homopolymer as long", _rate(data.numel(), taken)


def small_calls(tok: Tokenizer, setting: Setting) -> Rows:
    data, lengths = (tensor[:8] for tensor in rows_of(setting, 128))
    taken = seconds(partial(tok.encode_bytes, data, lengths, **fixed(130)), setting, calls=500)
    yield "One call on 8 x 128 bytes", f"{taken * 1e6:.0f} µs"
    taken = seconds(partial(tok, ["ACGT" * 32] * 8, device=setting.device), setting, calls=500)
    yield "One call on 8 strs of 128", f"{taken * 1e6:.0f} µs"
    compiled = []
    triton.knobs.runtime.jit_post_compile_hook = lambda **facts: compiled.append(facts)
    widths = range(1, 4 if setting.is_rehearsal else 200)
    for width in widths:
        tok.encode_bytes(
            *(tensor[: 1 + width % 17] for tensor in rows_of(setting, width)), **fixed(width + 2)
        )
    yield f"Kernels compiled by {len(widths)} further shapes", str(len(compiled))


def run(setting: Setting) -> None:
    device = "the interpreter" if setting.is_rehearsal else torch.cuda.get_device_name()
    print(
        f"{device}, torch {torch.__version__}, Triton {triton.__version__}, {torch.get_num_threads()} threads"
    )
    print(f"{len(bases(setting)):,} bases of {setting.fasta.name if setting.fasta else 'generated DNA'}")
    tokenizers = timed_tokenizers(setting)
    dna = tokenizers.pop("characters")
    print("| Case | Measured |\n|---|---|")
    for rows in (
        characters(dna, setting),
        *(joined(name, tok, setting) for name, tok in tokenizers.items()),
        small_calls(dna, setting),
    ):
        for case, figure in rows:
            print(f"| {case} | {figure} |", flush=True)
    for case, value in time_loader(setting.device).items():
        print(f"| {case} | {value:.3g} |")
