"""Random access to the ids of a corpus in Megatron's format."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputok.io.arrays import Buffer, Ids, Integers
from gputok.io.gather import copy_spans, row_reader, search_tables
from gputok.io.mapped import MappedFile, changed_file
from gputok.io.shards.manifest import Corpus, Manifest, find_manifest
from gputok.io.shards.megatron import LENGTH_TYPE, OFFSET_TYPE, Index
from gputok.io.unread import Opener, Unread


class MappedShards:
    """Rows are numbered through all shards, and so are ids. A corpus that replaces this one is never read."""

    def __init__(self, corpus: Corpus) -> None:
        self._ids, self._indexes = (
            np.array([MappedFile(files[which]) for files in corpus.shards], object) for which in (0, 1)
        )
        headers = [Index.of(file.path, file.data, file.size) for file in self._indexes]
        # `encode` removes the manifest before it replaces any shard, so all of these are of one run.
        path = find_manifest(corpus.path)
        if path is None or Manifest.load(path).shards != corpus.manifest.shards:
            raise changed_file(corpus.path)
        self.dtype: np.dtype[Any] = np.dtype(corpus.manifest.options.dtype)
        self._first_rows = np.cumsum([0, *(header.rows for header in headers)])
        self._first_ids = np.cumsum([0, *(file.size // self.dtype.itemsize for file in self._ids)])
        self.row_count, self.id_count = int(self._first_rows[-1]), int(self._first_ids[-1])
        # For each shard, where the length and the offset of row 0 would stand, if it were in that shard.
        places = np.array([(header.lengths_at, header.offsets_at) for header in headers], np.int64).reshape(
            -1, 2
        )
        self._lengths_at = places[:, 0] - self._first_rows[:-1] * LENGTH_TYPE.itemsize
        self._offsets_at = places[:, 1] - self._first_rows[:-1] * OFFSET_TYPE.itemsize

    def lengths(self, rows: Integers) -> Integers:
        return self._entries(rows, self._shards_of(rows), self._lengths_at, LENGTH_TYPE)

    def all_lengths(self) -> Integers:
        lengths = np.empty(self.row_count, np.int64)
        for shard, file in enumerate(self._indexes):
            first, end = self._first_rows[shard : shard + 2]
            at = self._lengths_at[shard] + first * LENGTH_TYPE.itemsize
            lengths[first:end] = np.frombuffer(file.checked(), LENGTH_TYPE, end - first, at)
            if lengths[first:end].min(initial=0) < 0:
                raise _damaged(file)
        return lengths

    def find_rows(self, rows: Integers) -> tuple[Unread, Integers]:
        """Their ids, to be read later, and their lengths."""
        shards = self._shards_of(rows)
        lengths = self._entries(rows, shards, self._lengths_at, LENGTH_TYPE)
        offsets = self._entries(rows, shards, self._offsets_at, OFFSET_TYPE)
        starts, spare_bytes = np.divmod(offsets, self.dtype.itemsize)
        if spare_bytes.any():
            raise _damaged(self._indexes[shards[spare_bytes.argmax()]])
        return self._unread(shards, starts, lengths), lengths

    def _unread(self, shards: Integers, starts: Integers, lengths: Integers) -> Unread:
        return Unread(self._fetch, self._opener, (shards, starts, lengths), self.dtype.itemsize)

    def _fetch(self, shards: Integers, starts: Integers, lengths: Integers) -> Ids:
        return self._gather(self._ids, shards, starts * self.dtype.itemsize, lengths, self.dtype)

    def _opener(self, shards: Integers, starts: Integers, lengths: Integers) -> Opener:
        offsets, sizes = starts * self.dtype.itemsize, lengths * self.dtype.itemsize
        return lambda rows: row_reader(_sources(self._ids, shards[rows]), offsets[rows], sizes[rows], None)

    def find_stretches(self, starts: Integers, length: int) -> tuple[Unread | Ids, Integers]:
        """`length` ids from each of `starts`, across rows and shards, and where rows start among them."""
        # A stretch has one piece in each shard that it touches.
        firsts = self._first_ids.searchsorted(starts, "right") - 1
        counts = self._first_ids.searchsorted(starts + length) - firsts
        first_pieces = np.append(0, counts.cumsum())
        shards = np.arange(first_pieces[-1]) + (firsts - first_pieces[:-1]).repeat(counts)
        within = starts.repeat(counts) - self._first_ids[shards]
        begins, ends = np.maximum(within, 0), np.minimum(within + length, np.diff(self._first_ids)[shards])
        sizes = ends - begins
        first_rows, end_rows = (self._rows_before(shards, ids) for ids in (begins, ends))
        row_counts = end_rows - first_rows
        places = self._offsets_at[shards] + first_rows * OFFSET_TYPE.itemsize
        row_offsets = self._gather(self._indexes, shards, places, row_counts, OFFSET_TYPE)
        # From a place in a piece's shard to its place among all the stretches.
        moves = sizes.cumsum() - sizes - begins
        pieces = self._unread(shards, begins, sizes)
        ids = pieces if len(shards) == len(starts) else pieces.read()
        return ids, row_offsets // self.dtype.itemsize + moves.repeat(row_counts)

    def _rows_before(self, shards: Integers, ids: Integers) -> Integers:
        """The number of the first row of each shard that does not start before this id of it."""
        firsts, found = self._first_rows[shards], np.empty_like(ids)
        places = self._offsets_at[shards] + firsts * OFFSET_TYPE.itemsize
        sizes = (self._first_rows[shards + 1] - firsts) * OFFSET_TYPE.itemsize
        # Opening checked that each index is long enough.
        search_tables(_sources(self._indexes, shards), places, sizes, found, ids * self.dtype.itemsize)
        found += firsts
        return found

    def _shards_of(self, rows: Integers) -> Integers:
        return self._first_rows[1:].searchsorted(rows, "right")

    def _entries(self, rows: Integers, shards: Integers, tables: Integers, entry: np.dtype[Any]) -> Integers:
        places = tables.take(shards) + rows * entry.itemsize
        found = self._gather(self._indexes, shards, places, np.ones(len(rows), np.int64), entry)
        if (negative := found < 0).any():
            raise _damaged(self._indexes[shards[negative.argmax()]])
        return found.astype(np.int64, copy=False)

    def _gather(
        self, files: NDArray[Any], shards: Integers, offsets: Integers, counts: Integers, dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        found = np.empty(counts.sum(), dtype)
        if (done := copy_spans(_sources(files, shards), offsets, counts * dtype.itemsize, found)) < len(
            shards
        ):
            raise _damaged(self._indexes[shards[done]])
        return found


def _sources(files: NDArray[Any], shards: Integers) -> list[Buffer]:
    if len(files) == 1:
        return [files[0].checked()]
    numbers = shards.tolist()
    sources = {number: files[number].checked() for number in set(numbers)}
    return list(map(sources.__getitem__, numbers))


def _damaged(index: MappedFile) -> ValueError:
    return ValueError(f"{index.path}: the index is damaged: it has a row that does not lie in the shard")
