"""Whole records of sequence files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gputok.data.arguments import fraction, whole_number
from gputok.data.datasets.base import SequenceDataset, digest, spread
from gputok.data.datasets.spans import stranded
from gputok.data.draws import Draws
from gputok.data.raw_batch import RawBatch, Sequences
from gputok.encoding.letters import starts_like_protein
from gputok.io.arrays import Integers
from gputok.io.paths import find_inputs
from gputok.io.sequences.spool import Spool

_PROBE_BYTES = 256


class Records(SequenceDataset[Any]):
    """The whole records of sequence files, as a map-style dataset of `bytes`.

    The files are read once, and their sequences are kept in a temporary file.

    Args:
        paths: FASTA, FASTQ or one-sequence-a-line files in any compression, or folders of them.
        names: A sample is `{"name": str, "sequence": bytes}`, with the name that `read_sequences` gives.
        crop: A longer record gives only this many bytes, by default its first.
        random_crop: It gives a stretch that is drawn anew in each epoch instead.
        reverse_complement: The probability that a record changes strand, drawn in each epoch.

    Raises:
        ValueError: A file is malformed, there is no record, or proteins are to change strand.

    >>> _ = Path("proteins.fa").write_text(">a\\nMKTAYIAK\\n>b\\nMG\\n")
    >>> records = Records("proteins.fa", crop=5)
    >>> list(records), records.lengths.tolist()
    ([b'MKTAY', b'MG'], [5, 2])
    >>> Records("proteins.fa", names=True)[1]
    {'name': 'b', 'sequence': b'MG'}
    """

    def __init__(
        self,
        paths: str | PathLike[str] | Iterable[str | PathLike[str]],
        *,
        names: bool = False,
        crop: int | None = None,
        random_crop: bool = False,
        reverse_complement: float = 0.0,
    ) -> None:
        self._crop = None if crop is None else whole_number("crop", crop, 1)
        if random_crop and crop is None:
            raise ValueError("random_crop=True needs the length to crop to: pass crop=")
        self._random_crop = bool(random_crop)
        self._flip_probability = fraction("reverse_complement", reverse_complement)
        files, _ = find_inputs([paths] if isinstance(paths, str | PathLike) else paths)
        self._spool = Spool([Path(file) for file in files], names=bool(names))
        if not len(self):
            raise ValueError(f"there are no records in {', '.join(files) or 'an empty list of files'}")
        if self._flip_probability and any(map(starts_like_protein, self._probes())):
            raise ValueError(
                f"{', '.join(files)!s:.200} holds proteins, which have no other strand: leave out "
                "reverse_complement"
            )
        self._a3m = self._spool.find_insertions()

    def __len__(self) -> int:
        return len(self._spool.bounds) - 1

    def __repr__(self) -> str:
        return f"<Records: {len(self):,} with {self._spool.bounds[-1]:,} bytes in all>"

    @property
    def lengths(self) -> Integers:
        """The length of each sample, after cropping."""
        lengths = np.diff(self._spool.bounds)
        return lengths if self._crop is None else np.minimum(lengths, self._crop)

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers:
        lengths = self._spool.bounds[indices + 1] - self._spool.bounds[indices]
        return lengths if self._crop is None else np.minimum(lengths, self._crop)

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        spans, names = self._spans(indices, draws), self._spool.names
        if names is None:
            return RawBatch({None: spans}, a3m=self._a3m)
        return RawBatch({"sequence": spans}, {"name": names.as_str(indices)}, "dict", a3m=self._a3m)

    def _samples(self, indices: Sequence[int]) -> list[Any]:
        samples = super()._samples(indices)
        # The name comes first, as in `read_sequences`.
        return samples if self._spool.names is None else [{"name": one["name"], **one} for one in samples]

    def _spans(self, indices: Integers, draws: Draws) -> Sequences:
        starts = self._spool.bounds[indices]
        lengths = self._spool.bounds[indices + 1] - starts
        minus, are_rna = np.zeros((2, len(indices)), np.bool_)
        if self._flip_probability:
            draws.flip("strand", indices, self._flip_probability, minus)
            are_rna = self._spool.are_rna(starts, lengths)
        if self._crop is not None:
            if self._random_crop:
                starts = starts + draws.below("crop", indices, np.maximum(lengths - self._crop, 0) + 1)
            lengths = np.minimum(lengths, self._crop)
        return stranded(self._spool.gather(starts, lengths), lengths, minus, are_rna)

    @cached_property
    def fingerprint(self) -> str:
        return digest(self._identity())

    def _identity(self) -> Iterator[object]:
        yield self._spool.bounds
        yield self._crop, self._random_crop, self._flip_probability
        yield from self._probes()

    def _probes(self) -> Iterator[bytes]:
        for start in spread(int(self._spool.bounds[-1])):
            yield self._spool.read(start, start + _PROBE_BYTES)
