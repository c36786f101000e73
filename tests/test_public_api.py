"""What is public stays for good: a line of public_api.txt may be added, or grow by an optional argument."""

import inspect
import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import gputok
import gputok.corpus
import gputok.data
from gputok.cli.arguments import parse_arguments
from gputok.encoding.options import Options
from gputok.loading.settings import SETTINGS

HERE = Path(__file__).parent
# How the loader talks to datasets and objectives. The reference does not list these, so they may change.
INTERNAL = {"read", "lengths_at", "fixed_length", "fingerprint", "stored", "resident"}
INTERNAL |= {"check", "apply", "needs_case"}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [
        parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return str(inspect.Signature(bare))


def members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("gputok")]
    return sorted(
        {name for base in own for name in vars(base) if not name.startswith("_") or name == "__call__"}
        - INTERNAL
    )


def python_names():
    for module in (gputok, gputok.data, gputok.corpus):
        for name in module.__all__:
            value = getattr(module, name)
            is_made_by_users = name not in ("Audit", "Batch", "Tokenizer", "UnsupportedTokenizerError")
            yield f"{module.__name__}.{name}{signature(value) if is_made_by_users else ''}"
            for member in members(value) if inspect.isclass(value) else ():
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
