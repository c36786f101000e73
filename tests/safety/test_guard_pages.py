"""Inputs that begin or end at a page which may not be read. A read past one kills the child process."""

import ctypes
import mmap
from pathlib import Path

import numpy as np
import pytest
import torch
from safety.kit import IS_SANITIZED, every_kind, in_child
from support.specimens import generated_dna

from gputok.data.datasets import _tiling
from gputok.data.draws import _mixing
from gputok.io.gather import _gather
from gputok.io.sequences import _scan
from gputok.kernels.native import _native

# Each makes some rule look further: to finish a character, an added token, a run or a word.
ENDINGS = [b"", b"\xc3", b"\xe2\x82", b"\xf0\x9f\x98", b"[MASK", b"[MASK]", b"<|5|>", b"<+>", b"N" * 11, b" "]
BEGINNINGS = [b"\xa9<|5|>", b"\x80\x80\x80<|5|>", b"<|5|>", b" <+>"]


def guarded_page():
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
    for page in pages[::2]:
        assert not ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(len(page)), 0
        )
    return pages[1]


def test_the_guard_is_real(tmp_path):
    page = guarded_page()
    with (tmp_path / "copy").open("wb", 0) as file, pytest.raises(OSError, match="Bad address"):
        file.write((ctypes.c_char * 1).from_address(page.ctypes.data + len(page)))


@pytest.mark.parametrize("isa", _native.available_isas())
def test_spans_at_both_edges(isa):
    page, dna, sizes = guarded_page(), generated_dna(mmap.PAGESIZE), list(range(200))
    starts = [0] * len(sizes) + [len(page) - size for size in sizes]
    tokenizers, scalar = every_kind(isa), every_kind("scalar")

    def compare():
        for number, ending in enumerate(ENDINGS):
            beginning = BEGINNINGS[number % len(BEGINNINGS)] if ending else b""
            content = beginning + dna[len(beginning) + len(ending) :] + ending
            page[:] = np.frombuffer(content, np.uint8)
            spans = (np.frombuffer(content, np.uint8), sizes * 2, starts)
            for name, tok in tokenizers.items():
                # These rules run in Python, on a copy.
                if name == "host rules" and ending:
                    continue
                narrowest = torch.uint8 if len(tok) < 256 else torch.int16
                choices = [{"dtype": dtype} for dtype in (narrowest, torch.int16, torch.int32, torch.int64)]
                for options in [{}, {"return_offsets_mapping": True}] if ending else choices:
                    got = tok.encode_bytes(page, *spans[1:], packed=True, **options).input_ids
                    assert got.equal(scalar[name].encode_bytes(*spans, packed=True, **options).input_ids), (
                        name
                    )

    in_child(compare)


def test_lengths_and_ids_at_the_edge():
    numbers, tok = guarded_page().view(np.int64), every_kind()["dna"]
    numbers[:] = 5

    def compare():
        for count in range(1, 40):
            for edge in (numbers[:count], numbers[-count:]):
                assert tok.batch_decode(edge[None]) == ["A" * count]
                batch = tok.encode_bytes(np.full(10, ord("A"), np.uint8), edge, edge)
                assert batch.input_ids.tolist() == [[2, 5, 5, 5, 5, 5, 3]] * count

    in_child(compare)


@pytest.mark.skipif(not IS_SANITIZED, reason="for sanitized.sh")
def test_the_sanitized_build_is_the_one_that_runs():
    for module in (_native, _gather, _mixing, _scan, _tiling):
        assert b"__asan_report" in Path(module.__file__).read_bytes()
