"""Checks of the loader on a GPU. `make gpu-check` runs them too, so without pytest."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from support.cases import fixed

from gpu.encoding_checks import BUSY_CYCLES
from gputok.cli import main
from gputok.data import CausalLM, Loader, MaskedLM, Shards

AUGMENTED = {"edge": "pad", "max_shift": 9, "reverse_complement": 0.5}


def check_modes_agree(windows, tok, rows):
    def loader(**settings):
        return Loader(windows, tok, batch_size=rows, shuffle=True, **settings)

    for packed in (False, True):
        causal = {"objective": CausalLM(shift=True, softmask_weight=0.25), "packed": packed}
        expected = list(loader(**causal))
        assert_same_batches(loader(device="cuda", **causal), expected, f"ordinary against the CPU, {packed=}")
        assert_same_batches(
            loader(device="cuda", resident=True, **causal), expected, f"resident against the CPU, {packed=}"
        )

    expected, masked = list(loader(objective=MaskedLM())), {"objective": MaskedLM(), "device": "cuda"}
    assert_same_batches(loader(num_workers=2, **masked), expected, "workers against the CPU")
    resident = loader(resident=True, **masked)
    assert_same_batches(resident, expected, "resident against the CPU")
    resident.load_state_dict(resident.state_dict() | {"batches_done": 7})
    assert_same_batches(resident, expected[7:], "resumed against unbroken")


def check_masks(windows, tok, rows):
    plain = torch.cat([batch.input_ids for batch in Loader(windows, tok, batch_size=rows)])
    is_base = torch.isin(plain, torch.tensor([tok.get_vocab()[letter] for letter in "ACGT"]))
    for span in (1, 3):
        objective = MaskedLM(span=span, letters="ACGT")
        batches = list(Loader(windows, tok, batch_size=rows, objective=objective, device="cuda"))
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


def check_busy_stream(windows, tok, rows):
    """Lets the host run far ahead of the main stream, so that a buffer that is reused too soon shows."""
    samples = [{"sequence": window, "number": number} for number, window in enumerate(windows)]
    options = {"batch_size": rows, **fixed(len(windows[0]) + 2)}
    expected = list(Loader(samples, tok, **options))
    unnumbered = list(Loader(windows, tok, **options))
    for case, dataset, settings, reference in (
        ("no workers", samples, {}, expected),
        ("two workers", samples, {"num_workers": 2}, expected),
        ("an iterator", iter(samples), {}, expected),
        ("a resident genome", windows, {"resident": True}, unnumbered),
    ):
        copies = []
        for batch in Loader(dataset, tok, device="cuda", **options | settings):
            torch.cuda._sleep(BUSY_CYCLES // 5)
            copies.append({name: value.clone() for name, value in batch.items()})
        assert_same_batches(copies, reference, f"a busy main stream, with {case}")


def check_host_runs_ahead(windows, tok, rows):
    """Padding to the longest row has to ask the GPU, but must not wait for the model's work to do so."""
    for resident in (False, True):
        loader = Loader(windows, tok, batch_size=rows, objective=MaskedLM(), resident=resident, device="cuda")
        # New memory and new kernels may each make the whole device wait.
        list(loader)
        torch.cuda.synchronize()
        batches = iter(loader)
        torch.cuda._sleep(10**9)
        for _ in range(3):
            next(batches)
        assert not torch.cuda.current_stream().query(), f"a batch waited for the main stream, {resident=}"


def check_nothing_waits(windows, tok, rows):
    width = fixed(len(windows[0]) + 2)
    objectives = (MaskedLM(), MaskedLM(span=3, softmask_weight=0.1), CausalLM(shift=True, letters="ACGT"))
    for resident in (False, True):
        for objective in objectives:
            options = {"objective": objective, "resident": resident, **width}
            loader = Loader(windows, tok, batch_size=rows, device="cuda", **options)
            # The first batch may wait, while tables are copied and kernels compiled.
            next(iter(loader))
            with forbidding_waits():
                count = sum(1 for _ in loader)
            assert count == len(loader)


def assert_same_batches(batches, expected, case):
    found = list(batches)
    assert len(found) == len(expected) > 0, f"{case}: {len(found)} batches against {len(expected)}"
    for step, (batch, reference) in enumerate(zip(found, expected, strict=True)):
        assert batch.keys() == reference.keys(), f"{case}: {list(batch)} against {list(reference)}"
        for name in reference:
            pair = (torch.as_tensor(side[name]).cpu() for side in (batch, reference))
            assert torch.equal(*pair), f"{case}: {name} differs in batch {step}"


@contextmanager
def forbidding_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        raise AssertionError(f"the loader failed while waits were forbidden: {error}") from error
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextmanager
def generated_genome(size):
    bases = np.random.default_rng(0).choice(np.frombuffer(b"ACGTACGTacgtNR", np.uint8), size).tobytes()
    cut = size // 3 + 1
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "genome.fa")
        with path.open("wb") as file:
            for name, contig in ((b"first", bases[:cut]), (b"second", bases[cut:])):
                file.write(b">%s\n" % name)
                file.writelines(contig[start : start + 60] + b"\n" for start in range(0, len(contig), 60))
        yield path


def shards_of(path, length):
    """The windows of a genome, stored beside it as ids."""
    folder = path.with_name(f"shards of {length}")
    assert not main(["encode", "-t", "dna", str(path), "--window", str(length), "-o", str(folder), "--quiet"])
    return Shards(folder)


# Each with the settings of the windows that it takes.
CHECKS = [
    (check_modes_agree, {}),
    (check_nothing_waits, {}),
    *(
        (check, AUGMENTED)
        for check in (
            check_modes_agree,
            check_nothing_waits,
            check_masks,
            check_busy_stream,
            check_host_runs_ahead,
        )
    ),
]
