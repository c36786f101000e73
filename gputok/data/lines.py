"""The lines of a text file, however it was saved or compressed."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from gputok.files import open_decompressed
from gputok.files.text import Text


def numbered_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    with open_decompressed(path) as (content, _):
        text = Text(content, path)
        while chunk := text.read_lines():
            lines = bytes(chunk).splitlines()
            yield from enumerate(lines, text.line)
            text.line += len(lines)
