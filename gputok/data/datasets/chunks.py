"""Stored ids in rows of one length."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property

import numpy as np

from gputok.data.arguments import whole_number
from gputok.data.datasets.base import SequenceDataset, digest
from gputok.data.datasets.shards import Shards
from gputok.data.draws import Draws
from gputok.data.raw_batch import RawBatch, Sequences, Stored
from gputok.io.arrays import Ids, Integers


class Chunks(SequenceDataset[Ids]):
    """The rows of `Shards` end to end, cut into samples of exactly `length` ids.

    A sample is a 1-D array. It runs on across rows and shards, with the special and end-of-document tokens
    where they were stored, and the ids after the last whole chunk are left out. In a `Loader` with
    `packed=True`, positions and boundaries restart at each stored row, and at each chunk.

    Args:
        shards: `Shards`, or the path that they take.
        length: The ids in a sample.

    Raises:
        TypeError: `shards` is another kind of dataset.
        ValueError: The shards hold fewer than `length` ids.

    >>> from pathlib import Path
    >>> from gputok import Tokenizer
    >>> from gputok.cli import main
    >>> from gputok.data import Loader
    >>> _ = Path("reads.txt").write_text("ACGT\\nGGA\\n")
    >>> _ = main(["encode", "-t", "dna", "reads.txt", "-o", "corpus", "--quiet"])
    >>> chunks = Chunks(Shards("corpus"), 4)
    >>> [chunk.tolist() for chunk in chunks]
    [[2, 5, 6, 7], [8, 3, 2, 7]]
    >>> (batch,) = Loader(chunks, Tokenizer.from_pretrained("dna"), batch_size=2, packed=True)
    >>> batch.position_ids.tolist()
    [[0, 1, 2, 3, 0, 1, 0, 1]]
    """

    def __init__(self, shards: Shards | str | os.PathLike[str], length: int) -> None:
        self._length = whole_number("length", length, 1)
        self._shards = Shards(shards) if isinstance(shards, str | os.PathLike) else shards
        if not isinstance(self._shards, Shards):
            raise TypeError(
                f"Chunks cut the stored ids of Shards, and this is a {type(shards).__name__}. "
                "To split or join corpora, wrap the Chunks in a Subset or a Mixture instead"
            )
        if not len(self):
            raise ValueError(
                f"{self._shards!r} holds {self._shards.mapped.id_count:,} ids, too few for a chunk of "
                f"{self._length:,}. Pass a shorter length"
            )

    def __len__(self) -> int:
        return self._shards.mapped.id_count // self._length

    def __repr__(self) -> str:
        return f"Chunks({self._shards!r}, {self._length})"

    @property
    def lengths(self) -> Integers:
        """The length of each sample, as a read-only view of one number."""
        return np.broadcast_to(np.int64(self._length), len(self))

    @property
    def fixed_length(self) -> int:
        return self._length

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        ids, breaks = self._shards.mapped.find_stretches(indices * self._length, self._length)
        lengths = np.full(len(indices), self._length)
        return RawBatch({None: Sequences.end_to_end(ids, lengths, breaks)}, stored=self.stored)

    @cached_property
    def stored(self) -> Stored:
        return frozenset(replace(source, is_chunked=True) for source in self._shards.stored if source)

    @cached_property
    def fingerprint(self) -> str:
        return digest([self._shards.fingerprint, self._length])
