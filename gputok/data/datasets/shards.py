"""The output of `gputok encode`, as a dataset of stored ids."""

from __future__ import annotations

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

from gputok.data.datasets.base import SequenceDataset
from gputok.data.draws import Draws
from gputok.data.raw_batch import IdSource, RawBatch, Sequences, Stored
from gputok.io.arrays import Ids, Integers
from gputok.io.shards.manifest import open_corpus
from gputok.io.shards.megatron import Index
from gputok.tokenizer import Tokenizer, compiled_of

# A mapped shard holds two file descriptors, and a corpus can have thousands of shards.
_MAPPED_SHARDS = 128


class _Mapped(NamedTuple):
    ids: Ids
    lengths: NDArray[np.int32]
    byte_offsets: NDArray[np.int64]


class Shards(SequenceDataset[Ids]):
    """The Megatron output of `gputok encode`, memory-mapped, as a map-style dataset.

    A sample is a 1-D array of one row's stored ids. They include the template's tokens and the
    end-of-document token, if those were written.

    Args:
        path: The folder, a `.bin` file or its prefix.

    Raises:
        ValueError: The output is unfinished, damaged, or in another format.

    >>> from gputok.cli import main
    >>> _ = Path("reads.txt").write_text("ACGT\\nGG\\n")
    >>> main(["encode", "-t", "dna", "reads.txt", "-o", "corpus", "--quiet"])
    0
    >>> from gputok import Tokenizer
    >>> Shards("corpus").check_tokenizer(Tokenizer.from_pretrained("dna"))
    >>> [row.tolist() for row in Shards("corpus")]
    [[2, 5, 6, 7, 8, 3], [2, 7, 7, 3]]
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

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        return RawBatch({None: Sequences.of_ids(list(map(self._row, indices.tolist())))}, stored=self.stored)

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers:
        return self.lengths[indices]

    @cached_property
    def stored(self) -> Stored:
        return frozenset([IdSource.of(self._corpus.manifest, self._corpus.path)])

    def _samples(self, indices: Integers, draws: Draws) -> list[Ids]:
        # A copy is writable, as torch wants, and does not keep the shard mapped.
        return [self._row(row).copy() for row in indices.tolist()]

    def _row(self, row: int) -> Ids:
        shard = bisect_right(self._first_rows, row) - 1
        row -= self._first_rows[shard]
        mapped = self._map(shard)
        start = int(mapped.byte_offsets[row]) // mapped.ids.itemsize
        return mapped.ids[start : start + int(mapped.lengths[row])]

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """How many ids each item has."""
        batches = [batch for index in self._indexes for batch in index.lengths()]
        return np.concatenate([np.zeros(0, np.int64), *batches])

    def check_tokenizer(self, tok: Tokenizer) -> None:
        """Raises a `ValueError` unless `tok` gives the ids that these shards were made with.

        A `Loader` checks this itself.
        """
        self._corpus.manifest.check_tokenizer(compiled_of(tok).fingerprint, self._corpus.path)

    @cached_property
    def fingerprint(self) -> str:
        """Tells a saved loader state which rows these are, wherever the files have moved."""
        ends = [self._row(row)[:4096].tobytes() for row in (0, len(self) - 1) if len(self)]
        digest = zlib.crc32(b"".join(ends), zlib.crc32(self.lengths.data))
        return f"{self._corpus.manifest.tokenizer.fingerprint}:{digest:08x}"

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_map", "lengths", "stored")
        }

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
