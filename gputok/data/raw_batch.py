"""A batch as a dataset reads it, before it is tokenized: sequences as spans of a buffer, and other fields."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gputok.bases import COMPLEMENT, RNA_COMPLEMENT
from gputok.data.origins import Origin, traced, with_insertions_marked
from gputok.io.arrays import Buffer, Ids, Integers
from gputok.io.gather import copy_windows, cut_rows, reverse_spans, row_reader
from gputok.io.genome.base import PLAIN, stack_layouts
from gputok.io.lists import Lists
from gputok.io.shards.manifest import Manifest
from gputok.io.unread import Opener, Unread
from gputok.kernels.contract import Spans, Strands
from gputok.kernels.device import constant, upload

# A key of a dict sample, a position in a tuple sample, or None where the sample is only a sequence.
Name = Any
# One value for each sample. Arrays and tensors have the samples on their first axis.
Column = list[Any] | NDArray[Any] | Tensor | Lists
Rows = slice | Integers
# What each byte becomes on the plus strand, on the minus strand, and on that of RNA.
_STRAND_TABLES = (*range(256), *COMPLEMENT, *RNA_COMPLEMENT)


@dataclass(frozen=True)
class IdSource:
    """The corpus that stored ids come from. Two are equal if their rows were encoded in the same way."""

    encoding: tuple[str, bool, int | None]
    manifest: Manifest = field(compare=False)
    path: Path = field(compare=False)
    # Whether the samples are cut from the rows end to end, and so need not start or end as rows do.
    is_chunked: bool = False

    @classmethod
    def of(cls, manifest: Manifest, path: Path) -> IdSource:
        options = manifest.options
        encoding = (manifest.tokenizer.fingerprint, options.add_special_tokens, options.eod_id)
        # A worker sends this with every batch, so the lists of files stay behind.
        return cls(encoding, replace(manifest, inputs=[], shards=[]), path)


# The corpora whose ids some samples are. Empty where all are bytes, and with None in it if some may be.
Stored = frozenset[IdSource | None]


def join_stored(parts: Iterable[Stored | None]) -> Stored | None:
    """What a dataset or a batch holds that is made of these parts. None stands for not known."""
    kinds = set(parts)
    if not any(kinds):
        return None if kinds <= {None} else frozenset()
    return frozenset().union(*(part or [None] for part in kinds))


def are_chunks(stored: Stored) -> bool:
    return any(source and source.is_chunked for source in stored)


@dataclass(slots=True)
class Sequences:
    """One sequence of each sample. Number i is `data[starts[i] : starts[i] + lengths[i]]`."""

    # `data`, or rows that will lie end to end in it once they are read.
    source: Tensor | Unread
    # The rest is [B], and always on the host.
    starts: Integers
    lengths: Integers
    # Only this many of a span's bytes are in `data`, and N stands for the rest. None if all are.
    present: Integers | None = None
    # Whether the span, its N included, is to be reverse-complemented. None if none is.
    minus: NDArray[np.bool_] | None = None
    # For chunks of stored ids: the places in `data` at which stored rows start, in ascending order.
    breaks: Integers | None = None
    # For a resident genome: every byte value in `data`.
    alphabet: bytes | None = None
    # Which of the spans in `minus` are RNA, where A pairs with U. None if none is.
    rna: NDArray[np.bool_] | None = None
    # Which rows among stored ids are bytes, still to be tokenized. Only a batch that is complete has any.
    are_text: NDArray[np.bool_] | None = None

    @property
    def data(self) -> Tensor:
        """[N]: uint8 bytes, or stored ids. It is on the host, unless it is a resident genome.

        Asking for it reads all unread rows, so `take` the wanted ones first.
        """
        return self.read()

    def read(self) -> Tensor:
        if isinstance(self.source, Unread):
            self.source = torch.from_numpy(self.source.read())
        return self.source

    @property
    def item_size(self) -> int:
        return self.source.item_size if isinstance(self.source, Unread) else self.source.element_size()

    @property
    def strands(self) -> Strands | None:
        return None if self.minus is None else Strands(self.minus, COMPLEMENT)

    @property
    def can_be_read_by_row(self) -> bool:
        """Whether `opener` gives all of each row from where it lies: in a file, or in a resident genome."""
        is_resident = self.alphabet is not None and self.present is None and self.rna is None
        return is_resident or isinstance(self.source, Unread)

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes | bytearray]) -> Sequences:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls.end_to_end(np.frombuffer(bytearray().join(rows), np.uint8), lengths)

    @classmethod
    def of_ids(cls, rows: Sequence[Ids], breaks: Integers | None = None) -> Sequences:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls.end_to_end(np.concatenate(rows), lengths, breaks)

    @classmethod
    def end_to_end(cls, data: Ids | Unread, lengths: Integers, breaks: Integers | None = None) -> Sequences:
        source = data if isinstance(data, Unread) else torch.from_numpy(data)
        return cls(source, lengths.cumsum() - lengths, lengths, breaks=breaks)

    @classmethod
    def concatenate(cls, parts: Sequence[Sequences]) -> Sequences:
        """Spans of one buffer stay where they are. Those of several, or unread, are copied into a new one."""
        data, breaks, alphabet = parts[0].data, parts[0].breaks, parts[0].alphabet
        if any(part.data is not data for part in parts):
            parts = [part if part.is_compact() else part.plain() for part in parts]
            data, alphabet = torch.from_numpy(np.concatenate([part.data.numpy() for part in parts])), None
            placed = list(zip(parts, accumulate((len(part.data) for part in parts), initial=0), strict=False))
            moved = [part.breaks + at for part, at in placed if part.breaks is not None]
            breaks = np.concatenate(moved) if moved else None
            parts = [replace(part, starts=part.starts + at) for part, at in placed]
        starts, lengths, present, minus = map(
            np.concatenate, zip(*(part.columns() for part in parts), strict=True)
        )
        joined = cls.of_spans(data, starts, lengths, present, minus, breaks, alphabet)
        if all(part.rna is None for part in parts):
            return joined
        return replace(joined, rna=np.concatenate([part.rna_flags() for part in parts]))

    @classmethod
    def of_spans(
        cls,
        data: Tensor | Unread,
        starts: Integers,
        lengths: Integers,
        present: Integers | None,
        minus: NDArray[np.bool_] | None,
        breaks: Integers | None = None,
        alphabet: bytes | None = None,
    ) -> Sequences:
        """Leaves out `present` and `minus` where they change nothing."""
        is_padded = present is not None and np.count_nonzero(present < lengths)
        is_turned = minus is not None and np.count_nonzero(minus)
        present, minus = present if is_padded else None, minus if is_turned else None
        return cls(data, starts, lengths, present, minus, breaks, alphabet)

    def columns(self) -> tuple[Integers, Integers, Integers, NDArray[np.bool_]]:
        present = self.lengths if self.present is None else self.present
        minus = np.zeros(len(self.starts), np.bool_) if self.minus is None else self.minus
        return self.starts, self.lengths, present, minus

    def take(self, rows: Rows) -> Sequences:
        present = None if self.present is None else self.present[rows]
        minus = None if self.minus is None else self.minus[rows]
        starts, lengths = self.starts[rows], self.lengths[rows]
        source, breaks = self.source if isinstance(rows, slice) else self.data, self.breaks
        if isinstance(source, Unread):
            first, end = starts[0], starts[-1] + lengths[-1]
            source, starts = source.take(rows), starts - first
            breaks = None if breaks is None else breaks[slice(*breaks.searchsorted([first, end]))] - first
        taken = self.of_spans(source, starts, lengths, present, minus, breaks, self.alphabet)
        return replace(taken, rna=self.rna[rows]) if self.rna is not None and self.rna[rows].any() else taken

    def rna_flags(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.starts), np.bool_) if self.rna is None else self.rna

    def is_compact(self) -> bool:
        """Whether `data` holds little but these spans. Chunks are always read into a buffer of their own."""
        return self.breaks is not None or len(self.data) <= self.lengths.sum()

    def split_at_breaks(self) -> tuple[Sequences, Integers]:
        """Each stored row's part of a span as a span of its own, and the span that each comes from."""
        assert self.breaks is not None
        # Empty rows start where the next one does.
        breaks, ends = np.append(np.unique(self.breaks), 0), self.starts + self.lengths
        firsts = breaks[:-1].searchsorted(self.starts, "right")
        counts = np.maximum(breaks[:-1].searchsorted(ends) - firsts, 0) + 1
        lasts, owners = counts.cumsum() - 1, np.arange(len(counts)).repeat(counts)
        places = np.arange(len(owners)) + (firsts - lasts + counts - 1)[owners]
        part_starts, part_ends = breaks[places - 1], breaks[places]
        part_starts[lasts - counts + 1], part_ends[lasts] = self.starts, ends
        source, lengths = self.source, part_ends - part_starts
        if isinstance(source, Unread):
            source = source.cut(owners, part_starts - self.starts[owners], lengths)
        return Sequences(source, part_starts, lengths), owners

    def plain(self) -> Sequences:
        """The same sequences in a buffer that holds little else, with strands and N written out."""
        if self.minus is None and self.present is None and self.is_compact():
            return self
        return self._copied_on_host() if self.data.is_cpu else self._copied_on_device()

    def _copied_on_host(self) -> Sequences:
        starts, lengths, present, minus = self.columns()
        source, lengths = self.data.numpy(), np.ascontiguousarray(lengths)
        data, size = np.empty(lengths.sum(), source.dtype), source.itemsize
        places = lengths.cumsum() - lengths
        layouts = stack_layouts(present * size, PLAIN, starts * size)
        if copy_windows([source], np.zeros_like(lengths), lengths * size, data, layouts) < len(lengths):
            raise IndexError("a span lies outside its data")
        rna = self.rna_flags()
        for turned, complement in ((minus & ~rna, COMPLEMENT), (rna, RNA_COMPLEMENT)):
            reverse_spans(data, places[turned], lengths[turned], complement)
        return Sequences(torch.from_numpy(data), places, lengths)

    def _copied_on_device(self) -> Sequences:
        starts, lengths, present, minus = self.columns()
        width, device = int(lengths.max()), self.data.device
        # Each row's first source, its direction, where its bytes end, and its strand's table.
        table_starts = 256 * minus + 256 * self.rna_flags()
        rows = np.stack([starts + minus * (lengths - 1), 1 - 2 * minus, starts + present, table_starts])
        firsts, steps, ends, tables = upload(rows[:, :, None], device).unbind()
        sources = torch.addcmul(firsts, steps, torch.arange(width, device=device))
        is_short = present.min() < width
        data = self.data.take(sources.clamp(0, len(self.data) - 1) if is_short else sources)
        if self.present is not None:
            data.masked_fill_(sources >= ends, ord("N"))
        if self.minus is not None:
            data = constant(_STRAND_TABLES, device).take(data + tables).to(torch.uint8)
        alphabet = None
        if self.alphabet is not None:
            strands = [
                self.alphabet.translate(bytes(_STRAND_TABLES[at : at + 256]))
                for at in set(table_starts.tolist())
            ]
            alphabet = bytes(sorted(set(b"N".join([*strands, b""]))))
        return Sequences(data.view(-1), np.arange(len(starts)) * width, lengths, alphabet=alphabet)

    def spans(self) -> Spans:
        """The bytes as the kernels take them, where they lie. N padding or turned RNA takes a copy."""
        own = self if self.present is None and self.rna is None else self.plain()
        starts, lengths = torch.from_numpy(own.starts), torch.from_numpy(own.lengths)
        longest, capacity = int(own.lengths.max()), int(own.lengths.sum())
        return Spans(own.data, starts, lengths, longest, capacity, own.strands, own.alphabet)

    def opener(self) -> Opener:
        """For the native back end to read the rows itself, as they stand on the plus strand."""
        if isinstance(self.source, Unread):
            return self.source.opener()
        sources: list[Buffer] = [self.source.numpy()]
        return lambda rows: row_reader(sources, self.starts[rows], self.lengths[rows], None)

    def texts(self) -> list[bytes]:
        """Each sequence on its own."""
        own = self if self.present is None and self.rna is None and self.data.is_cpu else self.plain()
        starts, lengths, _, minus = own.columns()
        data = own.data if own.data.is_cpu else own.data.cpu()
        texts = cut_rows([data.numpy()], starts.ravel(), lengths.ravel(), None, minus.ravel(), COMPLEMENT)
        if len(texts) < len(starts):
            raise IndexError("a span lies outside its data")
        return texts

    def id_rows(self, stored: Stored) -> list[Ids]:
        """Each row of stored ids on its own, knowing its corpus."""
        data, breaks, rows = self.data.numpy(), self.breaks, []
        for start, end in zip(self.starts.tolist(), (self.starts + self.lengths).tolist(), strict=True):
            own = None if breaks is None else breaks[slice(*breaks.searchsorted([start, end]))] - start
            rows.append(traced(data[start:end], Origin(stored=stored, breaks=own)))
        return rows


@dataclass(slots=True)
class RawBatch:
    """B samples, by column."""

    sequences: dict[Name, Sequences]
    fields: dict[Name, Column] = field(default_factory=dict)
    # What one sample is: a sequence alone, under the name None; a dict; or a tuple.
    form: Literal["bare", "dict", "tuple"] = "bare"
    stored: Stored = frozenset()
    # For some of the sequences, int64 [B]: a byte's position in each, after its strand is taken. The
    # finished batch gets `<name>_index`, the column of the token that holds that byte.
    marks: dict[Name, Integers] = field(default_factory=dict)
    # A file among the sources in which lower case marks insertions. Only the tokenizer can say what to do.
    a3m: str | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[RawBatch]) -> RawBatch:
        first = parts[0]
        for part in parts:
            if part.form != first.form or set(part.names) != set(first.names):
                one, other = ("only a sequence" if raw.form == "bare" else raw.names for raw in (first, part))
                raise ValueError(
                    "the samples of a dataset must all have the same fields, and one part gives "
                    f"{one} where another gives {other}"
                )
        # Ids that are mixed with bytes go on as a field, with a value for each sample.
        is_mixed = len({bool(part.stored) for part in parts}) > 1
        sequences = {
            name: Sequences.concatenate([part.sequences[name] for part in parts])
            for name in first.sequences
            if all(name in part.sequences for part in parts) and not is_mixed
        }
        others = (name for name in first.names if name not in sequences)
        fields = {name: _concatenate([part.column(name) for part in parts]) for name in others}
        marked = (name for name in sequences if all(name in part.marks for part in parts))
        marks = {name: np.concatenate([part.marks[name] for part in parts]) for name in marked}
        stored = join_stored(part.stored for part in parts) or frozenset()
        a3m = next((part.a3m for part in parts if part.a3m), None)
        return cls(sequences, fields, first.form, stored, marks, a3m)

    @property
    def names(self) -> list[Name]:
        return [*self.sequences, *self.fields]

    def column(self, name: Name) -> Column:
        if name not in self.sequences:
            return self.fields[name]
        if self.stored:
            return self.sequences[name].id_rows(self.stored)
        values = self.sequences[name].texts()
        if name in self.marks:
            return list(map(traced, values, map(Origin, self.marks[name].tolist())))
        if self.a3m:
            return [with_insertions_marked(text, self.a3m) for text in values]
        return values

    def take(self, rows: Rows) -> RawBatch:
        """Some of the samples. No sequence is copied."""
        sequences = {name: spans.take(rows) for name, spans in self.sequences.items()}
        fields = take_columns(self.fields, rows)
        marks = {name: positions[rows] for name, positions in self.marks.items()}
        return RawBatch(sequences, fields, self.form, self.stored, marks, self.a3m)

    def samples(self) -> list[Any]:
        """The samples one by one, as `dataset[index]` gives them."""
        if self.form == "bare":
            return _as_list(self.column(None))
        columns = {name: _as_list(self.column(name)) for name in self.names}
        if self.form == "tuple":
            return list(zip(*(columns[position] for position in range(len(columns))), strict=True))
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def take_columns(columns: dict[Name, Column], rows: Rows) -> dict[Name, Column]:
    if isinstance(rows, slice):
        # A tensor goes into a batch as it is, and as a view it would hold on to all the other rows.
        return {
            name: column[rows].clone() if isinstance(column, Tensor) else column[rows]
            for name, column in columns.items()
        }
    return {
        name: [column[row] for row in rows.tolist()] if isinstance(column, list) else column[rows]
        for name, column in columns.items()
    }


def _as_list(column: Column) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else list(column)


def _concatenate(columns: list[Column]) -> Column:
    arrays = [column for column in columns if isinstance(column, np.ndarray)]
    # Joining arrays of two kinds would round large whole numbers, or turn numbers into text.
    if len(arrays) == len(columns) and len({(array.shape[1:], array.dtype.kind) for array in arrays}) == 1:
        return np.concatenate(arrays)
    return [value for column in columns for value in _as_list(column)]
