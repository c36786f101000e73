"""Triton drivers that need no GPU. Triton's own JIT and compiler run above them as they would on one."""

import itertools
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import get_cache_manager

from gpu.ptx.decode import Program
from gpu.ptx.execute import execute
from gpu.signature import Signature, leaves

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "sm_100": GPUTarget("cuda", 100, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
# Triton keeps its binaries by device number, so each driver needs its own. The pretend GPUs are 0 and 1.
_DEVICE_NUMBERS = itertools.count(2)


class Binary:
    """A compiled kernel. Triton calls it where it would call its launcher for CUDA."""

    def __init__(self, driver, source, metadata):
        self.driver, self.signature, self.metadata = driver, Signature(source), metadata
        self.name = metadata.name
        # Decoded at the first launch that executes it.
        self.program = None

    def file(self, extension):
        """The path of one stage of its compilation, such as "ptx" or "cubin"."""
        return Path(get_cache_manager(self.metadata.hash).get_file(f"{self.name}.{extension}"))

    def __call__(self, x, y, z, stream, function, metadata, description, on_enter, on_exit, *arguments):
        bits = self.signature.parameter_bits(arguments)
        tensors = [argument for _, argument in leaves(arguments) if torch.is_tensor(argument)]
        self.driver.launches.append(self)
        if x * y * z:
            self.driver.launch(self, (x, y, z), bits, tensors, stream, function)


class CompilingDriver:
    """Compiles for any target, checks each launch's arguments, and runs nothing."""

    def __init__(self, target):
        self._target, self._number = TARGETS[target], next(_DEVICE_NUMBERS)
        self.utils = self
        self.binaries, self.launches = [], []

    def launch(self, binary, grid, bits, tensors, stream, function):
        pass

    # The rest is what Triton asks of a driver and of its `utils`.

    def launcher_cls(self, source, metadata):
        self.binaries.append(Binary(self, source, metadata))
        return self.binaries[-1]

    def get_current_device(self):
        return self._number

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return self._target

    def get_device_properties(self, device):
        return {"max_shared_mem": 2**16 if self._target.backend == "hip" else 163 * 2**10}

    def load_binary(self, name, code, shared_size, device):
        """A module, a function, registers, spills and the most threads. A function belongs to one device."""
        return name, (name, device), 0, 0, 1024

    def unload_module(self, module):
        pass


class ExecutingDriver(CompilingDriver):
    """Compiles for an H100, and executes the PTX on tensors in the host's memory."""

    def __init__(self):
        super().__init__("sm_90")
        # Of blocks and warps: "forward", "reverse" or "shuffled". Each launch shuffles with the next seed.
        self.order, self.seed = "shuffled", 0
        self.races = set()

    def launch(self, binary, grid, bits, tensors, stream, function):
        self.execute(binary, grid, bits, tensors)

    def execute(self, binary, grid, bits, tensors):
        binary.program = binary.program or Program(binary.file("ptx").read_text())
        self.seed += 1
        warps, shared_size = binary.metadata.num_warps, binary.metadata.shared
        outcome = execute(binary.program, grid, warps, shared_size, bits, tensors, self.order, self.seed)
        self.races |= outcome.races
        return outcome


@contextmanager
def active(driver):
    # Triton cannot be asked for the driver to restore: if it has none yet, it would look for a GPU.
    with mock.patch.dict(vars(triton.runtime.driver)):
        triton.runtime.driver.set_active(driver)
        yield driver
