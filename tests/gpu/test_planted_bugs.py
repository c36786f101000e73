"""Each test breaks one thing that gputok relies on, and requires that the pretend GPU gives it away."""

import re
from contextlib import nullcontext

import pytest
import torch
from support.cases import assert_same, fixed

from gpu import encoding_checks
from gpu.pretend import memory
from gpu.pretend.tensors import DeviceTensor
from gpu.pretend.verdict import take_faults
from gpu.ptx.decode import Program
from gpu.ptx.execute import KernelFault
from gputok import Tokenizer, to_bytes
from gputok.data import Loader

pytestmark = [pytest.mark.usefixtures("driver"), pytest.mark.filterwarnings("ignore:.*will not warn again")]
TOK = Tokenizer.from_pretrained("dna")
TEXTS = ["ACGT\n" * 900, "AC[MASK]G"]


def assert_fault(driver, words):
    faults = take_faults(driver)
    assert any(words in fault for fault in faults), faults


def encode_and_compare():
    data, lengths = (tensor.cuda() for tensor in to_bytes(TEXTS))
    assert_same(TOK.encode_bytes(data, lengths), TOK(TEXTS), "planted")


@pytest.fixture
def rewrite_kernels(monkeypatch, driver):
    """Replaces a pattern in the PTX of the kernels that `encode_and_compare` launches."""

    def rewrite(pattern, replacement):
        encode_and_compare()
        for binary in set(driver.launches):
            ptx = re.sub(pattern, replacement, binary.file("ptx").read_text())
            monkeypatch.setattr(binary, "program", Program(ptx))

    return rewrite


def test_a_kernel_that_stores_nothing_wide(rewrite_kernels):
    rewrite_kernels(r"(@\S+ )?st\.global\.v2\.b64", "//")
    with pytest.raises(AssertionError, match="input_ids differs"):
        encode_and_compare()


def test_a_kernel_without_its_masks(rewrite_kernels):
    rewrite_kernels(r"@\S+ (ld|st)\.global", r"\1.global")
    with pytest.raises(KernelFault, match="out of bounds"):
        encode_and_compare()


def consume_a_loader():
    for batch in Loader(["ACGT"] * 4, TOK, batch_size=1, device="cuda", **fixed(8)):
        batch.input_ids.clone()


def test_a_loader_that_does_not_wait_for_its_side_stream(monkeypatch, driver):
    monkeypatch.setattr(torch.cuda.Stream, "wait_event", lambda *_: None)
    consume_a_loader()
    assert_fault(driver, "no event orders")


def test_a_loader_that_forgets_record_stream(monkeypatch, driver):
    monkeypatch.setattr(DeviceTensor, "record_stream", lambda *_: None)
    consume_a_loader()
    assert_fault(driver, "freed without record_stream")


def test_a_copy_that_is_not_pinned(monkeypatch, driver):
    monkeypatch.setattr(memory, "pin", lambda tensor: tensor)
    TOK(["ACGT"], device="cuda")
    assert_fault(driver, "is not pinned")


def test_a_pinned_buffer_that_is_reused_too_soon(monkeypatch, driver):
    TOK(["ACGT"], device="cuda")
    pin, buffers = memory.pin, {}
    monkeypatch.setattr(memory, "pin", lambda new: buffers.setdefault((new.shape, new.dtype), pin(new)))
    TOK(["ACGT"], device="cuda")
    TOK(["TTTT"], device="cuda")
    assert_fault(driver, "pinned memory changed")


def test_a_download_that_is_read_too_soon():
    arrived = torch.arange(3, device="cuda").to("cpu", non_blocking=True)
    assert arrived.tolist() != [0, 1, 2]
    torch.cuda.synchronize()
    assert arrived.tolist() == [0, 1, 2]


def test_a_missing_device_guard(monkeypatch):
    data, lengths = (tensor.to("cuda:1") for tensor in to_bytes(["ACGT"]))
    TOK.encode_bytes(data, lengths, **fixed(8))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    with pytest.raises(RuntimeError, match=r"launched on cuda:0, but .* on cuda:1"):
        TOK.encode_bytes(data, lengths, **fixed(8))


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_tensors_on_two_devices(other):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda") + torch.ones(2, device=other)


def test_a_hidden_wait(monkeypatch):
    encode = Tokenizer.encode_bytes

    def asking_for_the_longest(self, data, lengths, **options):
        return encode(self, data[:, : int(lengths.max())], lengths, **options)

    monkeypatch.setattr(Tokenizer, "encode_bytes", asking_for_the_longest)
    with pytest.raises(AssertionError, match="waited 1 times"):
        encoding_checks.check_waits(TOK, [b"ACGT"])
    with pytest.raises(RuntimeError, match="not permitted when stream is capturing"):
        encoding_checks.check_graph(TOK, TOK, 2, 20)


def test_a_launch_on_the_wrong_stream_is_missing_from_a_graph(monkeypatch, driver):
    monkeypatch.setattr(driver, "get_current_stream", lambda _: torch.cuda.default_stream().cuda_stream)
    with pytest.raises(AssertionError, match="a replayed graph"):
        encoding_checks.check_graph(TOK, TOK, 2, 20)
    assert_fault(driver, "freed without record_stream")


def test_a_graph_whose_input_is_freed(driver):
    table, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        table + 1
    del table
    graph.replay()
    assert_fault(driver, "has been freed")


class TouchingTheGpu:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return TOK.decode(TOK("ACGT", device="cuda").input_ids[0])


def test_a_worker_that_touches_the_gpu():
    with pytest.raises(RuntimeError, match="forked subprocess"):
        list(Loader(TouchingTheGpu(), TOK, batch_size=1, num_workers=1, device="cuda"))


def test_an_operator_that_waits_and_is_not_tagged(monkeypatch):
    monkeypatch.setattr(torch._ops.OpOverload, "tags", ())
    with pytest.raises(RuntimeError, match="has to wait for the GPU"):
        encoding_checks.check_compiled(Tokenizer.from_pretrained("dna", strict=True), TOK)
