"""JSON lines: `{"name": ..., "input_ids": [...]}`, with `start` and `end` for a window."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gputok.io.arrays import Ids
from gputok.io.shards.options import ShardOptions
from gputok.io.shards.rows import Labels, Rows
from gputok.io.text import LineReader, open_decompressed

SUFFIXES: tuple[str, ...] = (".jsonl",)

_LARGEST_TABLE = 1 << 18


def write(paths: Sequence[Path], batches: Iterable[Rows], options: ShardOptions) -> None:
    with paths[0].open("wb") as file:
        write_stream(file, batches)


def write_stream(file: BinaryIO, batches: Iterable[Rows]) -> None:
    is_open = has_ids = False
    for rows in batches:
        texts = _spell_rows(rows.ids, np.cumsum(rows.counts))
        if not is_open and not rows.continues:
            file.write(b"".join(map(b"%b%b]}\n".__mod__, zip(_openings(rows.labels()), texts, strict=True))))
            continue
        if not is_open:
            file.write(_openings(rows.labels())[0])
        file.write(b"," * (has_ids and bool(texts[0])) + texts[0] + (b"" if rows.continues else b"]}\n"))
        is_open, has_ids = rows.continues, rows.continues and (has_ids or bool(texts[0]))


def join(paths: Sequence[Path], shards: Sequence[Sequence[Path]]) -> None:
    with paths[0].open("wb") as file:
        for shard in shards:
            with shard[0].open("rb") as source:
                shutil.copyfileobj(source, file, 1 << 20)


def read(paths: Sequence[Path], first_number: int) -> Iterator[Rows]:
    with open_decompressed(paths[0]) as (content, _):
        text = LineReader(content, paths[0])
        while chunk := text.read_lines():
            records: list[dict[str, Any]] = []
            for line in chunk.splitlines():
                if line.strip():
                    records.append(_parse(line, text, first_number + len(records)))
                text.line += 1
            if records:
                yield _gather(records)
            first_number += len(records)


def _openings(labels: Labels) -> list[bytes]:
    """Each row's line, up to its first id."""
    # In ASCII, no name can steer a terminal, or end a line for a reader that splits at U+2028.
    names = map(json.JSONEncoder().encode, labels.names)
    if labels.starts is None or labels.ends is None:
        return [f'{{"name": {name}, "input_ids": ['.encode() for name in names]
    return [
        f'{{"name": {name}, "start": {start}, "end": {end}, "input_ids": ['.encode()
        for name, start, end in zip(names, labels.starts, labels.ends, strict=True)
    ]


def _spell_rows(ids: Ids, ends: NDArray[np.int64]) -> list[bytes]:
    """Each row's ids in decimal, with commas between them."""
    size = 1 << int(ids.max(initial=0)).bit_length()
    if size > _LARGEST_TABLE:
        return [",".join(map(str, row.tolist())).encode() for row in np.split(ids, ends[:-1])]
    # Every id becomes a cell of one width, and the cells' padding is then deleted.
    cells = _decimal_cells(size).take(ids)
    spelled, bounds = cells.tobytes(), [0, *(ends * cells.itemsize).tolist()]
    return [spelled[start:end].translate(None, b"\0")[:-1] for start, end in pairwise(bounds)]


@cache
def _decimal_cells(size: int) -> NDArray[np.bytes_]:
    return np.array([b"%d," % number for number in range(size)], "S4" if size <= 1000 else "S8")


def _parse(line: bytearray, text: LineReader, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise text.error(text.line, f"expected a line of JSON from `gputok encode` ({error})") from error
    ids = record.get("input_ids") if isinstance(record, dict) else None
    if not isinstance(ids, list) or not set(map(type, ids)) <= {int} or max(map(abs, ids), default=0) >> 63:
        raise text.error(text.line, 'expected an object whose "input_ids" is a list of integers')
    name = record.get("name")
    return {**record, "name": number if name is None else name, "input_ids": np.array(ids, np.int64)}


def _gather(records: list[dict[str, Any]]) -> Rows:
    rows = [record["input_ids"] for record in records]
    places = []
    if all(isinstance(record.get(key), int) for record in records for key in ("start", "end")):
        places = [[record[key] for record in records] for key in ("start", "end")]
    labels = partial(Labels, [str(record["name"]) for record in records], *places)
    return Rows(np.concatenate(rows), np.array([len(row) for row in rows]), labels)
