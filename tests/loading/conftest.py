import warnings

import pytest


@pytest.fixture(autouse=True)
def _no_hub(monkeypatch):
    """A name that a test mistypes must not reach the network."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture(autouse=True)
def _no_advice():
    """The random texts are full of unknown characters on purpose."""
    warnings.filterwarnings("ignore", ".*will not warn again")
