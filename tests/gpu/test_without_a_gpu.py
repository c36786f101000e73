"""Runs the other tests of this folder on pretend GPUs, in a process of their own.

It does so beside a real GPU too, since the pretend ones find mistakes that a real one usually forgives.
"""

from importlib.util import find_spec

import pytest
from support.kit import EFFORT, run_python

pytestmark = [pytest.mark.triton, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")]


def run_on_pretend_gpus(*arguments, effort=EFFORT):
    switches = {"GPUTOK_TEST_PRETEND_GPU": "1", "GPUTOK_TEST_EFFORT": str(effort)}
    result = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, **switches)
    if result.returncode:
        pytest.fail(result.stdout + result.stderr, pytrace=False)


def test_this_folder():
    run_on_pretend_gpus("tests/gpu")


def test_random_tokenizers_on_the_compiled_kernels():
    run_on_pretend_gpus("tests/test_parity.py", "-k", "triton", effort=EFFORT / 10)
