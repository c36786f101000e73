"""With a stand-in for Ray, which starts nothing."""

import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from corpus.kit import run

from gputok.corpus import cluster


@pytest.mark.parametrize("missing", ["ENABLE_RAY_CLUSTER", "start_api_server", "services"])
def test_a_ray_that_cannot_be_held_to_loopback_is_not_started(tmp_path, source, capsys, monkeypatch, missing):
    constants, services = SimpleNamespace(ENABLE_RAY_CLUSTER=True), SimpleNamespace(start_api_server=None)
    private = SimpleNamespace(ray_constants=constants, services=services)
    for owner in (constants, services, private):
        vars(owner).pop(missing, None)
    ray = SimpleNamespace(__version__="9.0", _private=private, init=mock.Mock(), shutdown=mock.Mock())
    # None makes an import fail, so the real Ray is out of reach even if another test has loaded it.
    for name in [name for name in sys.modules if name.startswith("ray.")]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(cluster, "import_extra", lambda *_: ray)
    with mock.patch.dict(os.environ):
        assert run("encode", "-t", "dna", source, "-o", tmp_path / "out", "--ray", "local") == 1
    ray.init.assert_not_called()
    (line,) = capsys.readouterr().err.splitlines()
    assert "Ray 9.0" in line
    assert "use --jobs" in line
