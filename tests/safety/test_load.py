"""Threads, processes, reused buffers and interrupts."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import module_from_spec, spec_from_file_location

import numpy as np
import psutil
import pytest
import torch
from safety.kit import IS_SANITIZED, MIB, every_kind, in_child, reads, threads
from support import specimens

from gputok import Tokenizer
from gputok.kernels.native import _native
from gputok.tokenizer import compiled_of

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
KINDS = ["dna", "6-mers", "bpe"]
OPTIONS = [{}, {"packed": True}, {"dtype": torch.int16, "max_length": 96}, {"return_offsets_mapping": True}]
CALLS = int(os.environ.get("GPUTOK_TEST_CALLS", 20_000))


def frozen(batch):
    return {name: (np.shape(value), np.asarray(value).tobytes()) for name, value in batch.items()}


@contextmanager
def meanwhile(change):
    """Another thread calls `change` again and again, and gets its turn often."""
    stop, interval = threading.Event(), sys.getswitchinterval()

    def repeat():
        while not stop.is_set():
            change()

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
            sys.setswitchinterval(interval)
    repeating.result()


@pytest.mark.parametrize("kind", KINDS)
def test_eight_threads_share_a_new_tokenizer(kind):
    known, batches = every_kind()[kind], [reads(40, 2000, seed) for seed in range(8)]
    expected = [[frozen(known(texts, **options)) for options in OPTIONS] for texts in batches]
    # Its caches are still empty, so the threads race to fill them.
    tok, start = Tokenizer(compiled_of(known).source), threading.Barrier(8)

    def work(number):
        texts = batches[number]
        start.wait()
        for _ in range(4):
            assert [frozen(tok(texts, **options)) for options in OPTIONS] == expected[number]
            assert tok.batch_decode(tok(texts), True, plain=True) == [text.decode() for text in texts]

    with threads(4), ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


# AddressSanitizer's own allocator may be locked at a fork.
@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizer does not survive a fork beside running threads")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_fork_while_threads_encode():
    tok, texts = every_kind()["6-mers"], reads(64, 4000)
    expected = frozen(tok(texts))

    def encode_with_new_helpers():
        with threads(4):
            before = psutil.Process().num_threads()
            assert frozen(tok(texts)) == expected
            assert psutil.Process().num_threads() > before

    with threads(4), meanwhile(lambda: tok(texts)):
        for _ in range(15):
            in_child(encode_with_new_helpers)


def test_a_list_changed_by_another_thread():
    tok, texts = every_kind()["dna"], []

    def refill():
        texts.clear()
        # New objects, so that the old ones are freed.
        texts.extend([letter * size for letter, size in zip("AC" * 10, [20_000] * 20, strict=True)])

    refill()
    with meanwhile(refill):
        for _ in range(300):
            ids = tok(texts, add_special_tokens=False, dtype=torch.uint8).input_ids.numpy()
            assert ids.shape in ((0, 0), (20, 20_000))
            assert (ids[0::2] == 5).all() and (ids[1::2] == 6).all()


def test_a_bytearray_resized_by_another_thread():
    tok, text = every_kind()["dna"], bytearray(b"A" * 50_000)

    def resize():
        text[:] = b"C" * 300_000 if len(text) == 50_000 else b"A" * 50_000

    with meanwhile(resize):
        for _ in range(300):
            ids = tok([text], add_special_tokens=False, dtype=torch.uint8).input_ids.numpy()
            assert ids.tobytes() in (b"\5" * 50_000, b"\6" * 300_000)


@pytest.mark.parametrize("kind", [*KINDS, "bpe with runs", "word pieces", "overlapping", "glm2", "bytes"])
def test_tensors_rewritten_by_another_thread(kind):
    """The ids may be of any mixture of the contents, but they are ids."""
    tok, size = every_kind()[kind], 40_000
    units = [b"ACGT", "😀é".encode(), b"[MASK] <+>", b"N", b"\xff<|5|>"]
    contents = [np.resize(np.frombuffer(unit, np.uint8), size) for unit in units]
    data, lengths, starts = contents[0].copy(), np.full(4, size), np.zeros(4, np.int64)

    def rewrite():
        for content, length in zip(contents, [2**40, -1, 7, size, size], strict=True):
            lengths[0] = length
            data[:] = content

    encoded = 0
    with meanwhile(rewrite):
        while encoded < 25:
            try:
                ids = tok.encode_bytes(data, lengths, starts, packed=True).input_ids.numpy()
            except ValueError as error:
                assert "lengths[0]" in str(error)
                continue
            assert ids.min() >= 0 and ids.max() < len(tok)
            encoded += 1


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizer keeps freed memory")
def test_memory_is_flat_over_many_calls():
    dna, bpe, on_host = (every_kind()[kind] for kind in ("dna", "bpe", "host rules"))
    data, lengths = torch.full((2, 40), ord("A"), dtype=torch.uint8), torch.tensor([40, 3])
    calls = [
        lambda number: dna([f"ACGT{number}é", b"AC" * (number % 50)]),
        lambda number: dna("ACGT" * 5000, max_length=2 + number % 20_000),
        lambda number: bpe(["ACGT" * 9], ["CA" * (number % 9)], return_offsets_mapping=True),
        lambda number: bpe.encode_bytes(data, lengths, packed=True),
        lambda number: bpe.decode([number % 300, 7, 9]),
        lambda number: on_host(f"<X>{number}"),
        lambda number: dna(["ACGT" * number.bit_length(), None]),
        lambda number: dna([f"{number}\ud800"]),
        lambda number: dna.decode([5, -number - 1]),
    ]

    def usage_after(count):
        for number in range(count):
            with suppress(*((TypeError, ValueError, OverflowError) if number % len(calls) >= 6 else ())):
                calls[number % len(calls)](number)
        # It remembers up to 256 sets of options.
        assert len(dna._encoder._requests) <= 256
        dna._encoder._requests.clear()
        gc.collect()
        return psutil.Process().memory_info().rss, sys.getallocatedblocks(), sys.getrefcount(data)

    def measure():
        memory, objects, references = usage_after(5000)
        later_memory, later_objects, later_references = usage_after(CALLS)
        print(f"{later_memory - memory:+,} bytes and {later_objects - objects:+,} objects")
        assert later_memory - memory < 4 * MIB
        assert later_objects - objects < 1000
        assert later_references == references

    in_child(measure)


def churn(tok):
    """Takes and returns buffers of the size that the tests below hold."""
    for _ in range(40):
        tok(["T" * 1000] * 64).input_ids.fill_(-1)


def test_whatever_is_kept_of_a_batch_stays_intact():
    texts = reads(64, 1000)

    def tok(*inputs, **options):
        """The tokenizer dies before its batch."""
        return Tokenizer.from_pretrained("dna")(*inputs, **options)

    keepers = [
        lambda: tok(texts).input_ids,
        lambda: tok(texts).attention_mask,
        lambda: tok(texts).input_ids[3:9, ::2],
        lambda: tok(texts).input_ids.numpy().T,
        lambda: tok(texts, padding=False).input_ids[5],
        lambda: tok(texts, return_tensors="np").input_ids[-1],
        lambda: memoryview(tok(texts, return_tensors="np").input_ids),
        lambda: np.from_dlpack(tok(texts).input_ids),
        lambda: torch.empty(0, dtype=torch.int64).set_(tok(texts).input_ids.untyped_storage()),
    ]
    expected = [keep().tolist() for keep in keepers]
    kept = [keep() for keep in keepers]
    gc.collect()
    churn(every_kind()["dna"])
    assert [part.tolist() for part in kept] == expected


def test_batches_from_worker_processes():
    tok, texts = every_kind()["dna"], reads(64 * 12, 1000)
    loader = torch.utils.data.DataLoader(
        texts, 64, num_workers=2, collate_fn=tok, multiprocessing_context="fork"
    )
    batches = list(loader)
    churn(tok)
    assert list(map(frozen, batches)) == [frozen(tok(texts[at : at + 64])) for at in range(0, len(texts), 64)]


@pytest.mark.parametrize("return_tensors", ["pt", "np"])
def test_a_batch_waits_in_a_queue_while_buffers_are_reused(return_tensors):
    tok, texts = every_kind()["dna"], reads(64, 1000)
    inherited = tok(texts)
    expected, context = frozen(inherited), multiprocessing.get_context("fork")
    queue, received = context.Queue(), context.Event()

    def send():
        torch.set_num_threads(1)
        inherited.input_ids.fill_(0)
        for _ in range(5):
            queue.put(tok(texts, return_tensors=return_tensors))
            churn(tok)
        received.wait(300)

    child = context.Process(target=send)
    child.start()
    batches = [queue.get(timeout=300) for _ in range(5)]
    received.set()
    child.join()
    assert list(map(frozen, [inherited, *batches])) == [expected] * 6


@pytest.mark.skipif(psutil.virtual_memory().available < 2**32, reason="needs 4 GiB of free memory")
def test_more_than_2_to_the_31_output_elements():
    tok, width, rows = every_kind()["dna"], 2**20 + 3, 2**11 + 1
    dna = specimens.generated_dna(width + rows)
    expected = np.frombuffer(dna.translate(bytes.maketrans(b"ACGT", b"\5\6\7\x08")), np.uint8)
    spans = (np.frombuffer(dna, np.uint8), [width - 2 - row % 5 for row in range(rows)], list(range(rows)))
    with threads(2):
        ids = tok.encode_bytes(*spans, dtype=torch.uint8, return_attention_mask=False).input_ids.numpy()
    assert ids.shape == (rows, width) and ids.size > 2**31
    for row, length in enumerate(spans[1]):
        assert (ids[row, 1 : 1 + length] == expected[row : row + length]).all()
        assert [ids[row, 0], *ids[row, 1 + length :]] == [2, 3, *[0] * (row % 5)]


def test_ctrl_c_during_a_long_call():
    tok, text = every_kind()["bpe"], specimens.generated_dna(2**22)
    expected = frozen(tok(text[:5000]))

    def interrupt():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with threads(2), pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            for _ in range(1000):
                tok([text] * 4)
        with threads(2):
            assert frozen(tok(text[:5000])) == expected

    in_child(interrupt)


def test_fork_after_the_extension_was_initialized_twice():
    """As when a program embeds Python twice. Handlers that each took the pool's lock would hang the fork."""

    def fork():
        module_from_spec(spec_from_file_location("again._native", _native.__file__))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)
        in_child(lambda: None)

    in_child(fork)
