"""Reads a table, whatever holds it. The content decides the format, never the extension."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from gputok.io.tables.delimited import TableText
from gputok.io.tables.frame import Frame
from gputok.io.tables.typed import ARROW_MAGIC, PARQUET_MAGIC, read_arrow_file, read_json_lines, read_object
from gputok.io.text import LineReader, as_path, label_of, open_decompressed

# A path, a pandas or Polars DataFrame, or an Arrow table.
TableSource = Any
# Reads delimited text. It knows which names to expect in a heading, and what a table without one means.
TextReader = Callable[[TableText], Iterator[Frame]]


def table_label(source: TableSource) -> str:
    """What messages call the table."""
    return label_of(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


def read_frame(source: TableSource, read_text: TextReader) -> Frame:
    return Frame.joined(list(read_frames(source, read_text)))


def read_frames(source: TableSource, read_text: TextReader) -> Iterator[Frame]:
    """A few thousand rows at a time, and at least one frame."""
    if not isinstance(source, str | os.PathLike):
        yield from read_object(source, table_label(source))
        return
    with open_decompressed(source) as (content, stored):
        magic = os.pread(stored.fileno(), len(ARROW_MAGIC), 0) if stored.seekable() else b""
        if magic.startswith((PARQUET_MAGIC, ARROW_MAGIC)):
            yield from read_arrow_file(as_path(source), magic)
            return
        text = TableText(label_of(source), _lines(LineReader(content, source)))
        is_json = next(filter(str.strip, text.head), "").lstrip().startswith(("{", "[{", "[\n"))
        yield from read_json_lines(text) if is_json else read_text(text)


def _lines(reader: LineReader) -> Iterator[str]:
    while chunk := reader.read_lines():
        # Unlike a str, bytes are split at line feeds only.
        lines = bytes(chunk).splitlines(keepends=True)
        reader.line += len(lines)
        yield from [line.decode("utf-8", "surrogateescape") for line in lines]
