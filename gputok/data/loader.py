"""From a dataset of sequences to model-ready batches on the device."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing, nullcontext
from dataclasses import asdict
from functools import cached_property
from typing import Any, cast

import torch
from torch import distributed
from torch.utils.data import DataLoader, IterableDataset

from gputok.data import state
from gputok.data.arguments import whole_number
from gputok.data.dataset import SequenceDataset
from gputok.data.draws import Draws, Integers
from gputok.data.finishing import AnyObjective, Encoded, Finisher
from gputok.data.parcel import pack, pack_ids
from gputok.data.plan import Budget, CountPlan, Ranks, TokenPlan
from gputok.data.reading import MapReader, StreamReader, measure
from gputok.data.resident import ResidentGenome
from gputok.data.stored import stored_template
from gputok.data.transfer import Conveyor
from gputok.data.windows import Windows
from gputok.encoding.options import indexed_device, resolve_device
from gputok.tokenizer import Tokenizer


class Loader:
    """Batches of ids on `device`. Workers read bytes, and the main process tokenizes them there.

    `dataset` is map-style or iterable, and gives str, bytes, or dicts or tuples that hold one. Give either
    `batch_size` or `max_tokens`, each for one rank. `resident` keeps the genome of a `Windows` on the device.
    Ranks get disjoint samples and equally many batches; `evaluation` keeps any sample that this would lose.
    Any other keyword is an option of `Tokenizer.encode_bytes`.
    """

    def __init__(
        self,
        dataset: Any,
        tok: Tokenizer,
        *,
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
        **encoding_options: Any,
    ) -> None:
        if not isinstance(tok, Tokenizer):
            raise TypeError(f"tok must be a gputok.Tokenizer, not {type(tok).__name__}: see from_hf")
        self.dataset = dataset
        self._is_stream = _is_stream(dataset)
        if resident and not isinstance(dataset, Windows):
            raise ValueError(f"resident=True needs Windows over a genome, not {type(dataset).__name__}")
        self._device = indexed_device(resolve_device("cpu" if device is None else device))
        self._shuffle = bool(shuffle)
        self._draws = Draws(whole_number("seed", seed, 0))
        self._num_workers = whole_number("num_workers", num_workers, 0)
        self._ranks = _find_ranks(rank, world_size, bool(evaluation))
        template = stored_template(dataset, tok)
        self._pack = pack if template is None else pack_ids
        self._finisher = Finisher(tok, objective, encoding_options, self._device, template)
        self._size: int | Budget
        if batch_size is not None and max_tokens is None:
            self._size = whole_number("batch_size", batch_size, 1)
        elif max_tokens is not None and batch_size is None:
            self._size = self._finisher.budget(whole_number("max_tokens", max_tokens, 1))
        else:
            raise ValueError("pass either batch_size or max_tokens")
        self._latest_plan: tuple[Draws, CountPlan | TokenPlan] | None = None
        self._batches_done = 0
        self._resuming = False
        self._stream_is_spent = False
        self._conveyor = Conveyor(self._device)
        self._resident = ResidentGenome(dataset, self._device) if resident else None

    def __len__(self) -> int:
        """The batches that this rank gets in the current epoch, counted from its beginning."""
        if self._is_stream:
            raise TypeError("a Loader over an iterable dataset has no length")
        return len(self._plan())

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
            "samples": None if self._is_stream else len(self.dataset),
            "fingerprint": self._fingerprint,
            "settings": settings,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on where the state was saved."""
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
        if not self._is_stream and not len(self) and not self._ranks.keep_all:
            raise ValueError(
                f"{len(self.dataset)} samples are too few for {self._ranks.world_size} ranks"
                if len(self.dataset)
                else "the dataset is empty"
            )
        with closing(self._encoded(draws, first)) as batches:
            for step, encoded in enumerate(batches, first):
                number = step * self._ranks.world_size + self._ranks.rank
                batch = self._finisher.finish(encoded, draws.key("objective", number))
                self._batches_done = step + 1
                yield batch

    def _encoded(self, draws: Draws, first: int) -> Generator[Encoded, None, None]:
        """This rank's batches, as ids on the device."""
        reader = MapReader(self.dataset, draws, self._pack)
        if self._resident:
            return self._gather(self._resident, reader, first)
        if not self._is_stream:
            return self._load(reader, self._plan().batches(first), self._num_workers)
        # Several workers would repeat a stream that does not split itself, and reorder one that does.
        workers = min(self._num_workers, 1)
        if isinstance(self.dataset, Iterator):
            if self._stream_is_spent:
                raise ValueError("the dataset is an iterator, which gives one pass. Use Records, or a list")
            # A forked copy would share its file position with this process.
            self._stream_is_spent, workers = True, 0
        stream = StreamReader(self.dataset, draws, self._size, self._shuffle, self._ranks, first)
        return self._load(stream, None, workers)

    def _gather(
        self, resident: ResidentGenome, reader: MapReader, first: int
    ) -> Generator[Encoded, None, None]:
        plan = self._plan()
        if not self._finisher.has_inspected and first < len(plan):
            self._finisher.inspect(reader[next(plan.batches(first))])
        parcels = resident.gather(plan.batches(first), reader.draws)
        # Each parcel is asked for inside `prepare`, so that it too is made on the side stream.
        yield from self._conveyor.deliver(
            range(first, len(plan)), lambda _: self._finisher.encode(next(parcels))
        )

    def _load(
        self, reader: MapReader | StreamReader, sampler: Iterable[Integers] | None, workers: int
    ) -> Generator[Encoded, None, None]:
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
            parcels = iter(loader)
        try:
            yield from self._conveyor.deliver(map(self._finisher.inspect, parcels), self._finisher.encode)
        finally:
            # After an error, the garbage collector would get to this late, and stall five seconds a worker.
            if workers:
                cast(Any, parcels)._shutdown_workers()

    def _plan(self) -> CountPlan | TokenPlan:
        if self._latest_plan is None or self._latest_plan[0] != self._draws:
            self._latest_plan = (self._draws, self._make_plan(self._draws if self._shuffle else None))
        return self._latest_plan[1]

    def _make_plan(self, shuffle: Draws | None) -> CountPlan | TokenPlan:
        if not isinstance(self._size, Budget):
            return CountPlan(len(self.dataset), self._size, shuffle, self._ranks)
        if isinstance(self.dataset, Windows):
            cost = int(self._size.costs(self.dataset.lengths[:1])[0])
            return CountPlan(len(self.dataset), self._size.max_tokens // cost, shuffle, self._ranks)
        return TokenPlan(self._lengths, self._size, shuffle, self._ranks)

    @cached_property
    def _lengths(self) -> Integers:
        return measure(self.dataset, Draws(self._draws.seed))

    @cached_property
    def _fingerprint(self) -> str | None:
        return state.fingerprint(self.dataset)

    def _tell_dataset(self) -> None:
        if isinstance(self.dataset, SequenceDataset):
            self.dataset.set_epoch(self._draws.epoch, self._draws.seed)
        elif hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(self._draws.epoch)


def _unchanged(parcel: Any) -> Any:
    return parcel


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
