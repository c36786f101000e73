"""From a dataset of sequences to model-ready batches on the device."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing, nullcontext
from dataclasses import asdict
from functools import cached_property, partial
from itertools import islice, pairwise
from typing import Any, Unpack, cast

import numpy as np
import torch
from torch import distributed
from torch.utils.data import DataLoader, IterableDataset

from gputok.data.arguments import whole_number
from gputok.data.datasets.adapter import adapt, declared_fingerprint
from gputok.data.datasets.base import RawDataset, not_resident
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.draws import Draws
from gputok.data.loader import state
from gputok.data.loader.assembly import Assembler, Parts
from gputok.data.loader.batching import AnyObjective
from gputok.data.loader.plan import Budget, CountPlan, Ranks, TokenPlan
from gputok.data.loader.prefetcher import Prefetcher
from gputok.data.loader.reading import MapReader, StreamReader, measure
from gputok.data.raw_batch import RawBatch
from gputok.data.samples import Selection
from gputok.encoding.options import RowOptions, indexed_device, resolve_device
from gputok.io.arrays import Integers
from gputok.tokenizer import Tokenizer

# Locating the resident windows of this many batches takes little longer than those of one.
_RESIDENT_BATCHES_AT_ONCE = 64


class Loader:
    """Model-ready batches on a device. Workers read bytes, and the main process tokenizes them there.

    Args:
        dataset: Map-style or iterable. A sample is a str or bytes, or a dict or tuple that holds one.
        tok: The tokenizer.
        batch_size: The samples in one rank's batch.
        max_tokens: Instead of `batch_size`, the most tokens in one rank's batch, padding included.
        objective: Adds `labels`. It is `MaskedLM`, `CausalLM`, or any `objective(batch, tok, generator=)`.
        shuffle: Gives each epoch its own order.
        seed: With the epoch, it decides the order, shifts, crops, strands and masks.
        num_workers: The processes that read samples. They change no batch.
        device: Where the batches are made. By default, the CPU.
        resident: Keeps the genome of `Windows` on the device, so that no sequence is read or copied.
        evaluation: Keeps the samples that giving every rank equally many batches would leave out.
        rank: This process's share of the samples. By default, its rank in the job.
        world_size: The number of shares. By default, the size of the job.
        **encoding_options: Those of a tokenizer's call, such as `truncation`, `max_length` and `packed`.

    Yields:
        A `Batch` of [B, L] tensors, or [1, T] if packed, with the samples' other fields. If the samples are
        tuples, a tuple with the `Batch` where the sequence stood.

    Raises:
        ValueError: The settings contradict each other, or `Shards` were made with another tokenizer.
        TypeError: An option is unknown, or a sample holds no sequence.
        MemoryError: A resident genome does not fit on the device.

    >>> from gputok.data import CausalLM
    >>> tok = Tokenizer.from_pretrained("dna")
    >>> loader = Loader(["ACGT", "GG", "T"], tok, batch_size=2, objective=CausalLM(), shuffle=True)
    >>> loader.load_state_dict(loader.state_dict())
    >>> for epoch in range(2):
    ...     loader.set_epoch(epoch)
    ...     print([len(batch.labels) for batch in loader])
    [2, 1]
    [2, 1]
    """

    def __init__(
        self,
        dataset: Any,
        tok: Tokenizer,
        *,
        sequence: str | int | tuple[str | int, ...] | None = None,
        text_pair: str | int | None = None,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        objective: AnyObjective | None = None,
        shuffle: bool = False,
        seed: int = 0,
        num_workers: int = 0,
        device: torch.device | str | int | None = None,
        resident: bool = False,
        evaluation: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        **encoding_options: Unpack[RowOptions],
    ) -> None:
        self._selection = Selection.of(sequence, text_pair)
        self._assembler = Assembler(tok, objective, self._selection, dict(encoding_options))
        self._builder = self._assembler.builder
        self.dataset = dataset
        # None for a stream.
        self._raw = None if _is_stream(dataset) else adapt(dataset)
        self._device = indexed_device(resolve_device("cpu" if device is None else device))
        if self._builder.request.numpy and self._device.type != "cpu":
            raise ValueError(f"return_tensors='np' gives host arrays: leave out device={str(device)!r}")
        self._shuffle = bool(shuffle)
        self._draws = Draws(whole_number("seed", seed, 0))
        self._num_workers = whole_number("num_workers", num_workers, 0)
        self._ranks = _find_ranks(rank, world_size, bool(evaluation))
        stored = None if self._raw is None else self._raw.stored
        if stored:
            self._builder.placer(stored)
        self._size: int | Budget
        if batch_size is not None and max_tokens is None:
            self._size = whole_number("batch_size", batch_size, 1)
        elif max_tokens is not None and batch_size is None:
            if stored is None and self._raw is not None and len(self._raw):
                stored = self._raw.read(np.zeros(1, np.int64), self._draws).stored
            self._size = self._builder.budget(
                whole_number("max_tokens", max_tokens, 1), stored or frozenset()
            )
        else:
            raise ValueError("pass either batch_size or max_tokens")
        self._latest_plan: tuple[Draws, CountPlan | TokenPlan] | None = None
        self._batches_done = 0
        self._resuming = False
        self._stream_is_spent = False
        self._prefetcher = Prefetcher(self._device)
        self._resident = self._upload() if resident else None
        self._arguments: dict[str, Any] = {
            "dataset": dataset,
            "tok": tok,
            "sequence": sequence,
            "text_pair": text_pair,
            "batch_size": batch_size,
            "max_tokens": max_tokens,
            "objective": objective,
            "shuffle": shuffle,
            "seed": seed,
            "num_workers": num_workers,
            "device": self._device,
            "resident": resident,
            "evaluation": evaluation,
            "rank": rank,
            "world_size": world_size,
            **encoding_options,
        }

    def __getstate__(self) -> dict[str, Any]:
        # A copy makes its own CUDA stream, tables and resident genome.
        return {
            "arguments": self._arguments,
            "place": (self._draws.epoch, self._batches_done, self._resuming),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Loader.__init__(self, **saved["arguments"])
        epoch, self._batches_done, self._resuming = saved["place"]
        self._draws = Draws(self._draws.seed, epoch)

    def _upload(self) -> RawDataset:
        if self._raw is None:
            raise not_resident(self.dataset)
        genomes = ResidentGenomes()
        resident = self._raw.resident(genomes)
        genomes.upload(self._device)
        return resident

    def __len__(self) -> int:
        """The batches that this rank gets in the current epoch, counted from its beginning."""
        if self._raw is None:
            raise TypeError("a Loader over an iterable dataset has no length")
        return len(self._plan(self._raw))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order and the draws. A loaded state keeps its place if this is its epoch."""
        if whole_number("epoch", epoch, 0) != self._draws.epoch:
            self._draws = Draws(self._draws.seed, int(epoch))
            self._batches_done, self._resuming = 0, False
        self._tell_dataset()

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out, as plain JSON data. It suits every rank."""
        settings: dict[str, Any] = {"seed": self._draws.seed, "shuffle": self._shuffle}
        settings |= {"world_size": self._ranks.world_size, "evaluation": self._ranks.keep_all}
        settings |= {"batch_size": None, "max_tokens": None}
        settings |= asdict(self._size) if isinstance(self._size, Budget) else {"batch_size": self._size}
        return {
            "format": state.FORMAT,
            "epoch": self._draws.epoch,
            "batches_done": self._batches_done,
            "samples": None if self._raw is None else len(self.dataset),
            "fingerprint": declared_fingerprint(self.dataset) if self._raw is None else self._raw.fingerprint,
            "settings": settings,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on where the state was saved.

        Raises:
            ValueError: It was saved from another dataset, or with settings that give other batches.
        """
        state.check_state(state_dict, self.state_dict(), self.dataset)
        batches_done = whole_number("batches_done", state_dict["batches_done"], 0)
        self.set_epoch(state_dict["epoch"])
        self._batches_done, self._resuming = batches_done, True

    def __iter__(self) -> Iterator[Any]:
        if not self._resuming:
            self._batches_done = 0
        self._tell_dataset()
        return self._batches(self._draws, self._batches_done)

    def _batches(self, draws: Draws, first: int) -> Iterator[Any]:
        self._resuming = False
        if self._raw is not None and not len(self) and not self._ranks.keep_all:
            raise ValueError(
                f"{len(self.dataset)} samples are too few for {self._ranks.world_size} ranks"
                if len(self.dataset)
                else "the dataset is empty"
            )
        with closing(self._encoded(draws, first)) as batches:
            for step, encoded in enumerate(batches, first):
                number = step * self._ranks.world_size + self._ranks.rank
                batch = self._assembler.finish(encoded, draws, number)
                self._batches_done = step + 1
                yield batch

    def _encoded(self, draws: Draws, first: int) -> Generator[Parts, None, None]:
        """This rank's batches, as ids on the device."""
        if self._raw is not None:
            reader, plan = MapReader(self._raw, draws, self._selection), self._plan(self._raw)
            if self._resident is None:
                return self._load(reader, plan.batches(first), self._num_workers)
            self._resident.set_epoch(draws.epoch, draws.seed)
            return self._deliver(
                _read_ahead(MapReader(self._resident, draws, self._selection), plan.batches(first))
            )
        # Several workers would repeat a stream that does not split itself, and reorder one that does.
        workers = min(self._num_workers, 1)
        if isinstance(self.dataset, Iterator):
            if self._stream_is_spent:
                raise ValueError("the dataset is an iterator, which gives one pass. Use Records, or a list")
            # A forked copy would share its file position with this process.
            self._stream_is_spent, workers = True, 0
        stream = StreamReader(
            self.dataset, draws, self._selection, self._size, self._shuffle, self._ranks, first
        )
        return self._load(stream, None, workers)

    def _deliver(self, raws: Iterable[RawBatch]) -> Generator[Parts, None, None]:
        yield from self._prefetcher.deliver(raws, partial(self._assembler.encode, device=self._device))

    def _load(
        self, reader: MapReader | StreamReader, sampler: Iterable[Integers] | None, workers: int
    ) -> Generator[Parts, None, None]:
        on_gpu = self._device.type == "cuda"
        loader = DataLoader(
            reader,
            batch_size=None,
            sampler=sampler,
            num_workers=workers,
            collate_fn=_unchanged,
            pin_memory=on_gpu,
            # Without one of its own, it would draw from the generator that the model's dropout uses.
            generator=torch.Generator(),
        )
        # The pinning thread takes the current GPU, where it would otherwise start a context on GPU 0.
        # The seed for the workers is drawn on the default device, which must be the generator's.
        with torch.cuda.device(self._device) if on_gpu else nullcontext(), torch.device("cpu"):
            raws = iter(loader)
        try:
            yield from self._deliver(raws)
        finally:
            # After an error, the garbage collector would get to this late, and stall five seconds a worker.
            if workers:
                cast(Any, raws)._shutdown_workers()

    def _plan(self, raw: RawDataset) -> CountPlan | TokenPlan:
        if self._latest_plan is None or self._latest_plan[0] != self._draws:
            self._latest_plan = (self._draws, self._make_plan(raw, self._draws if self._shuffle else None))
        return self._latest_plan[1]

    def _make_plan(self, raw: RawDataset, shuffle: Draws | None) -> CountPlan | TokenPlan:
        if not isinstance(self._size, Budget):
            return CountPlan(len(raw), self._size, shuffle, self._ranks)
        if raw.fixed_length is not None:
            cost = int(self._size.costs(np.array([raw.fixed_length]))[0])
            return CountPlan(len(raw), self._size.max_tokens // cost, shuffle, self._ranks)
        return TokenPlan(self._lengths, self._size, shuffle, self._ranks)

    @cached_property
    def _lengths(self) -> Integers:
        assert self._raw is not None
        return measure(self._raw, Draws(self._draws.seed), self._selection)

    def _tell_dataset(self) -> None:
        if self._raw is not None:
            self._raw.set_epoch(self._draws.epoch, self._draws.seed)
        elif hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(self._draws.epoch)


def _read_ahead(reader: MapReader, batches: Iterator[Integers]) -> Iterator[RawBatch]:
    while block := list(islice(batches, _RESIDENT_BATCHES_AT_ONCE)):
        raw = reader[np.concatenate(block)]
        for start, end in pairwise(np.cumsum([0, *map(len, block)]).tolist()):
            yield raw.take(slice(start, end))


def _unchanged(raw: Any) -> Any:
    return raw


def _is_stream(dataset: Any) -> bool:
    if isinstance(dataset, str | bytes | os.PathLike):
        raise TypeError("a Loader takes a dataset. For a file, pass Records(path) or Windows(path, length)")
    if (
        isinstance(dataset, Sized)
        and hasattr(dataset, "__getitem__")
        and not isinstance(dataset, IterableDataset)
    ):
        return False
    if not isinstance(dataset, Iterable):
        raise TypeError(
            f"a dataset needs __len__ and __getitem__, or __iter__: {type(dataset).__name__} has not"
        )
    return True


def _find_ranks(rank: int | None, world_size: int | None, evaluation: bool) -> Ranks:
    if distributed.is_available() and distributed.is_initialized():
        found_rank, found_size = distributed.get_rank(), distributed.get_world_size()
    elif "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        found_rank, found_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    else:
        found_rank, found_size = 0, 1
    world_size = whole_number("world_size", found_size if world_size is None else world_size, 1)
    if rank is None and world_size not in (1, found_size):
        raise ValueError(f"{world_size=} is not the size of this job, so pass rank too")
    rank = whole_number("rank", found_rank % world_size if rank is None else rank, 0)
    if rank >= world_size:
        raise ValueError(f"{rank=} must be below {world_size=}")
    return Ranks(rank, world_size, keep_all=evaluation)
