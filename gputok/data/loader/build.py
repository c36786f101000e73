"""From a block to what the user gets: a `Batch` for each sequence, and the other fields around them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gputok.data.draws import Draws, rekeyed
from gputok.data.fields import LabelType
from gputok.data.loader import aligned
from gputok.data.loader.blocks import Block
from gputok.data.loader.cursor import StreamCursor
from gputok.data.loader.fields import FieldBuilder, add_field
from gputok.data.loader.one_hot import OneHotEncoder, is_one_hot
from gputok.data.loader.tokens import TokenEncoder
from gputok.data.objectives import Objective
from gputok.data.raw_batch import Column, Name, Sequences
from gputok.data.samples import Selection
from gputok.encoding.batch import Batch

AnyObjective = Callable[..., Mapping[str, Any]]
# One batch on its device: what was encoded, under each sequence's name, and the other fields.
Parts = tuple[dict[Name, Batch], dict[Name, Column]]


class Built(NamedTuple):
    """Batches that were encoded in one call. On the CPU each is written only when it is taken."""

    batches: Iterable[Parts]
    # The outputs that hold their memory on a GPU.
    outputs: Iterable[Batch]
    stream: StreamCursor | None
    # On the CPU, instead of `batches`: those with nothing to add. It saves a tenth of a small one's time.
    finished: Iterable[Batch] | None = None


class BatchBuilder:
    """`build` may run on a side stream. `finish` runs on the user's, since it may call their objective."""

    def __init__(
        self,
        tok: Any,
        objective: AnyObjective | None,
        selection: Selection,
        fills: Mapping[Name, Any] | None,
        options: dict[str, Any],
        device: torch.device,
        has_float_labels: Callable[[], bool] = lambda: False,
    ) -> None:
        if objective is not None and (isinstance(objective, type) or not callable(objective)):
            raise TypeError(
                "objective takes MaskedLM(), CausalLM() or a function objective(batch, tok, generator), "
                f"not {objective!r:.80}"
            )
        self._tok, self._objective, self._selection, self._device = tok, objective, selection, device
        self._own_objective = None if isinstance(objective, Objective) else objective
        self._fills, self._label_type = aligned.checked_fills(fills), LabelType(has_float_labels)
        self._has_loss_mask = "loss_mask" in (self._fills or ())
        kind = OneHotEncoder if is_one_hot(tok) else TokenEncoder
        self.encoder: OneHotEncoder | TokenEncoder = kind(
            tok, objective, options, selection.pair is not None, device
        )
        self._fields: FieldBuilder
        # The sequences of the first batch.
        self._names: list[Name] | None = None

    def build(self, block: Block) -> Iterator[Built]:
        # One collator serves a Trainer's sets, and those need not have the same fields.
        if list(block.raw.sequences) != self._names or block.raw.fields.keys() != self._fields.names:
            self._meet(next(block.split(1)))
        encoder = self.encoder
        if block.raw.a3m:
            encoder.require_case(block.raw.a3m)
        if built := self._build_unread(block):
            yield built
            return
        for part in block.split(1 if block.batches == 1 else encoder.batches_at_once(block)):
            if part.batches > 1 and (built := self._build_many(part)):
                yield built
            else:
                yield from map(self._build_one, part.split(1))

    def finish(self, built: Built, draws: Draws, numbers: Iterable[int]) -> Iterable[Batch | tuple[Any, ...]]:
        """`draws` and each batch's number in its epoch seed an objective of the user's own."""
        if built.finished is not None:
            return built.finished
        # Under `map`, a StopIteration from the user's objective would pass for the end of the block.
        return (
            self._finish_one(parts, draws, number)
            for parts, number in zip(built.batches, numbers, strict=False)
        )

    def _finish_one(self, parts: Parts, draws: Draws, number: int) -> Batch | tuple[Any, ...]:
        batches, fields = parts
        if self._own_objective or self._has_loss_mask:
            loss_mask: Any = fields.pop("loss_mask") if self._has_loss_mask else None
            batches = self._apply_objective(batches, loss_mask, draws, number)
        if self._is_tuple:
            return tuple(value for _, value in sorted((batches | fields).items()))
        if len(batches) == 1 and not self._selection.is_nested:
            (batch,) = batches.values()
        elif isinstance(self.encoder, OneHotEncoder):
            batch = Batch({name: encoded["sequence"] for name, encoded in batches.items()})
        else:
            batch = Batch(batches)
        for name, column in fields.items():
            add_field(batch, name, column)
        return batch

    def _meet(self, first: Block) -> None:
        if self._names not in (None, list(first.raw.sequences)):
            raise ValueError(
                f"the sequence was taken from {self._names} in the first batch, and from "
                f"{list(first.raw.sequences)} in this one, so some samples lack it. Pass sequence="
            )
        has_objective, is_later = self._objective is not None, self._names is not None
        self._fields = FieldBuilder(
            first.raw, self.encoder, self._fills, has_objective, self._device, self._label_type, is_later
        )
        self._is_tuple, self._names = first.raw.form == "tuple", list(first.raw.sequences)

    def _inputs(self, block: Block) -> Iterator[tuple[Name, Sequences, Any]]:
        """What is encoded on its own, with the keys of its masks: a pair, or each sequence."""
        sequences = block.raw.sequences
        if self._selection.pair is not None:
            yield next(iter(sequences)), Sequences.concatenate(list(sequences.values())), block.keys
        else:
            yield from ((name, sequences[name], rekeyed(block.keys, at)) for at, name in enumerate(sequences))

    def _build_one(self, block: Block) -> Built:
        stored = block.raw.stored
        encoded = {
            name: self.encoder.encode(sequences, stored, keys)
            for name, sequences, keys in self._inputs(block)
        }
        return Built(self._fields.build_each(block, [encoded]), encoded.values(), block.stream)

    def _build_many(self, block: Block) -> Built | None:
        """None if they fail together. Built one by one, the good batches come before the error."""
        batches, outputs, stored = {}, [], block.raw.stored
        for name, sequences, keys in self._inputs(block):
            try:
                batches[name], whole = self.encoder.encode_many(sequences, stored, keys, block.bounds)
            except (ValueError, MemoryError):
                return None
            outputs.append(whole)
        return self._with_fields(block, batches, outputs)

    def _build_unread(self, block: Block) -> Built | None:
        """None unless the encoder can read the rows itself. Fields that follow the tokens need them read."""
        try:
            batches = None if self._fills or block.raw.marks else self.encoder.encode_unread(block)
        except (ValueError, MemoryError):
            return None
        return self._with_fields(block, dict.fromkeys(block.raw.sequences, batches), []) if batches else None

    def _with_fields(self, block: Block, batches: dict[Name, Iterator[Batch]], outputs: list[Batch]) -> Built:
        if len(batches) == 1:
            ((name, only),) = batches.items()
            is_finished = block.raw.form == "bare" and not (self._own_objective or self._fills)
            if is_finished and self.encoder.is_native:
                return Built((), (), None, only)
            each: Iterable[dict[Name, Batch]] = ({name: batch} for batch in only)
        else:
            each = (dict(zip(batches, row, strict=True)) for row in zip(*batches.values(), strict=True))
        return Built(self._fields.build_each(block, each), outputs, None)

    def _apply_objective(
        self, batches: dict[Name, Batch], loss_mask: Tensor | None, draws: Draws, number: int
    ) -> dict[Name, Batch]:
        """What the kernels have not done: the user's own objective, and `loss_mask`."""
        finished, fused = {}, isinstance(self.encoder, TokenEncoder) and self.encoder.request.objective
        for at, (name, batch) in enumerate(batches.items()):
            unmasked = None
            if self._own_objective:
                unmasked = None if loss_mask is None else batch["input_ids"].clone()
                generator = torch.Generator(self._device).manual_seed(
                    draws.key(f"objective{at or ''}", number)
                )
                batch = Batch(self._own_objective(batch, self._tok, generator=generator))
            if loss_mask is not None:
                aligned.apply_loss_mask(batch, loss_mask, unmasked, bool(fused and fused.shift))
            finished[name] = batch
        return finished
