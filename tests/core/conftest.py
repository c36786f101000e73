import pytest
from core.kit import ROUTES


@pytest.fixture(params=ROUTES, ids=str, scope="session")
def route(request):
    """Every back end, and every instruction set of this CPU."""
    return request.param


@pytest.fixture(params=[route for route in ROUTES if route.backend != "torch"], ids=str, scope="session")
def joining_route(request):
    return request.param
