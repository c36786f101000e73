"""Checked access to the JSON objects of a tokenizer file."""

from __future__ import annotations

from typing import Any, TypeVar

from gputok.errors import UnsupportedTokenizerError

T = TypeVar("T")
Node = dict[str, Any]
# Kernels keep an id and its flags in one 32-bit word.
LARGEST_ID = 2**22 - 1
LONGEST_TOKEN = 4096
_REQUIRED: Any = object()
JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
}


def checked(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise ValueError(f"{what} must be {JSON_NAMES[kind]}, not {value!a:.60}")
    if kind is str:
        require_text(str(value), what)
    return value


def require_text(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} holds a lone surrogate, which is not text") from None


def field(node: Node, key: str, kind: type[T], default: T = _REQUIRED) -> T:
    """`node[key]`, where null counts as absent."""
    value = node.get(key)
    if value is None and default is not _REQUIRED:
        return default
    return checked(value, kind, f'"{key}" of {node.get("type") or "the tokenizer"!s:.40}')


def checked_id(value: object, what: str) -> int:
    number = checked(value, int, what)
    if not 0 <= number <= LARGEST_ID:
        raise UnsupportedTokenizerError(f"{what} is {number}; ids must lie between 0 and {LARGEST_ID:,}")
    return number


def checked_token(token: str) -> str:
    if len(token) > LONGEST_TOKEN:
        raise unsupported(f"a token of more than {LONGEST_TOKEN} characters ({token!a:.30}...)")
    return token


def unsupported(component: str) -> UnsupportedTokenizerError:
    return UnsupportedTokenizerError(
        f"gputok cannot match Hugging Face on {component.rstrip(',')}, so it refuses the tokenizer"
    )
