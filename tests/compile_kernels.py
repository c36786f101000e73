"""Compiles every Triton kernel for a real GPU, without one, as a launch would. Prints a JSON report.

Run in a process of its own, without TRITON_INTERPRET: python tests/compile_kernels.py cuda 90
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict

import numpy as np
import torch
import triton
from support import specimens
from triton.backends.compiler import GPUTarget

from gputok.encoding.inputs import checked_spans
from gputok.encoding.outputs import assemble, place_plain
from gputok.encoding.planning import plan_layout
from gputok.kernels.contract import OFFSETS
from gputok.kernels.triton import launch
from gputok.kernels.triton.backend import TritonBackend
from gputok.tokenizer import compiled_of

FIXED = {"padding": "max_length", "truncation": True}
EVERYTHING = {"return_offsets_mapping": True, "return_token_type_ids": True}
compiled = defaultdict(dict)


class AbsentDevice:
    def __init__(self, target):
        self.target = target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return self.target


def compile_instead_of_launching(kernel, items, *arguments):
    binary = kernel.jitted.warmup(*arguments, kernel.tile.size, grid=(1,), **kernel.tile.options())
    constants = (arguments[0].dtype, *(value for value in arguments[kernel._first_constant :]))
    compiled[f"{kernel.jitted.__name__}{constants}"][binary.hash] = binary
    # Host code indexes with what the kernel would have written.
    for name, value in zip(kernel.jitted.arg_names, arguments, strict=False):
        if name in ("header", "tallies", "text_ends"):
            value.zero_()


def encode(tok, rows, width, misalignment=0, **options):
    data = torch.zeros(rows * width + misalignment, dtype=torch.uint8)[misalignment:].view(rows, width)
    request = compiled_of(tok).encoder.request(options, False)
    backend = TritonBackend(compiled_of(tok).tables, data.device)
    spans = checked_spans(data, torch.full((rows,), width), None)
    if request.plain_row:
        backend.plain_rows(spans, request.plain_row)
    tokens = backend.tokenize(spans, 0, request.offsets)
    tokens.assume_counts(np.full(rows, width))
    layout = plan_layout(request, tokens, rows)
    assemble(request, tokens, layout, lambda _: place_plain(tokens, layout, OFFSETS))


def resources(binary):
    if "cubin" not in binary.asm:
        return {}
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    return {
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "wide_stores": len(re.findall(r"st\.global\.(?:v2\.b64|v4\.b32)", binary.asm["ptx"])),
    }


def main(backend, architecture, extent):
    target = (
        GPUTarget("cuda", int(architecture), 32) if backend == "cuda" else GPUTarget("hip", architecture, 64)
    )
    triton.runtime.driver.set_active(AbsentDevice(target))
    launch.Kernel.__call__ = compile_instead_of_launching
    tokenizers = specimens.every_kind("triton")
    for rows, width, misalignment in ((1, 1, 0), (3, 150, 1), (16, 64, 0), (1, 300_001, 3), (2048, 151, 0)):
        encode(tokenizers["dna"], rows, width, misalignment, max_length=width + 2, **FIXED)
    for name in ("whole words", "word pieces", "overlapping", "bpe with runs"):
        for width in (1, 5000):
            encode(tokenizers[name], 2, width, max_length=16, **FIXED)
    if extent == "all":
        for width in (5, 5000):
            encode(tokenizers["bytes"], 2, width, packed=True, **EVERYTHING)
        encode(
            tokenizers["dna"],
            2,
            50,
            max_length=9,
            return_overflowing_tokens=True,
            dtype=torch.uint8,
            **EVERYTHING,
        )
        encode(tokenizers["codons"], 2, 50, dtype=torch.uint16, **EVERYTHING)
    report = {
        name: {"variants": len(binaries), **resources(next(iter(binaries.values())))}
        for name, binaries in compiled.items()
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
