"""Imports what only some users install."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    package = module.partition(".")[0]
    if find_spec(package) is None:
        raise ModuleNotFoundError(f"this needs {package}: pip install 'gputok[{extra}]'", name=package)
    return import_module(module)
