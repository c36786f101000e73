"""The output of `gputok encode`, as a dataset of stored ids."""

from __future__ import annotations

import os
import zlib
from functools import cached_property
from multiprocessing import context
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputok.data.datasets.base import SequenceDataset
from gputok.data.draws import Draws
from gputok.data.raw_batch import IdSource, RawBatch, Sequences, Stored
from gputok.io.arrays import Ids, Integers
from gputok.io.shards.manifest import open_corpus
from gputok.io.shards.mapped import MappedShards
from gputok.tokenizer import Tokenizer, compiled_of


class Shards(SequenceDataset[Ids]):
    """The Megatron output of `gputok encode`, memory-mapped, as a map-style dataset.

    A sample is a 1-D array of one row's stored ids. They include the template's tokens and the
    end-of-document token, if those were written.

    Args:
        path: The folder, a `.bin` file or its prefix.

    Raises:
        ValueError: The output is unfinished, damaged, or in another format.

    >>> from pathlib import Path
    >>> from gputok.cli import main
    >>> _ = Path("reads.txt").write_text("ACGT\\nGG\\n")
    >>> main(["encode", "-t", "dna", "reads.txt", "-o", "corpus", "--quiet"])
    0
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
        self.mapped = MappedShards(self._corpus)

    @cached_property
    def mapped(self) -> MappedShards:
        # An unpickled dataset maps the files when it first needs them.
        return MappedShards(self._corpus)

    def __len__(self) -> int:
        return self.mapped.row_count

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        ids, lengths = self.mapped.find_rows(indices)
        return RawBatch({None: Sequences.end_to_end(ids, lengths)}, stored=self.stored)

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers:
        return (
            self.mapped.lengths(indices)
            if len(indices) < len(self) // 4
            else self.mapped.all_lengths()[indices]
        )

    @cached_property
    def stored(self) -> Stored:
        return frozenset([IdSource.of(self._corpus.manifest, self._corpus.path)])

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """How many ids each item has."""
        return self.mapped.all_lengths()

    def check_tokenizer(self, tok: Tokenizer) -> None:
        """Raises a `ValueError` unless `tok` gives the ids that these shards were made with.

        A `Loader` checks this itself.

        >>> from pathlib import Path
        >>> from gputok.cli import main
        >>> _ = Path("reads.txt").write_text("ACGT\\n")
        >>> _ = main(["encode", "-t", "dna", "reads.txt", "-o", "reads.bin", "--quiet"])
        >>> Shards("reads.bin").check_tokenizer(Tokenizer.from_pretrained("dna"))
        >>> Shards("reads.bin").check_tokenizer(Tokenizer.from_pretrained("rna"))  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ValueError: ...reads.bin was made with another tokenizer ... use Tokenizer.from_pretrained('dna')
        """
        self._corpus.manifest.check_tokenizer(compiled_of(tok).fingerprint, self._corpus.path)

    @cached_property
    def fingerprint(self) -> str:
        """Tells a saved loader state which rows these are, wherever the files have moved."""
        ends = self.read(np.array([0, len(self) - 1]), Draws()).samples() if len(self) else []
        digest = zlib.crc32(
            b"".join(row[:4096].tobytes() for row in ends), zlib.crc32(self.mapped.all_lengths().data)
        )
        return f"{self._corpus.manifest.tokenizer.fingerprint}:{digest:08x}"

    def __getstate__(self) -> dict[str, Any]:
        # A worker that is being started must find the very files that this process has mapped.
        dropped = ("lengths", "stored") if context.get_spawning_popen() else ("lengths", "stored", "mapped")
        return {name: value for name, value in vars(self).items() if name not in dropped}

    def __repr__(self) -> str:
        return f"Shards({str(self._corpus.path)!r})"
