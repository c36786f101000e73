import multiprocessing
import os
import resource
from contextlib import contextmanager
from functools import cache
from unittest import mock

import psutil
import torch
from support import specimens

from gputok.kernels.native import _native

MIB = 2**20
IS_SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")


@cache
def every_kind(isa=None):
    with mock.patch.dict(os.environ, GPUTOK_ISA=isa or _native.available_isas()[0]):
        return specimens.every_kind("native")


def reads(count, length, seed=0):
    """Of uneven lengths, up to `length`."""
    dna = specimens.generated_dna(count * length, seed)
    return [dna[row * length :][: length - row % 7] for row in range(count)]


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def in_child(function, spare_memory=None):
    """Fails unless `function` returns in a forked process, which may map only `spare_memory` more bytes."""

    def run():
        # torch's own threads do not survive a fork.
        torch.set_num_threads(1)
        if spare_memory:
            cap = psutil.Process().memory_info().vms + spare_memory
            resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        function()

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    # Only a hang takes this long.
    child.join(300)
    child.kill()
    assert child.exitcode == 0, "the child's error is in the captured stderr"
