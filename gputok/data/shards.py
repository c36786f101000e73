"""The output of `gputok encode`, as a dataset of stored ids."""

from __future__ import annotations

import operator
import os
import zlib
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from gputok.io.arrays import Ids
from gputok.io.shards.manifest import open_corpus
from gputok.io.shards.megatron import Index
from gputok.tokenizer import Tokenizer, compiled_of

# A mapped shard holds two file descriptors, and a corpus can have thousands of shards.
_MAPPED_SHARDS = 128


class _Mapped(NamedTuple):
    ids: Ids
    lengths: NDArray[np.int32]
    byte_offsets: NDArray[np.int64]


class Shards(Dataset[Ids]):
    """Megatron output of `gputok encode`, memory-mapped. An item is a 1-D array of one row's stored ids.

    `path` is the folder, the `.bin` file or its prefix. The ids include the template's tokens and the
    end-of-document token, if they were written.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._corpus = open_corpus(path)
        if (found := self._corpus.manifest.options.format) != "megatron":
            raise ValueError(
                f"{path} holds {found}, which cannot be memory-mapped: "
                "encode with --format megatron, or read it with `datasets`"
            )
        self._indexes = [Index.open(index) for _, index in self._corpus.shards]
        self._first_rows = [0, *accumulate(index.rows for index in self._indexes)]

    def __len__(self) -> int:
        return self._first_rows[-1]

    def __getitem__(self, index: int) -> Ids:
        row = operator.index(index)
        if not -len(self) <= row < len(self):
            raise IndexError(f"row {row} is out of range for {len(self)} rows")
        row %= len(self)
        shard = bisect_right(self._first_rows, row) - 1
        row -= self._first_rows[shard]
        mapped = self._map(shard)
        start = int(mapped.byte_offsets[row]) // mapped.ids.itemsize
        # A copy is writable, as torch wants, and does not keep the shard mapped.
        return mapped.ids[start : start + int(mapped.lengths[row])].copy()

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """How many ids each item has."""
        batches = [batch for index in self._indexes for batch in index.lengths()]
        return np.concatenate([np.zeros(0, np.int64), *batches])

    def check_tokenizer(self, tok: Tokenizer) -> None:
        """Raises a `ValueError` unless `tok` gives the ids that these shards were made with."""
        self._corpus.manifest.check_tokenizer(compiled_of(tok).fingerprint, self._corpus.path)

    @property
    def _fingerprint(self) -> str:
        """Tells a saved loader state which rows these are, wherever the files have moved."""
        ends = [self[row][:4096].tobytes() for row in (0, -1) if len(self)]
        digest = zlib.crc32(b"".join(ends), zlib.crc32(self.lengths.data))
        return f"{self._corpus.manifest.tokenizer.fingerprint}:{digest:08x}"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_map", "lengths")}

    def __repr__(self) -> str:
        return f"Shards({str(self._corpus.path)!r})"

    @cached_property
    def _map(self) -> Callable[[int], _Mapped]:
        shards, indexes = self._corpus.shards, self._indexes
        return lru_cache(_MAPPED_SHARDS)(lambda shard: _map_shard(shards[shard][0], indexes[shard]))


def _map_shard(path: Path, index: Index) -> _Mapped:
    # An empty file cannot be mapped.
    ids = np.asarray(np.memmap(path, index.dtype, "r")) if path.stat().st_size else np.zeros(0, index.dtype)
    table = np.memmap(index.path, np.uint8, "r")
    lengths = np.frombuffer(table, "<i4", index.rows, index.lengths_at)
    return _Mapped(ids, lengths, np.frombuffer(table, "<i8", index.rows, index.offsets_at))
