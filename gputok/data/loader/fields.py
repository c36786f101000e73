"""The fields of one batch on its device: labels, fields that follow the tokens, and those that ride along."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gputok.data.draws import rekeyed
from gputok.data.fields import LabelType, collate, label_field
from gputok.data.loader import aligned
from gputok.data.loader.alignment import Alignment
from gputok.data.loader.blocks import Block
from gputok.data.loader.one_hot import OneHotEncoder
from gputok.data.loader.tokens import TokenEncoder
from gputok.data.raw_batch import Column, Name, RawBatch, take_columns
from gputok.encoding.batch import Batch
from gputok.io.lists import Lists
from gputok.kernels.device import download, upload


class FieldBuilder:
    """Made from the first batch that has these fields. It refuses those that would not line up.

    Args:
        fills: The user's `aligned`.
        may_lack: Whether aligned fields may be absent, as in a set to predict after one to train on.
    """

    def __init__(
        self,
        first: RawBatch,
        encoder: OneHotEncoder | TokenEncoder,
        fills: Mapping[Name, Any] | None,
        has_objective: bool,
        device: torch.device,
        label_type: LabelType,
        may_lack: bool,
    ) -> None:
        self._encoder, self._device, self._label_type = encoder, device, label_type
        self.names = set(first.fields)
        # An objective makes the labels, and a class then rides along under its own name.
        self._label = label = None if has_objective else label_field(first.fields)
        self._fills = {
            (label or name) if name == "labels" else name: fill for name, fill in (fills or {}).items()
        }
        for name in self._fills.keys() - first.fields.keys():
            if may_lack and name != "loss_mask":
                del self._fills[name]
                continue
            raise ValueError(
                f"aligned= names the field {name!r}, and the samples have {list(first.fields)}. Trainer "
                "removes the fields that its model does not take, unless remove_unused_columns=False"
            )
        if "loss_mask" in self._fills and not has_objective:
            raise ValueError("loss_mask keeps tokens out of an objective: pass one, or rename the field")
        is_one_text = len(first.sequences) == 1 and not first.stored
        if fills and not is_one_text:
            raise ValueError("aligned= needs one sequence in each sample, and as text rather than stored ids")
        request = encoder.request if isinstance(encoder, TokenEncoder) else None
        self._overflows = bool(request and request.overflow)
        if self._overflows and (first.marks or (first.fields and len(first.sequences) > 1)):
            raise ValueError("return_overflowing_tokens would give each sequence of a sample other rows")
        if fills != {} and request and not first.stored:
            for name in (first.fields.keys() - self._fills.keys()) & {
                "loss_mask" if has_objective else label
            }:
                for sequences in first.sequences.values():
                    aligned.require_unaligned(name, first.fields[name], sequences)
        self._has_marks = first.form == "dict" and not (request and request.is_pair)

    def build_each(
        self, block: Block, each: Iterable[dict[Name, Batch]]
    ) -> Iterator[tuple[dict[Name, Batch], dict[Name, Column]]]:
        """Pairs what was encoded of each of the block's batches with its fields."""
        raw = block.raw
        if not (raw.fields or raw.marks):
            return zip(each, repeat({}))
        alignments = {
            name: self._encoder.align(sequences, rekeyed(block.keys, at))
            for at, (name, sequences) in enumerate(raw.sequences.items())
            if self._fills or (self._has_marks and name in raw.marks)
        }
        return (
            (encoded, self._build(block, slice(*rows), encoded, alignments))
            for rows, encoded in zip(pairwise(block.bounds), each, strict=True)
        )

    def _build(
        self, block: Block, rows: slice, encoded: dict[Name, Batch], alignments: dict[Name, Alignment]
    ) -> dict[Name, Column]:
        raw = block.raw
        own = columns = raw.fields if block.batches == 1 else take_columns(raw.fields, rows)
        if not (self._fills or self._overflows or raw.marks):
            return self._moved(columns)
        name, batch = next(iter(encoded.items()))
        alignment = alignments[name].take(rows) if self._fills else None
        if self._overflows:
            # The batch has the same numbers, but perhaps on a GPU.
            samples = (
                alignment.texts
                if alignment
                else download(torch.as_tensor(batch["overflow_to_sample_mapping"]))
            )
            columns = take_columns(columns, samples)
        if alignment:
            columns = dict(columns)
            for field, fill in self._fills.items():
                entries = aligned.entries_of(
                    field, own[field], fill, raw.sequences[name], block.indices, rows
                )
                columns[field] = self._placed(field, entries, alignment, _width_of(batch, alignment))
        fields = self._moved(columns)
        for name, batch in encoded.items():
            if self._has_marks and name in raw.marks:
                alignment, marks = alignments[name].take(rows), raw.marks[name][rows]
                found = alignment.columns_of(marks, _width_of(batch, alignment))
                for row in np.flatnonzero(found < 0)[:1]:
                    raise ValueError(
                        f"no token holds position {marks[row]} of {name!r} in sample "
                        f"{block.indices[rows][row]}: truncation cuts it off, or the tokenizer drops it. "
                        "Raise max_length, or shorten the windows"
                    )
                add_field(fields, f"{name}_index", upload(found, self._device))
        return fields

    def _placed(self, name: Name, entries: Lists, alignment: Alignment, width: int | None) -> Column:
        """An aligned field, in the shape of `input_ids`."""
        cells = int(alignment.row_lengths.sum()) if width is None else width
        placed = torch.from_numpy(alignment.place(entries, self._fills[name], cells))
        placed = self._label_type.convert(placed, are_classes=True) if name == self._label else placed
        placed = _to_device(placed, self._device)
        return list(placed[0].split_with_sizes(alignment.row_lengths.tolist())) if width is None else placed

    def _moved(self, columns: dict[Name, Column]) -> dict[Name, Column]:
        """As tensors on the device, where they are numbers. Aligned ones are there already."""
        fields = {}
        for name, column in columns.items():
            if name not in self._fills and isinstance(column := collate(column), Tensor):
                column = self._label_type.convert(column) if name == self._label else column
                column = _to_device(column, self._device)
            fields["labels" if name == self._label else name] = column
        return fields


def _width_of(batch: Batch, alignment: Alignment) -> int | None:
    """None for rows that are neither padded nor packed."""
    if "input_ids" not in batch:
        return int(alignment.kept.max())
    return None if isinstance(batch["input_ids"], list) else int(batch["input_ids"].shape[1])


def _to_device(tensor: Tensor, device: torch.device) -> Tensor:
    if tensor.device == device:
        return tensor
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    # A copy from memory that is not pinned would wait for the stream.
    with torch.cuda.device(device):
        return tensor.pin_memory().to(device, non_blocking=True)


def add_field(batch: dict[Any, Any], name: Name, column: Column) -> None:
    if name in batch:
        raise ValueError(
            f"the dataset has a field {name!r}, and so has the encoded batch: rename the field or leave it "
            "out, as columns= does for a table"
        )
    batch[name] = column
