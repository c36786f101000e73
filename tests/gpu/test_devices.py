"""Which device a batch is made on, and which it lands on."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.cases import assert_same, fixed

from gputok import Batch, Tokenizer, to_bytes

TEXTS = ["ACGT", "AC\nG[MASK]"]
OPTIONS = pytest.mark.parametrize(
    "options", [{}, fixed(8), {"packed": True}], ids=["longest", "fixed", "packed"]
)
BACKENDS = pytest.mark.parametrize("backend", ["auto", "torch", "native"])


def assert_lands_on(batch, device, options):
    assert {value.device for value in batch.values() if torch.is_tensor(value)} == {torch.device(device)}
    assert_same(batch, Tokenizer.from_pretrained("dna")(TEXTS, **options), device)


@OPTIONS
@BACKENDS
@pytest.mark.parametrize(
    ("current", "data_on", "asked", "expected"),
    [
        (0, "cuda:1", None, "cuda:1"),
        (0, "cuda:1", "cuda", "cuda:0"),
        (0, "cuda:1", "cuda:0", "cuda:0"),
        (0, "cuda:1", "cpu", "cpu"),
        (0, "cuda:0", "cuda:1", "cuda:1"),
        (0, "cpu", "cuda:1", "cuda:1"),
        (1, "cpu", "cuda", "cuda:1"),
        (1, "cuda:0", "cuda", "cuda:1"),
    ],
)
def test_bytes_land_where_torch_would_put_them(two_gpus, backend, options, current, data_on, asked, expected):
    tok = Tokenizer.from_pretrained("dna", backend=backend)
    data, lengths = (tensor.to(data_on) for tensor in to_bytes(TEXTS))
    with torch.cuda.device(current):
        batch = tok.encode_bytes(data, lengths, device=asked, **options)
        assert torch.cuda.current_device() == current
    assert_lands_on(batch, expected, options)


@BACKENDS
def test_cuda_follows_the_current_device_from_call_to_call(two_gpus, backend):
    tok = Tokenizer.from_pretrained("dna", backend=backend)
    for current in (0, 1, 0):
        with torch.cuda.device(current):
            assert_lands_on(tok(TEXTS, device="cuda"), f"cuda:{current}", {})


def test_threads_share_a_tokenizer_across_devices(two_gpus):
    tok = Tokenizer.from_pretrained("dna")

    def encode_on(index):
        torch.cuda.set_device(index)
        return tok(TEXTS, device="cuda")

    with ThreadPoolExecutor(2) as threads:
        for index, batch in enumerate(threads.map(encode_on, (0, 1))):
            assert_lands_on(batch, f"cuda:{index}", {})


@BACKENDS
def test_spans_of_a_large_tensor_are_clamped_to_it(backend):
    genome = torch.tensor(list(b"ACGT" + b"N" * 4000 + b"GGA"), dtype=torch.uint8, device="cuda")
    starts, lengths = torch.tensor([[-5, 4004, 9000, 2], [3, 8, 2, -1]], device="cuda")
    tok = Tokenizer.from_pretrained("dna", backend=backend)
    assert_same(tok.encode_bytes(genome, lengths, starts), tok(["ACG", "GGA", "", ""]), backend)


@pytest.mark.parametrize("asked", [None, "cuda", "cuda:0"])
def test_a_small_batch_takes_one_launch_however_its_device_is_named(driver, asked):
    data, lengths = (tensor.cuda() for tensor in to_bytes(TEXTS))
    batch = Tokenizer.from_pretrained("dna").encode_bytes(data, lengths, device=asked, **fixed(8))
    assert len(driver.launches) == 1
    assert_lands_on(batch, "cuda:0", fixed(8))


@OPTIONS
def test_inference_mode_first_and_training_after(options):
    tok = Tokenizer.from_pretrained("dna")
    with torch.inference_mode():
        assert_lands_on(tok(TEXTS, device="cuda", **options), "cuda:0", options)
    batch = tok(TEXTS, device="cuda", **options)
    assert not batch.input_ids.is_inference()
    assert_lands_on(batch, "cuda:0", options)


def test_numpy_arrays_from_a_gpu():
    data, lengths = (tensor.cuda() for tensor in to_bytes(TEXTS))
    tok = Tokenizer.from_pretrained("dna")
    assert (
        tok.encode_bytes(data, lengths, return_tensors="np").input_ids.tolist()
        == tok(TEXTS).input_ids.tolist()
    )


@OPTIONS
def test_a_saved_batch_loads_with_weights_only(tmp_path, options):
    torch.save(
        Tokenizer.from_pretrained("dna")(TEXTS, device="cuda", **options).to("cpu"), tmp_path / "batch.pt"
    )
    loaded = torch.load(tmp_path / "batch.pt", weights_only=True)
    assert isinstance(loaded, Batch)
    assert_lands_on(loaded.to("cuda"), "cuda:0", options)
