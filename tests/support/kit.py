"""The ways to run a tokenizer, and the reference to compare them with."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import tokenizers
import torch
from gpu.pretend.install import install

import gputok
from gputok.kernels.native import _native
from support import specimens

ROOT = Path(__file__).parents[2]
# Any test can run on a pretend GPU, with compiled kernels. The tests in tests/gpu need one, or a real one.
IS_PRETEND = os.environ.get("GPUTOK_TEST_PRETEND_GPU") == "1"
PRETEND_DRIVER = install() if IS_PRETEND else None
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Multiplies the number of random cases, for a longer search.
EFFORT = float(os.environ.get("GPUTOK_TEST_EFFORT", 1))


class Route(NamedTuple):
    backend: str
    isa: str = ""

    def __str__(self):
        return self.isa or self.backend

    @property
    def device(self):
        return "cpu" if self.backend == "native" else DEVICE

    @property
    def is_interpreted(self):
        return self.backend == "triton" and DEVICE == "cpu"

    def load(self, source, **settings):
        """`source` is a preset's name or a document."""
        with mock.patch.dict(os.environ, GPUTOK_ISA=self.isa):
            load = gputok.Tokenizer.from_pretrained if isinstance(source, str) else specimens.load
            return load(source, backend=self.backend, **settings)

    def ids(self, tok, *texts, **options):
        return [row.tolist() for row in tok(*texts, padding=False, device=self.device, **options).input_ids]

    def as_tensors(self, texts):
        data, lengths = gputok.to_bytes(texts)
        # Letters as padding make a read past a length show.
        data = torch.nn.functional.pad(data, (0, 3))
        data[torch.arange(data.shape[1]) >= lengths[:, None]] = ord("A")
        return data.to(self.device), lengths.to(self.device)


ROUTES = [*(Route("native", isa) for isa in _native.available_isas()), Route("torch"), Route("triton")]
NATIVE = ROUTES[0]


def document_of(core):
    return json.loads(core.to_str())


def reference_of(document):
    return tokenizers.Tokenizer.from_str(json.dumps(document))


def reference_ids(document, texts, **options):
    return [row.ids for row in reference_of(document).encode_batch(texts, **options)]


def reference_batch(core, texts, pairs, options, pad_id):
    """What `tokenizers` gives for the options of a call."""
    core.no_truncation()
    if options.get("truncation"):
        core.enable_truncation(
            options["max_length"],
            stride=options.get("stride", 0),
            strategy=options["truncation"],
            direction=options["truncation_side"],
        )
    core.enable_padding(
        direction=options["padding_side"],
        pad_id=pad_id,
        length=options["max_length"] if options["padding"] == "max_length" else None,
        pad_to_multiple_of=options.get("pad_to_multiple_of"),
    )
    inputs = list(zip(texts, pairs, strict=True)) if pairs else texts
    rows = core.encode_batch(inputs, add_special_tokens=options["add_special_tokens"])
    samples = list(range(len(rows)))
    if options.get("return_overflowing_tokens"):
        samples = [sample for sample, row in enumerate(rows) for _ in (row, *row.overflowing)]
        rows = [window for row in rows for window in (row, *row.overflowing)]
    return {
        "overflow_to_sample_mapping": samples,
        "input_ids": [row.ids for row in rows],
        "attention_mask": [row.attention_mask for row in rows],
        "token_type_ids": [row.type_ids for row in rows],
        "special_tokens_mask": [row.special_tokens_mask for row in rows],
        "offset_mapping": [list(map(list, row.offsets)) for row in rows],
    }


def run_python(*arguments, **variables):
    """A new process in the project's root, with tests/ on its path and these environment variables added."""
    path = os.pathsep.join([*filter(None, [os.environ.get("PYTHONPATH")]), str(ROOT / "tests")])
    environment = os.environ | {"PYTHONPATH": path} | variables
    return subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=ROOT, capture_output=True, text=True
    )
