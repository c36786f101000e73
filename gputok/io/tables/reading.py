"""Reads a table, whatever holds it. The content decides the format, never the extension."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from gputok.io.tables.delimited import TableText
from gputok.io.tables.frame import Frame
from gputok.io.tables.typed import ARROW_MAGIC, PARQUET_MAGIC, read_arrow_file, read_json_lines, read_object
from gputok.io.text import LineReader, label_of, open_decompressed

# A path, a pandas or Polars DataFrame, or an Arrow table.
TableSource = Any
# Reads delimited text. It knows which names to expect in a heading, and what a table without one means.
TextReader = Callable[[TableText], Iterator[Frame]]
_JSON = re.compile(r"\s*(\{|\[\s*(\{|$))")


def table_label(source: TableSource) -> str:
    """What messages call the table."""
    return label_of(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


def read_frame(source: TableSource, read_text: TextReader) -> Frame:
    return Frame.joined(list(read_frames(source, read_text)))


def read_frames(
    source: TableSource, read_text: TextReader, advance: Callable[[int], object] | None = None
) -> Iterator[Frame]:
    """Some rows at a time, and at least one frame. `advance` hears of stored bytes as they are read."""
    label = table_label(source)
    if not isinstance(source, str | os.PathLike):
        yield from read_object(source, label)
        return
    with open_decompressed(source) as (content, stored):
        magic = os.pread(stored.fileno(), len(ARROW_MAGIC), 0) if stored.seekable() else b""
        if magic.startswith((PARQUET_MAGIC, ARROW_MAGIC)):
            frames = read_arrow_file(stored, label, magic)
        else:
            text = TableText(label, chain.from_iterable(_chunks_of_lines(LineReader(content, source))))
            is_json = _JSON.match(next(filter(str.strip, text.head), ""))
            frames = read_json_lines(text) if is_json else read_text(text)
        position = 0
        for frame in frames:
            yield frame
            if advance and stored.seekable():
                advance(stored.tell() - position)
                position = stored.tell()


def _chunks_of_lines(reader: LineReader) -> Iterator[list[str]]:
    while chunk := reader.read_lines():
        lines = chunk.decode("utf-8", "surrogateescape").split("\n")[:-1]
        reader.line += len(lines)
        yield lines
