import os

import pytest
import torch
from data.genomes import fasta
from gpu.pretend.verdict import take_faults
from hypothesis import HealthCheck, settings
from support.kit import IS_PRETEND, PRETEND_DRIVER, ROUTES

from gputok.encoding.backends import FAILED_DEVICES

# Triton reads this when a kernel is defined. With a GPU, the same tests run on it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("exploring", settings.get_profile("seeded"), derandomize=False)
settings.load_profile("seeded")

# These take a minute or more each. Started last, one would leave the other cores idle.
SLOW_FILES = (
    "test_without_a_gpu.py",
    "test_parity.py",
    "test_triton.py",
    "test_ray.py",
    "test_frameworks.py",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)
    for item in items:
        if "triton" in item.nodeid:
            item.add_marker(pytest.mark.triton)


@pytest.fixture(autouse=IS_PRETEND)
def _no_faults_on_the_pretend_gpu():
    yield
    assert not take_faults(PRETEND_DRIVER)


@pytest.fixture(autouse=torch.cuda.is_available())
def _no_falling_back_to_the_cpu():
    """It gives the right ids, and would hide a wrong kernel from this test and all that follow."""
    yield
    failed = FAILED_DEVICES.copy()
    FAILED_DEVICES.clear()
    assert not failed


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def genome(write):
    return write("genome.fa", fasta())


@pytest.fixture(params=ROUTES, ids=str, scope="session")
def route(request):
    """Every back end, and every instruction set of this CPU."""
    return request.param


@pytest.fixture(params=[route for route in ROUTES if route.backend != "torch"], ids=str, scope="session")
def joining_route(request):
    return request.param
