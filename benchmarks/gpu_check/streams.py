"""What only a real device shows: waits, graphs, streams and pinned memory."""

from __future__ import annotations

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from support import specimens
from support.cases import assert_same, awkward_text, fixed

from benchmarks.gpu_check.setting import Setting
from gputok import Tokenizer, to_bytes
from gputok.tokenizer import compiled_of

# About 50 ms, so that work on other streams, and the host, run far ahead.
BUSY_CYCLES = 10**8


@contextmanager
def counted_waits() -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as waits:
        warnings.filterwarnings("always", ".*called a synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")


def _texts(native: Tokenizer, rows: int, width: int, seed: int) -> list[bytes]:
    rng = random.Random(seed)
    return [awkward_text(native, width - row, rng) for row in range(rows)]


def check_waits(tok: Tokenizer, texts: list[bytes]) -> None:
    data, lengths = (tensor.cuda() for tensor in to_bytes(texts))
    text_waits = int(not compiled_of(tok).tables.scan_gives_ids)
    for call, allowed in (
        (partial(tok.encode_bytes, data, lengths, **fixed(99)), 0),
        (partial(tok.encode_bytes, data, lengths), 1),
        (partial(tok.encode_bytes, data, lengths, packed=True), 1),
        (partial(tok, texts, device="cuda", **fixed(99)), 0),
        (partial(tok, texts, device="cuda"), text_waits),
    ):
        call()
        with counted_waits() as waits:
            call()
        assert len(waits) <= allowed, f"{tok!r} waited {len(waits)} times with {call.keywords}"
    with counted_waits() as waits:
        lengths.tolist()
    assert len(waits) == 1, "torch does not report waits here"


def check_graph(tok: Tokenizer, native: Tokenizer, rows: int, width: int) -> None:
    data, lengths = (tensor.cuda() for tensor in to_bytes(_texts(native, rows, width, 0)))
    tok.encode_bytes(data, lengths, **fixed(width))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch = tok.encode_bytes(data, lengths, **fixed(width))
    for seed in (1, 2):
        texts = _texts(native, rows, width, seed)[::-1]
        for static, fresh in zip((data, lengths), to_bytes(texts), strict=True):
            static.copy_(fresh)
        graph.replay()
        assert_same(batch, native(texts, **fixed(width)), f"a replayed graph of {tok!r}")


def check_busy_side_stream(tok: Tokenizer, native: Tokenizer) -> None:
    """Every copy is still queued when the next call fills pinned memory, so a reused buffer would show."""
    inputs = [_texts(native, 8, 3000, seed) for seed in range(12)]
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        batches = [tok(texts, device="cuda", **fixed(3000)) for texts in inputs]
    stream.synchronize()
    for batch, texts in zip(batches, inputs, strict=True):
        assert_same(batch, native(texts, **fixed(3000)), f"{tok!r} on a side stream")


def check_compiled(tok: Tokenizer, native: Tokenizer, setting: Setting) -> None:
    """The first call uploads the tables, inside the warm-up of the compiler's CUDA graph."""
    how = {"backend": "aot_eager"} if setting.is_rehearsal else {"mode": "reduce-overhead"}
    encode = torch.compile(lambda *both: tok.encode_bytes(*both, **fixed(64)), fullgraph=True, **how)
    for seed, rows in enumerate((2, 2, 2, 2, 5)):
        texts = _texts(native, rows, 70, seed)
        got = encode(*(tensor.to(setting.device) for tensor in to_bytes(texts)))
        assert_same(got, native(texts, **fixed(64)), "torch.compile")


def run(setting: Setting) -> None:
    warnings.simplefilter("ignore")
    dna = Tokenizer.from_pretrained("dna", backend="native")
    check_compiled(Tokenizer(compiled_of(dna).source, "triton"), dna, setting)
    if setting.is_rehearsal:
        print("torch.compile passed; waits, graphs and streams need a device")
        return
    joined = map(specimens.load, (specimens.nucleotide_transformer_like(), specimens.dnabert2_like(500)))
    for native, backend in ((dna, "triton"), (dna, "torch"), *((native, "triton") for native in joined)):
        tok = Tokenizer(compiled_of(native).source, backend)
        for rows, width in ((4, 100), (9, 50_001)):
            check_waits(tok, _texts(native, rows, width, 0))
            check_graph(tok, native, rows, width)
        check_busy_side_stream(tok, native)
    texts = _texts(dna, 4, 100, 0)
    copied = dna(texts, device="cuda")
    assert copied.input_ids.is_cuda
    assert_same(copied, dna(texts), "the native back end, copied to the device")
    print("no hidden waits; graphs, side streams, pinned memory and torch.compile are right")
