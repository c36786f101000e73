"""The rows of a table of sequences."""

from __future__ import annotations

from functools import cached_property

import torch

from gputok.data.datasets.base import SequenceDataset, digest, spread
from gputok.data.draws import Draws
from gputok.data.raw_batch import RawBatch, Sequences
from gputok.io.arrays import Integers
from gputok.io.tables import ColumnName, TableSource
from gputok.io.tables.fields import Columns, Fields, Sample
from gputok.io.tables.sequences import check_words, find_sequences, read_sequence_table


class Table(SequenceDataset[Sample]):
    """The rows of a table, as a map-style dataset of `{"sequence": bytes, <columns>}`.

    The table is read once and kept in memory. A column of a text file becomes integers, floats or booleans
    if all its cells are, and else stays text. One called `label` or `labels` becomes the field `labels`.

    Args:
        source: A CSV, TSV or JSON lines file in any compression, a Parquet or Arrow file, a pandas or Polars
            DataFrame, or an Arrow table.
        sequence: The column of sequences, by its name or its number from 0. By default, the one called
            `sequence`, `seq` or `text`. Names match in any letter case.
        columns: The other columns that a sample has: a list, or a dict that gives each a new name. By
            default, all that have a name.

    Raises:
        ValueError: The table is malformed or ambiguous, lacks a column, or lacks a sequence or a label. The
            message gives the line.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("train.csv").write_text("id,Sequence,Label,rate\\na,ACGT,1,0.5\\nb,GG,0,2\\n")
        >>> Table("train.csv")[0]
        {'sequence': b'ACGT', 'id': 'a', 'labels': 1, 'rate': 0.5}
        >>> Table("train.csv", columns={"rate": "labels"})[1]
        {'sequence': b'GG', 'labels': 2.0}
    """

    def __init__(
        self, source: TableSource, *, sequence: ColumnName | None = None, columns: Columns = None
    ) -> None:
        frame = read_sequence_table(source, sequence)
        if not len(frame):
            raise ValueError(f"{frame.label} has no rows")
        number, self._sequences = find_sequences(frame, sequence)
        check_words(frame, self._sequences)
        self._fields = Fields(frame, columns, own=["sequence"], used=[number])
        self._label = frame.label

    def __len__(self) -> int:
        return len(self._sequences)

    def __repr__(self) -> str:
        return f"<Table: {len(self):,} rows of {self._label}>"

    def lengths_at(self, indices: Integers, draws: Draws) -> Integers:
        return self._sequences.bounds[indices + 1] - self._sequences.bounds[indices] - 1

    def read(self, indices: Integers, draws: Draws) -> RawBatch:
        letters, lengths = self._sequences.end_to_end(indices)
        sequences = Sequences(torch.from_numpy(letters), lengths.cumsum() - lengths, lengths)
        return RawBatch({"sequence": sequences}, {**self._fields.at(indices)}, "dict")

    @cached_property
    def fingerprint(self) -> str:
        return digest([self._sequences.bounds, *(self._sequences[row] for row in spread(len(self)))])
