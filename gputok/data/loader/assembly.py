"""From a raw batch to what the user gets: a `Batch` for each sequence, and the other fields around them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gputok.data.draws import Draws, rekeyed
from gputok.data.loader.batching import AnyObjective, BatchBuilder, Encoded
from gputok.data.loader.inspection import inspect_guess, inspect_letters
from gputok.data.loader.marks import MarkLocator
from gputok.data.objectives import Objective
from gputok.data.raw_batch import Column, Name, RawBatch
from gputok.data.samples import Selection
from gputok.encoding.batch import Batch
from gputok.kernels.device import upload
from gputok.tokenizer import Tokenizer, compiled_of


class Parts(NamedTuple):
    """A batch on the device. Only an objective of the user's own is still to come."""

    encoded: dict[Name, Encoded]
    fields: dict[Name, Column]
    is_tuple: bool

    def tensors(self) -> Iterator[Tensor]:
        for encoded in self.encoded.values():
            yield from encoded.tensors()
        yield from (column for column in self.fields.values() if isinstance(column, Tensor))


class Assembler:
    """Takes raw batches that `select` gave. `encode` may run on a side stream, and `finish` on the user's."""

    def __init__(
        self, tok: Tokenizer, objective: AnyObjective | None, selection: Selection, options: dict[str, Any]
    ) -> None:
        self._is_pair = selection.pair is not None
        self.builder = BatchBuilder(tok, objective, options, is_pair=self._is_pair)
        self._compiled, self._selection, self._options = compiled_of(tok), selection, options
        self._needs_seed = objective is not None and not isinstance(objective, Objective)
        self._locator: MarkLocator | None = None
        # The sequences of the first batch.
        self._names: list[Name] | None = None

    def encode(self, raw: RawBatch, device: torch.device) -> Parts:
        if list(raw.sequences) != self._names:
            self._inspect(raw)
        if not (raw.fields or raw.marks) and len(raw.sequences) == 1:
            (name,) = raw.sequences
            return Parts({name: self.builder.encode(raw, device)}, {}, raw.form == "tuple")
        encoded = {name: self.builder.encode(one, device) for name, one in self._inputs(raw)}
        fields = {
            name: column.to(device, non_blocking=device.type == "cuda")
            if isinstance(column, Tensor)
            else column
            for name, column in raw.fields.items()
        }
        if raw.form == "dict" and not self._is_pair:
            for name, marks in raw.marks.items():
                self._locator = self._locator or MarkLocator(self._compiled, self._options)
                columns = self._locator.columns(name, raw.sequences[name], marks)
                _add(fields, f"{name}_index", upload(columns, device))
        return Parts(encoded, fields, raw.form == "tuple")

    def finish(self, parts: Parts, draws: Draws, number: int) -> Batch | tuple[Any, ...]:
        """`draws` and the batch's `number` in its epoch seed an objective of the user's own."""
        batches: dict[Name, Any] = {}
        for name, encoded in parts.encoded.items():
            seed = draws.key(f"objective{len(batches) or ''}", number) if self._needs_seed else 0
            batches[name] = self.builder.finish(encoded, seed)
        if parts.is_tuple:
            return tuple(value for _, value in sorted((batches | parts.fields).items()))
        batch: Batch = Batch(batches) if self._selection.is_nested or len(batches) > 1 else batches[name]
        for name, column in parts.fields.items():
            _add(batch, name, column)
        return batch

    def _inputs(self, raw: RawBatch) -> Iterator[tuple[Name, RawBatch]]:
        """What is encoded on its own: a pair, or each sequence, with masks of its own."""
        assert raw.keys is not None
        for number, (name, sequences) in enumerate(raw.sequences.items()):
            chosen = raw.sequences if self._is_pair else {name: sequences}
            yield name, RawBatch(chosen, {}, raw.form, raw.stored, rekeyed(raw.keys, number))
            if self._is_pair:
                return

    def _inspect(self, raw: RawBatch) -> None:
        if self._names is not None:
            raise ValueError(
                f"the sequence was taken from {self._names} in the first batch, and from "
                f"{list(raw.sequences)} in this one, so some samples lack it. Pass sequence= to find them"
            )
        if not raw.stored:
            if not self._selection.names and len(raw.sequences) == 1:
                inspect_guess(raw)
            for sequences in () if self._compiled.source.strict else raw.sequences.values():
                inspect_letters(self._compiled, sequences)
        self._names = list(raw.sequences)


def _add(batch: dict[Any, Any], name: Name, column: Column) -> None:
    if name in batch:
        raise ValueError(
            f"the dataset has a field {name!r}, and so has the encoded batch: rename the field or leave it "
            "out, as columns= does for a table"
        )
    batch[name] = column
