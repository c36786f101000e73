"""The loops of every instruction set, also those that this CPU lacks, run by loops.c."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from gputok.kernels.native import _native

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "kernels" / "native"


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def run_loops(isa, folder, compiler=("cc",), emulator=()):
    sources = [HERE / "loops.c", NATIVE / f"isa_{isa}.c"]
    flags = ["-O1", "-std=gnu11", "-Wall", "-Wextra", "-Werror", f"-I{NATIVE}", f"-DISA=isa_{isa}"]
    subprocess.run([*compiler, *flags, *sources, "-o", folder / "loops"], check=True)
    result = subprocess.run([*emulator, folder / "loops"], capture_output=True, text=True)
    assert result.returncode == 0, result
    assert int(result.stdout) > 200_000


@pytest.mark.parametrize("isa", _native.available_isas())
def test_loops_of_this_cpu(isa, tmp_path):
    require("cc")
    run_loops(isa, tmp_path)


@pytest.mark.skipif("neon" in _native.available_isas(), reason="this CPU runs NEON itself")
def test_neon_under_an_emulator(tmp_path):
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    run_loops("neon", tmp_path, ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"])


@pytest.mark.skipif("avx512" in _native.available_isas(), reason="this CPU runs AVX-512 itself")
def test_avx512_with_portable_intrinsics(tmp_path):
    require("cc")
    if platform.machine() != "x86_64" or not Path("/usr/include/simde").exists():
        pytest.skip("needs x86-64 and SIMDe (libsimde-dev)")
    run_loops("avx512", tmp_path, ["cc", "-isystem", HERE / "portable", "-Wno-psabi"])
