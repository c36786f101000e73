import pytest


@pytest.fixture(autouse=True)
def _no_hub(monkeypatch):
    """A name that a test mistypes must not reach the network."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
