"""The PTX executor against torch on small kernels, and on kernels with planted bugs."""

from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl

from gpu.drivers import ExecutingDriver, active
from gpu.ptx import execute
from gpu.ptx.decode import Program
from gpu.ptx.execute import ORDERS, KernelFault
from gpu.signature import WrongBinary

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
EXECUTOR = ExecutingDriver()


@pytest.fixture(autouse=True)
def _executor():
    torch.manual_seed(0)
    EXECUTOR.races.clear()
    with active(EXECUTOR):
        yield


def integers(size, dtype=torch.int32):
    return torch.randint(torch.iinfo(dtype).min + 1, torch.iinfo(dtype).max, (size,), dtype=dtype)


@triton.jit
def store_rows(out, rows, COUNT: tl.constexpr):
    for index in tl.static_range(COUNT):
        tl.store(out + index * 512 + tl.arange(0, 512), rows[index].to(out.dtype.element_ty))


@triton.jit
def integer_arithmetic(left, right, out):
    x, y = tl.load(left + tl.arange(0, 512)), tl.load(right + tl.arange(0, 512))
    shifts = (x >> (y & 7), x << (y & 7), x >> 3 & 15)
    store_rows(out, shifts + (x + y, x * y, x // y, x % y, x // 7, tl.minimum(x, y), x < y, tl.abs(x)), 11)  # noqa: RUF005


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integer_arithmetic(dtype):
    steps, bits = torch.arange(512), torch.iinfo(dtype).bits
    x = integers(512, dtype) >> (steps % 5 * 8 % bits).to(dtype)
    y = integers(512, dtype) >> (steps % bits).to(dtype) | 1
    out = torch.empty((11, 512), dtype=dtype)
    integer_arithmetic[(1,)](x, y, out)
    shifts = (x >> (y & 7), x << (y & 7), x >> 3 & 15)
    divisions = (x.div(y, rounding_mode="trunc"), x.fmod(y), x.div(7, rounding_mode="trunc"))
    expected = (*shifts, x + y, x * y, *divisions, x.minimum(y), x < y, x.abs())
    assert torch.equal(out, torch.stack([row.to(dtype) for row in expected]))


@triton.jit
def float_arithmetic(left, right, counts, weight, out):
    at = tl.arange(0, 512)
    x, y, n = tl.load(left + at), tl.load(right + at), tl.load(counts + at)
    rounded = (x.to(tl.int32), n.to(tl.float32))
    chosen = (tl.where(x < y, weight, 1.0), x != y, tl.maximum(x, y), tl.abs(x))
    store_rows(out, rounded + chosen + (x + y, x - y, x * weight, x / y, tl.fma(x, y, 0.5)), 11)


def test_float_arithmetic():
    x, y, n = torch.randn(512) * 1000, torch.randn(512), integers(512)
    y[:9], y[9] = x[:9], torch.nan
    out = torch.empty((11, 512))
    float_arithmetic[(1,)](x, y, n, 0.1, out)
    rounded = (x.int(), n)
    chosen = (torch.where(x < y, 0.1, 1.0), x != y, x.fmax(y), x.abs())
    expected = (*rounded, *chosen, x + y, x - y, x * 0.1, x / y, x.double() * y + 0.5)
    expected = torch.stack([row.float() for row in expected])
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)


@triton.jit
def across_threads(values, sums, totals, transposed):
    at = tl.arange(0, 1024)
    x = tl.load(values + at)
    tl.store(sums + at, tl.cumsum(x, 0))
    tl.store(totals, tl.sum(x))
    tl.store(totals + 1, tl.max(x))
    tl.atomic_min(totals + 2 + at * 0, x)
    tl.atomic_cas(totals + 3, tl.zeros((), x.dtype), tl.min(x))
    cells = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(transposed + cells, tl.trans(tl.load(values + cells)))


def across_threads_is_right(dtype):
    x, totals = integers(1024, dtype), torch.zeros(4, dtype=dtype)
    sums, transposed = torch.empty_like(x), torch.empty_like(x)
    across_threads[(1,)](x, sums, totals, transposed)
    return (
        torch.equal(sums, x.cumsum(0, dtype=dtype))
        and totals.tolist() == [x.sum(dtype=dtype), x.max(), x.min(), x.min()]
        and torch.equal(transposed.view(32, 32), x.view(32, 32).T)
    )


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_scans_reductions_and_atomics(monkeypatch, dtype, order):
    monkeypatch.setattr(EXECUTOR, "order", order)
    assert across_threads_is_right(dtype)
    assert not EXECUTOR.races


def test_shared_memory_without_its_barriers(monkeypatch):
    assert across_threads_is_right(torch.int32)
    binary = EXECUTOR.launches[-1]
    monkeypatch.setattr(binary, "program", Program(binary.file("ptx").read_text().replace("bar.sync", "//")))
    assert not across_threads_is_right(torch.int32)
    assert "shared" in {race.memory for race in EXECUTOR.races}


class Source(NamedTuple):
    data: torch.Tensor
    size: int


@triton.jit
def grouped(out, source, addend):
    at = tl.arange(0, 64)
    values = tl.load(source.data + at, at < source.size, other=0)
    if addend is not None:
        values += tl.load(addend + at)
    tl.store(out + at, values)


def test_tuples_and_none():
    x, y, out = (integers(64) for _ in range(3))
    kept = x * (torch.arange(64) < 50)
    grouped[(1,)](out, Source(x[:50], 50), None)
    assert torch.equal(out, kept)
    grouped[(1,)](out, Source(x[:50], 50), y)
    assert torch.equal(out, kept + y)


@triton.jit
def copy(source, out, shift, CLAIMS_ALIGNMENT: tl.constexpr):
    at = shift + tl.arange(0, 512)
    if CLAIMS_ALIGNMENT:
        at = tl.multiple_of(at, 16)
    tl.store(out + tl.arange(0, 512), tl.load(source + at))


@pytest.mark.parametrize(
    ("shift", "room", "claims_alignment", "message"),
    [(3, 512, True, "misaligned"), (9, 512, False, "out of bounds"), (8, 511, False, "out of bounds")],
)
def test_stray_accesses(shift, room, claims_alignment, message):
    with pytest.raises(KernelFault, match=f"{message}.* in copy at test_executor.py"):
        copy[(1,)](integers(520), integers(512)[:room], shift, claims_alignment)


def test_a_binary_launched_with_arguments_that_it_was_not_compiled_for():
    source, out = integers(520), integers(512)
    launch = copy[(1,)](source, out, 1, False)[(1, 1, 1)]
    for arguments, message in (
        ((source[1:], out, 1), "source with an alignment of 16"),
        ((source, out.long(), 1), r"out of the type \*i32"),
        ((source, out, 2), "shift equal to 1"),
    ):
        with pytest.raises(WrongBinary, match=message):
            launch(*arguments, False)


@triton.jit
def mirror(scratch, out, WAITS: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(scratch + at, at + 1)
    if WAITS:
        tl.debug_barrier()
    tl.store(out + at, tl.load(scratch + 127 - at))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("waits", [True, False])
def test_a_race_between_warps(monkeypatch, waits, order):
    monkeypatch.setattr(EXECUTOR, "order", order)
    scratch, out = torch.zeros((2, 128), dtype=torch.int32)
    mirror[(1,)](scratch, out, waits)
    assert {race.between for race in EXECUTOR.races} == (set() if waits else {"warps"})
    if waits or order != "shuffled":
        assert (out.tolist() == list(range(128, 0, -1))) == waits


@triton.jit
def relay(cells):
    tl.store(cells + tl.program_id(0) + 1, tl.load(cells + tl.program_id(0)) + 1)


@pytest.mark.parametrize(("order", "last"), [("forward", [40]), ("reverse", [1]), ("shuffled", range(1, 40))])
def test_a_block_that_counts_on_the_one_before(monkeypatch, order, last):
    monkeypatch.setattr(EXECUTOR, "order", order)
    cells = torch.zeros(41, dtype=torch.int32)
    relay[(40,)](cells)
    assert int(cells[-1]) in last
    assert {race.between for race in EXECUTOR.races} == {"blocks"}


@triton.jit
def spin(flag):
    while tl.load(flag, volatile=True) == 0:
        pass


def test_a_kernel_that_never_ends(monkeypatch):
    monkeypatch.setattr(execute, "MOST_STEPS", 10_000)
    with pytest.raises(KernelFault, match="too many steps"):
        spin[(1,)](torch.zeros(1, dtype=torch.int32))


@triton.jit
def halve(value):
    tl.store(value, tl.load(value) * 0.5)


def test_an_unknown_instruction_is_named():
    with pytest.raises(NotImplementedError, match="f64"):
        halve[(1,)](torch.ones(1, dtype=torch.float64))
