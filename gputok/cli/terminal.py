"""Text for people. Names, tokens and paths come from files, and must not steer the terminal."""

from __future__ import annotations

import re
import sys

# Control codes but for tab and line feed, and the marks that reorder a line.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def defused(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def show(*lines: str) -> None:
    print(defused("\n".join(lines)))


def say(message: str) -> None:
    """One line on standard error."""
    print(defused(message.replace("\n", " ")), file=sys.stderr)


def spell_token(token: str) -> str:
    """One visible word, whatever the token holds."""
    return token if token.isprintable() and token.split() == [token] else repr(token).replace(" ", r"\x20")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rate(count: int, seconds: float) -> str:
    """Characters a second, as in `1.23 G characters/s`."""
    from tqdm import tqdm

    number = tqdm.format_sizeof(count / seconds)
    return f"{number[:-1]} {number[-1]} characters/s" if number[-1].isalpha() else f"{number} characters/s"
