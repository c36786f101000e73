"""What is public stays for good: a line of public_api.txt may be added, or grow by an optional argument."""

import inspect
import io
import re
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from support.public import public_members, public_objects

import gputok
from gputok.cli.arguments import parse_arguments
from gputok.encoding.options import Options
from gputok.loading.settings import SETTINGS

HERE = Path(__file__).parent


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [
        parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return str(inspect.Signature(bare))


def python_names():
    for full_name, value in public_objects().items():
        name = full_name.rpartition(".")[2]
        is_made_by_users = not name.endswith(("Audit", "Batch", "Tokenizer", "TokenizerError"))
        yield f"{full_name}{signature(value) if is_made_by_users else ''}"
        for member in public_members(value) if inspect.isclass(value) else ():
            found = getattr(value, member)
            yield f"{name}.{member}{signature(found) if callable(found) else ''}"
    yield from (f"option {name}" for name in Options.__annotations__)
    yield from (f"setting {name}" for name in SETTINGS)


def flags():
    for command in ("encode", "decode", "inspect", "demo"):
        with redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit):
            parse_arguments([command, "--help"])
        named = set(re.findall(r"(?:^  |, )(--?[a-z][a-z-]*)", text.getvalue(), re.MULTILINE))
        yield from (f"gputok {command} {flag}" for flag in sorted(named - {"-h", "--help"}))


def test_the_public_names_and_signatures():
    assert [*python_names(), *flags()] == (HERE / "public_api.txt").read_text().splitlines()


def test_the_reference_names_everything():
    words = set(re.findall(r"\w+", (HERE.parent / "docs/api.md").read_text()))
    names = {
        re.findall(r"\w+", line.partition("(")[0])[-1]
        for line in python_names()
        if not line.startswith(("option", "setting"))
    }
    assert not names - words - {"__call__"}


def test_the_version_is_exported():
    declared = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]["version"]
    assert "__version__" in gputok.__all__
    assert gputok.__version__ == declared
