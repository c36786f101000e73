"""Megatron's indexed dataset. Every row is one sequence and one document.

The .bin holds the ids, end to end. The .idx holds, little-endian: the header below, each sequence's length
(int32), each sequence's byte offset in the .bin (int64), and the first sequence of each document (int64,
with the number of sequences as a last entry).
"""

from __future__ import annotations

import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gputok.io.arrays import Integers
from gputok.io.sequences.block import number_names
from gputok.io.shards.options import ShardOptions
from gputok.io.shards.rows import Labels, Rows, check_row_length

SUFFIXES: tuple[str, ...] = (".bin", ".idx")

# Magic, version, type code, sequences, document entries.
_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_TYPE_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}
LENGTH_TYPE, OFFSET_TYPE = np.dtype("<i4"), np.dtype("<i8")
_ROWS_AT_ONCE = 1 << 16
_IDS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Index:
    """What the header of an .idx says."""

    path: Path
    dtype: np.dtype[Any]
    rows: int

    @classmethod
    def open(cls, path: Path) -> Index:
        with path.open("rb") as file:
            return cls.of(path, file.read(_HEADER.size), path.stat().st_size)

    @classmethod
    def of(cls, path: Path, start: bytes | memoryview, size: int) -> Index:
        """From the start of the file, and its size."""
        header = bytes(start[: _HEADER.size]).ljust(_HEADER.size, b"\0")
        magic, version, code, rows, documents = _HEADER.unpack(header)
        types = {code: name for name, code in _TYPE_CODES.items()}
        if magic != _MAGIC or version != 1 or code not in types:
            raise ValueError(f"{path}: this is not a Megatron index of token ids")
        if size < _HEADER.size + 12 * rows + 8 * documents:
            raise ValueError(f"{path}: the index is truncated")
        return cls(path, np.dtype(types[code]), rows)

    @property
    def lengths_at(self) -> int:
        return _HEADER.size

    @property
    def offsets_at(self) -> int:
        return _HEADER.size + 4 * self.rows

    def lengths(self) -> Iterator[Integers]:
        """The length of every row, a batch at a time."""
        for first in range(0, self.rows, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, self.rows - first)
            lengths = np.fromfile(self.path, LENGTH_TYPE, count, offset=self.lengths_at + 4 * first)
            if lengths.min() < 0:
                raise ValueError(f"{self.path}: the index is damaged: a sequence has a negative length")
            yield lengths.astype(np.int64)


def write(paths: Sequence[Path], batches: Iterable[Rows], options: ShardOptions) -> None:
    with paths[0].open("wb") as ids:
        _write_index(paths[1], _write_ids(ids, batches), np.dtype(options.dtype))


def join(paths: Sequence[Path], shards: Sequence[Sequence[Path]]) -> None:
    with paths[0].open("wb") as ids:
        for shard in shards:
            with shard[0].open("rb") as source:
                shutil.copyfileobj(source, ids, 1 << 20)
    indexes = [Index.open(shard[1]) for shard in shards]
    _write_index(paths[1], (batch for index in indexes for batch in index.lengths()), indexes[0].dtype)


def read(paths: Sequence[Path], first_number: int) -> Iterator[Rows]:
    index = Index.open(paths[1])
    if sum(int(batch.sum()) for batch in index.lengths()) * index.dtype.itemsize != paths[0].stat().st_size:
        raise ValueError(f"{paths[0]}: the file does not have the size that its index gives")
    with paths[0].open("rb") as file:
        for lengths in index.lengths():
            groups = np.cumsum(lengths) // _IDS_AT_ONCE
            for counts in np.split(lengths, np.flatnonzero(np.diff(groups)) + 1):
                ids = np.fromfile(file, index.dtype, int(counts.sum()))
                yield Rows(ids, counts, partial(_numbered, first_number, len(counts)))
                first_number += len(counts)


def _numbered(first: int, count: int) -> Labels:
    return Labels(number_names(first, count))


def _write_ids(file: BinaryIO, batches: Iterable[Rows]) -> Iterator[Integers]:
    """Writes the ids, and yields the lengths of the rows as they end."""
    carried = 0
    for rows in batches:
        file.write(rows.ids.data)
        if rows.continues or carried:
            carried += len(rows.ids)
            check_row_length(carried, rows)
        if not rows.continues:
            yield np.array([carried]) if carried else rows.counts
            carried = 0


def _write_index(path: Path, lengths: Iterable[Integers], dtype: np.dtype[Any]) -> None:
    """The lengths go to the file as they come and are read back, so any number of rows fits in memory."""
    with path.open("wb") as file:
        file.seek(_HEADER.size)
        rows = sum(file.write(batch.astype(LENGTH_TYPE).data) for batch in lengths) // 4
        file.flush()
        offset = 0
        for batch in Index(path, dtype, rows).lengths():
            ends = offset + np.cumsum(batch)
            file.write(((ends - batch) * dtype.itemsize).astype(OFFSET_TYPE).data)
            offset = int(ends[-1])
        for first in range(0, rows + 1, _ROWS_AT_ONCE):
            file.write(np.arange(first, min(first + _ROWS_AT_ONCE, rows + 1), dtype="<i8").data)
        file.seek(0)
        file.write(_HEADER.pack(_MAGIC, 1, _TYPE_CODES[dtype.name], rows, rows + 1))
