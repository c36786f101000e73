"""Every public name explains itself, and its examples run."""

import doctest
import inspect
import sys

import pytest
from support.public import public_members, public_objects

import gputok
from gputok.encoding.options import Options
from gputok.loading.settings import SETTINGS

PUBLIC = {name.rpartition(".")[2]: value for name, value in public_objects().items()}
PUBLIC |= {
    f"{name}.{member}": getattr(value, member)
    for name, value in PUBLIC.items()
    if inspect.isclass(value)
    for member in public_members(value)
}
CALLABLE = {name: value for name, value in PUBLIC.items() if callable(value)}


@pytest.mark.parametrize("name", CALLABLE)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value, owner = CALLABLE[name], CALLABLE[name.partition(".")[0]]
    names = vars(sys.modules[value.__module__]) | {owner.__name__: owner}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(value) or "", names, name, None, 0)
    # A method may be shown in the example of its class.
    member = name.partition(".")[2]
    shown = member == "__call__" or f".{member}(" in inspect.getdoc(owner)
    assert inspect.getdoc(value) and (test.examples or shown), f"{name} has no example"
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed


def test_properties_are_explained():
    assert not [name for name, value in PUBLIC.items() if isinstance(value, property) and not value.__doc__]


@pytest.mark.parametrize(
    ("method", "names"), [("__call__", Options.__annotations__), ("from_pretrained", SETTINGS)]
)
def test_every_option_and_setting_is_named(method, names):
    arguments = inspect.getdoc(getattr(gputok.Tokenizer, method)).partition("Args:")[2]
    assert not [name for name in names if f"{name}:" not in arguments and f"{name}," not in arguments]
