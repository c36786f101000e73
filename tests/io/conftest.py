import pytest

from gputok.io import text


@pytest.fixture(params=[7, 64, text.CHUNK_BYTES], ids=lambda size: f"chunk{size}")
def chunk_bytes(request, monkeypatch):
    """Small chunks put a seam at every place in a small file."""
    monkeypatch.setattr(text, "CHUNK_BYTES", request.param)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="sequences"):
        path = tmp_path / name
        path.write_bytes(content)
        return path

    return save
