"""What reading a map-style dataset and reading a stream share: the settings, and the worker processes."""

from __future__ import annotations

import pickle
from collections.abc import Generator, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from gputok.data.draws import Draws
from gputok.data.fields import collate_fields
from gputok.data.loader.state import Batching, Place, StreamPlace
from gputok.data.raw_batch import RawBatch
from gputok.data.samples import Selection, select
from gputok.io.arrays import Integers


class Read(NamedTuple):
    raw: RawBatch
    # Where a stream stands once every rank has had its batch of this round.
    stream: StreamPlace | None = None


@dataclass(frozen=True)
class Reading:
    """The settings of a loader that decide which samples are read, and by whom."""

    selection: Selection
    seed: int
    shuffle: bool
    evaluation: bool
    workers: int
    device: torch.device

    @property
    def pins(self) -> bool:
        return self.device.type == "cuda"

    def order(self, place: Place) -> Draws | None:
        return Draws(self.seed, place.epoch) if self.shuffle else None

    def draws(self, place: Place) -> Draws:
        """Evaluation sees the same shifts and masks in every epoch, so that its losses compare."""
        if place.is_format_1:
            return Draws(self.seed, place.epoch, is_format_1=True)
        return Draws(self.seed, 0 if self.evaluation else place.epoch)

    def pinned(self, read: Read) -> Read:
        if not self.pins:
            return read
        with torch.cuda.device(self.device):
            return Read(read.raw.pin_memory(), read.stream)


def completed(raw: RawBatch, selection: Selection, places: Integers, keys: NDArray[np.uint64]) -> RawBatch:
    """Ready to be encoded. `places` number the samples, for messages."""
    raw = collate_fields(select(raw, selection, places))
    return RawBatch(raw.sequences, raw.fields, raw.form, raw.stored, keys, raw.marks)


def too_few(samples: int, batching: Batching) -> ValueError:
    if not samples:
        return ValueError("the dataset is empty")
    whole = " to have a whole batch each, as drop_last=True asks" * batching.dealer.drop_last
    return ValueError(f"{samples} samples are too few for {batching.dealer.world_size} ranks{whole}")


def in_workers(
    reader: Dataset[Read], sampler: Iterable[Any] | None, reading: Reading
) -> Generator[Read, None, None]:
    loader = DataLoader(
        reader,
        batch_size=None,
        sampler=sampler,
        num_workers=reading.workers,
        collate_fn=cast(Any, _Message.of),
        pin_memory=reading.pins,
        # Without one of its own, it would draw from the generator that the model's dropout uses.
        generator=torch.Generator(),
    )
    # The pinning thread takes the current GPU, where it would otherwise start a context on GPU 0.
    # The seed for the workers is drawn on the default device, which must be the generator's.
    with torch.cuda.device(reading.device) if reading.pins else nullcontext(), torch.device("cpu"):
        messages = iter(loader)
    try:
        yield from map(_Message.opened, messages)
    finally:
        # After an error, the garbage collector would get to this late, and stall five seconds a worker.
        cast(Any, messages)._shutdown_workers()


@dataclass(frozen=True)
class _Message:
    """A batch on its way from a worker: its tensors in shared memory, and all else pickled."""

    raw: RawBatch
    rest: bytes
    is_pinned: bool = False

    @classmethod
    def of(cls, read: Read) -> _Message:
        # A failure to pickle is met here. In the worker's sending thread, it would hang the main process.
        lists = {name: column for name, column in read.raw.fields.items() if not isinstance(column, Tensor)}
        sequences = {
            name: spans.plain() if len(spans.data) > spans.lengths.sum() else spans
            for name, spans in read.raw.sequences.items()
        }
        raw = replace(read.raw, sequences=sequences, fields=read.raw.fields | {name: [] for name in lists})
        return cls(raw.map(Tensor.share_memory_), pickle.dumps((lists, read.stream)))

    def pin_memory(self) -> _Message:
        return _Message(self.raw.pin_memory(), self.rest, is_pinned=True)

    def opened(self) -> Read:
        lists, stream = pickle.loads(self.rest)
        # Shared memory holds an open file for as long as it lives, and users keep their labels.
        fields = {
            name: column.clone() if isinstance(column, Tensor) and not self.is_pinned else column
            for name, column in self.raw.fields.items()
        }
        return Read(replace(self.raw, fields=fields | lists), stream)
