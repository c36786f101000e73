"""Tables whose cells have types: JSON lines, Parquet, Arrow and data frames."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gputok.extras import import_extra
from gputok.io.tables.delimited import TableText
from gputok.io.tables.frame import Cells, Frame

PARQUET_MAGIC, ARROW_MAGIC = b"PAR1", b"ARROW1"
_JSON_ROWS = 1 << 9
_ARROW_ROWS = 1 << 14


def read_json_lines(text: TableText) -> Iterator[Frame]:
    lines, first = text.lines_after(0), 1
    names: dict[str, None] = {}
    while run := list(islice(lines, _JSON_ROWS)):
        places = first + np.flatnonzero([bool(line) and not line.isspace() for line in run])
        rows = _json_objects(text, places.tolist(), list(filter(str.strip, run)))
        names |= dict.fromkeys(chain.from_iterable(rows))
        columns: list[Cells] = [_objects([row.get(name) for row in rows]) for name in names]
        if rows:
            yield Frame(text.label, list(names), columns, places, "line")
        first += len(run)


def _json_objects(text: TableText, numbers: list[int], lines: list[str]) -> list[dict[str, Any]]:
    # One call for all is twice as fast. If it fails, a call for each finds the line.
    with suppress(ValueError, RecursionError):
        rows: list[Any] = json.loads(f"[{','.join(lines)}]")
        if len(rows) == len(lines) and set(map(type, rows)) == {dict} and all(rows):
            return rows
    return [_json_object(text, number, line) for number, line in zip(numbers, lines, strict=True)]


def _json_object(text: TableText, number: int, line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise text.error(number, f"JSON lines have one whole object on each line ({error})") from error
    if not isinstance(row, dict) or not row:
        raise text.error(number, f"JSON lines have one object with fields on each line, not {line[:40]!r}")
    return row


def read_arrow_file(stored: BinaryIO, label: str, magic: bytes) -> Iterator[Frame]:
    arrow = import_extra("pyarrow", "parquet")
    try:
        if magic.startswith(PARQUET_MAGIC):
            with import_extra("pyarrow.parquet", "parquet").ParquetFile(stored) as file:
                yield from _arrow_frames(label, file.schema_arrow, file.iter_batches(_ARROW_ROWS))
        else:
            with arrow.ipc.open_file(stored) as file:
                batches = map(file.get_batch, range(file.num_record_batches))
                yield from _arrow_frames(label, file.schema, batches)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"{label}: {error}") from error


def read_object(table: Any, label: str) -> Iterator[Frame]:
    """By position: a data frame's index plays no part."""
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        # pandas numbers the columns of a file that had no heading.
        names = [_bare(name) if isinstance(name, str) else "" for name in table.columns]
        columns: list[Cells] = [_from_pandas(table.iloc[:, number]) for number in range(len(names))]
        yield Frame(label, names, columns, np.arange(len(table)))
    elif hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        table = import_extra("pyarrow", "parquet").table(table)
        yield from _arrow_frames(label, table.schema, table.to_batches(_ARROW_ROWS))
    else:
        raise TypeError(f"expected the path of a table, a DataFrame or an Arrow table, not {label}")


def _bare(name: str) -> str:
    """As in a text file, where `#CHROM` is `CHROM`."""
    return name.strip().removeprefix("#")


def _from_pandas(series: Any) -> NDArray[Any]:
    values: NDArray[Any] = series.to_numpy()
    if values.dtype.kind in "biuf":
        return values.copy()
    objects: NDArray[Any] = series.to_numpy(object, copy=True)
    objects[series.isna().to_numpy()] = None
    return objects


def _arrow_frames(label: str, schema: Any, batches: Iterable[Any]) -> Iterator[Frame]:
    # pandas stores an index that is not a plain count as a column.
    kept = [number for number, name in enumerate(schema.names) if not name.startswith("__index_level_")]
    names, first_row = [_bare(schema.names[number]) for number in kept], 0
    for batch in batches:
        rows = first_row + np.arange(len(batch))
        yield Frame(label, names, [_from_arrow(batch.column(number)) for number in kept], rows)
        first_row += len(batch)
    if not first_row:
        yield Frame(label, names, [_objects([]) for _ in names], np.arange(0))


def _from_arrow(array: Any) -> NDArray[Any]:
    kinds = import_extra("pyarrow", "parquet").types
    is_plain = (kinds.is_integer, kinds.is_floating, kinds.is_boolean, kinds.is_string, kinds.is_large_string)
    if any(test(array.type) for test in is_plain):
        values: NDArray[Any] = array.to_numpy(zero_copy_only=False)
        return values
    return _objects(array.to_pylist())


def _objects(values: list[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))
