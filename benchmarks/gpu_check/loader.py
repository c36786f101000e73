"""Checks and times the loader on a real GPU, with nothing but torch and NumPy.

With device="cpu" it is a smaller rehearsal, which says nothing of streams or waits.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.gpu_check.setting import Setting
from gputok import Tokenizer
from gputok.data import CausalLM, Loader, MaskedLM, Windows

AUGMENTED: dict[str, Any] = {"edge": "pad", "max_shift": 9, "reverse_complement": 0.5}


def run(setting: Setting) -> None:
    check_loader(setting.device)


def check_loader(device: str) -> None:
    """Runs every check, and then raises an AssertionError with all that failed."""
    rows, length = (4, 256) if device == "cpu" else (32, 4096)
    tok = Tokenizer.from_pretrained("dna")
    failures = []
    with _genome(rows * length * 20) as path:
        plain, augmented = Windows(path, length), Windows(path, length, **AUGMENTED)
        checks = [(check, plain) for check in (_check_modes_agree, _check_nothing_waits)]
        checks += [
            (check, augmented)
            for check in (_check_modes_agree, _check_nothing_waits, _check_masks, _check_busy_stream)
        ]
        if device != "cpu":
            checks.append((_check_host_runs_ahead, augmented))
        for check, windows in checks:
            try:
                check(windows, tok, rows, device)
            except (AssertionError, RuntimeError):
                failures.append(traceback.format_exc())
    assert not failures, "\n".join(failures)


def _check_modes_agree(windows: Windows, tok: Tokenizer, rows: int, device: str) -> None:
    def loader(**settings: Any) -> Loader:
        return Loader(windows, tok, batch_size=rows, shuffle=True, **settings)

    for packed in (False, True):
        causal: dict[str, Any] = {"objective": CausalLM(shift=True, softmask_weight=0.25), "packed": packed}
        expected = list(loader(**causal))
        _assert_same(loader(device=device, **causal), expected, f"ordinary against the CPU, {packed=}")
        _assert_same(
            loader(device=device, resident=True, **causal), expected, f"resident against the CPU, {packed=}"
        )

    # Masks come from the device's own generator, so they are compared on the device only.
    masked: dict[str, Any] = {"objective": MaskedLM(), "device": device}
    expected = list(loader(num_workers=2, **masked))
    resident = loader(resident=True, **masked)
    _assert_same(resident, expected, "resident against workers")
    resident.load_state_dict(resident.state_dict() | {"batches_done": 7})
    _assert_same(resident, expected[7:], "resumed against unbroken")


def _check_masks(windows: Windows, tok: Tokenizer, rows: int, device: str) -> None:
    plain = torch.cat([batch.input_ids for batch in Loader(windows, tok, batch_size=rows)])
    is_base = torch.isin(plain, torch.tensor([tok.get_vocab()[letter] for letter in "ACGT"]))
    for span in (1, 3):
        objective = MaskedLM(span=span, letters="ACGT")
        batches = list(Loader(windows, tok, batch_size=rows, objective=objective, device=device))
        ids, labels = (
            torch.cat([batch[name] for batch in batches]).cpu() for name in ("input_ids", "labels")
        )
        chosen = labels != -100
        assert torch.equal(torch.where(chosen, labels, ids), plain), (
            "masking changed a token that has no label"
        )
        assert is_base[chosen].all(), "masking chose a token that is not A, C, G or T"
        shares = (
            float(chosen[is_base].float().mean()),
            float((ids[chosen] == tok.mask_token_id).float().mean()),
        )
        assert abs(shares[0] - 0.15) < 0.02 and abs(shares[1] - 0.8) < 0.05, f"{shares=} with {span=}"


def _check_busy_stream(windows: Windows, tok: Tokenizer, rows: int, device: str) -> None:
    """Lets the host run far ahead of the main stream, so that a buffer that is reused too soon shows."""
    samples = [{"sequence": window, "number": number} for number, window in enumerate(windows)]
    options: dict[str, Any] = {"batch_size": rows, **_fixed_width(len(windows[0]))}
    expected = list(Loader(samples, tok, **options))
    size = 64 if device == "cpu" else 8192
    matrix = torch.rand(size, size, device=device)
    unnumbered = list(Loader(windows, tok, **options))
    for case, dataset, settings, reference in (
        ("no workers", samples, {}, expected),
        ("two workers", samples, {"num_workers": 2}, expected),
        ("an iterator", iter(samples), {}, expected),
        ("a resident genome", windows, {"resident": True}, unnumbered),
    ):
        copies = []
        for batch in Loader(dataset, tok, device=device, **options | settings):
            torch.mm(matrix, matrix)
            copies.append({name: value.clone() for name, value in batch.items()})
        _assert_same(copies, reference, f"a busy main stream, with {case}")


def _check_host_runs_ahead(windows: Windows, tok: Tokenizer, rows: int, device: str) -> None:
    """Padding to the longest row has to ask the GPU, but must not wait for the model's work to do so."""
    for resident in (False, True):
        loader = Loader(windows, tok, batch_size=rows, objective=MaskedLM(), resident=resident, device=device)
        # New memory and new kernels may each make the whole device wait.
        list(loader)
        torch.cuda.synchronize(device)
        batches = iter(loader)
        torch.cuda._sleep(10**9)
        for _ in range(3):
            next(batches)
        assert not torch.cuda.current_stream(device).query(), (
            f"a batch waited for the main stream, {resident=}"
        )


def _check_nothing_waits(windows: Windows, tok: Tokenizer, rows: int, device: str) -> None:
    fixed = _fixed_width(len(windows[0]))
    objectives = (MaskedLM(), MaskedLM(span=3, softmask_weight=0.1), CausalLM(shift=True, letters="ACGT"))
    for resident in (False, True):
        for objective in objectives:
            options: dict[str, Any] = {"objective": objective, "resident": resident, **fixed}
            loader = Loader(windows, tok, batch_size=rows, device=device, **options)
            # The first batch may wait, while tables are copied and kernels compiled.
            next(iter(loader))
            with _forbidding_waits(device):
                count = sum(1 for _ in loader)
            assert count == len(loader)


def time_loader(device: str) -> dict[str, float]:
    """Rows for a table: mean times of a masked batch and of a training step, and the one against the other.

    Windows are shifted, and half change strand. Only the "host" figures leave out waiting for the device.
    """
    rows, length, layers, width = (4, 128, 1, 64) if device == "cpu" else (64, 2048, 6, 384)
    tok = Tokenizer.from_pretrained("dna")
    shape, fixed = f"{rows} x {length}", _fixed_width(length - 2)
    cases: dict[str, dict[str, Any]] = {
        "resident": {"resident": True, **fixed},
        "resident, padded to the longest": {"resident": True},
        "ordinary, 2 workers": {"num_workers": 2, **fixed},
    }
    times, table = {}, {}
    with _genome(rows * length * 140) as path:
        windows = Windows(path, length - 2, max_shift=9, reverse_complement=0.5)
        for name, options in cases.items():
            loader = Loader(
                windows, tok, batch_size=rows, objective=MaskedLM(), shuffle=True, device=device, **options
            )
            batches = iter(loader)
            host, whole = _time(batches.__next__, 128, device)
            times[name] = whole
            table[f"Masked batch of {shape}, {name}: ms"] = whole
            table[f"Masked batch of {shape}, {name}: ms on the host"] = host
            batch = next(batches)
    _, step = _time(_training_step(batch, len(tok), layers, width, device), 5, device)
    table[f"Training step on {shape}, transformer of {layers} layers x {width}: ms"] = step
    table["Resident masked batch: % of that step"] = 100 * times["resident"] / step
    return table


def _training_step(batch: Any, vocabulary: int, layers: int, width: int, device: str) -> Callable[[], None]:
    blocks = [
        nn.TransformerEncoderLayer(
            width, width // 64, 4 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        for _ in range(layers)
    ]
    model = nn.Sequential(nn.Embedding(vocabulary, width), *blocks, nn.Linear(width, vocabulary)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=device != "cpu"):
            loss = nn.functional.cross_entropy(model(batch.input_ids).flatten(0, 1), batch.labels.flatten())
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()

    return step


def _time(work: Callable[[], object], repeats: int, device: str) -> tuple[float, float]:
    """The means until `work` returns and until the device is done too, after three calls to warm up."""
    host, whole = [], []
    for _ in range(3 + repeats):
        start = time.perf_counter()
        work()
        host.append(time.perf_counter() - start)
        if device != "cpu":
            torch.cuda.synchronize(device)
        whole.append(time.perf_counter() - start)
    return 1000 * statistics.fmean(host[3:]), 1000 * statistics.fmean(whole[3:])


def _assert_same(batches: Iterable[Any], expected: list[Any], case: str) -> None:
    found = list(batches)
    assert len(found) == len(expected) > 0, f"{case}: {len(found)} batches against {len(expected)}"
    for step, (batch, reference) in enumerate(zip(found, expected, strict=True)):
        assert batch.keys() == reference.keys(), f"{case}: {list(batch)} against {list(reference)}"
        for name in reference:
            pair = (torch.as_tensor(side[name]).cpu() for side in (batch, reference))
            assert torch.equal(*pair), f"{case}: {name} differs in batch {step}"


def _fixed_width(bases: int) -> dict[str, Any]:
    return {"padding": "max_length", "truncation": True, "max_length": bases + 2}


@contextmanager
def _forbidding_waits(device: str) -> Iterator[None]:
    if device == "cpu":
        yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        raise AssertionError(f"the loader failed while waits were forbidden: {error}") from error
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextmanager
def _genome(size: int) -> Iterator[Path]:
    bases = np.random.default_rng(0).choice(np.frombuffer(b"ACGTACGTacgtNR", np.uint8), size).tobytes()
    cut = size // 3 + 1
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "genome.fa")
        with path.open("wb") as file:
            for name, contig in ((b"first", bases[:cut]), (b"second", bases[cut:])):
                file.write(b">%s\n" % name)
                file.writelines(contig[start : start + 60] + b"\n" for start in range(0, len(contig), 60))
        yield path


if __name__ == "__main__":
    chosen = sys.argv[1] if len(sys.argv) > 1 else "cuda"
    check_loader(chosen)
    for label, value in time_loader(chosen).items():
        print(f"{value:9.3f}  {label}")
