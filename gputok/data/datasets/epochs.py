"""How a dataset learns the epoch, from which its shifts, crops and strands follow.

A `Loader` hands the epoch's `Draws` to `read`. `dataset[index]` takes no such argument, so it finds them in
one of two ways:

1. If a `Loader` is reading through a user's wrapper, they are those of its `LoaderCall`.
2. Otherwise the dataset's `EpochClock` has them. It shows what `set_epoch` said or, if the user has never
   called that, it moves on with each pass of a `DataLoader`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import Structure, c_char, c_uint64
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawValue
from typing import Any
from weakref import WeakKeyDictionary

from torch.utils.data import get_worker_info

from gputok.data.draws import Draws
from gputok.data.integrations import accelerate, lightning
from gputok.data.integrations.stack import Fetch, current_fetch
from gputok.data.raw_batch import Stored


@dataclass
class LoaderCall:
    """What passes between a loader and our datasets while a user's own code stands between them."""

    draws: Draws
    # The corpora that were read, which say what the wrapper's arrays of ids are.
    stored: Stored = frozenset()

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _loader_call.set(self)
        try:
            yield
        finally:
            _loader_call.reset(token)


_loader_call: ContextVar[LoaderCall | None] = ContextVar("loader_call", default=None)
current_loader_call = _loader_call.get


@dataclass
class _Pass:
    """One pass of a `DataLoader`, as one process sees it."""

    # The same in all the workers of a pass, and never 0.
    mark: int
    # The passes that this worker has served before, if it is a persistent one.
    earlier: int
    # The draws that each clock has given it, and what `set_epoch` had last said then.
    draws: dict[EpochClock, tuple[Draws, bytes]] = field(default_factory=dict)


_passes: WeakKeyDictionary[object, _Pass] = WeakKeyDictionary()
_passes_in_process: dict[int, Iterator[int]] = {}


def _pass_of(fetch: Fetch) -> _Pass:
    if (found := _passes.get(fetch.fetcher)) is None:
        number, worker = next(_passes_in_process.setdefault(os.getpid(), count())), get_worker_info()
        # torch gives the workers of a pass consecutive seeds.
        mark = hash((worker.seed - worker.id if worker else -1, number)) % (2**32 - 1) + 1
        found = _passes[fetch.fetcher] = _Pass(mark, number if worker else 0)
    return found


def epoch_of(fetch: Fetch) -> int | None:
    """The epoch in which our datasets are serving this pass. None if none has been read."""
    return next((draws.epoch for draws, _ in _pass_of(fetch).draws.values()), None)


def _framework_epochs() -> tuple[int | None, int | None]:
    """Accelerate's and Lightning's. Unlike a count of passes, they are right in a resumed run too."""
    return accelerate.current_epoch(), lightning.current_epoch()


class _Dial(Structure):
    # `latest` has the mark of the latest pass above its epoch. One word is never read half written.
    _fields_ = (("setting", c_char * 128), ("latest", c_uint64))


@lru_cache(16)
def _read_setting(text: bytes) -> tuple[Draws, bool]:
    seed, epoch, is_fixed = json.loads(text or b"[0, 0, false]")
    return Draws(seed, epoch), is_fixed


class EpochClock:
    """The seed and the epoch of one dataset, in memory that it shares with its workers."""

    def __init__(self, dataset: object, setting: bytes = b"", latest: int = 0) -> None:
        self._dial: Any = RawValue(_Dial, setting, latest)
        self._owner = os.getpid(), id(dataset)
        # A worker that is not forked gets the dial itself, and the framework's epoch, as it starts.
        self.is_inherited = False
        self._epochs_at_start: tuple[int | None, int | None] | None = None

    def of(self, dataset: object) -> EpochClock:
        """This clock or, for a copy of the dataset or a forked rank, a copy that runs on its own."""
        if self._owner == (os.getpid(), id(dataset)) or get_worker_info():
            return self
        return EpochClock(dataset, self._dial.setting, self._dial.latest)

    def __reduce__(self) -> tuple[Any, ...]:
        # Only a process that is just being started can be handed shared memory.
        if get_spawning_popen():
            return (
                EpochClock,
                (None,),
                vars(self) | {"is_inherited": True, "_epochs_at_start": _framework_epochs()},
            )
        return EpochClock, (None, self._dial.setting, self._dial.latest)

    def set(self, epoch: int, seed: int | None) -> None:
        """Only the user's own call fixes the epoch. A `Loader` and Accelerate set it for their own pass."""
        draws, is_fixed = _read_setting(self._dial.setting)
        is_fixed |= current_loader_call() is None and accelerate.current_epoch() is None
        setting = [int(draws.seed if seed is None else seed), int(epoch), is_fixed]
        self._dial.setting, self._dial.latest = json.dumps(setting).encode(), 0

    def draws(self) -> Draws:
        """Outside a `DataLoader`, those of the latest pass, so that `interval` agrees with its samples."""
        setting = self._dial.setting
        if (fetch := current_fetch()) is None:
            (draws, _), latest = _read_setting(setting), self._dial.latest
            return Draws(draws.seed, latest % 2**32) if latest else draws
        own = _pass_of(fetch)
        # Workers may start on a pass just before the user sets its epoch.
        given, said = own.draws.get(self, (None, b""))
        if given is None or said != setting:
            draws, is_fixed = _read_setting(setting)
            epoch = given.epoch if given and not is_fixed else self._start_pass(own, draws.epoch, is_fixed)
            own.draws[self] = (given := Draws(draws.seed, epoch)), setting
        return given

    def _start_pass(self, own: _Pass, given: int, is_fixed: bool) -> int:
        """`given` is the epoch of the latest `set_epoch`."""
        mark, latest = divmod(int(self._dial.latest), 2**32)
        prepared, running = self._epochs_at_start or _framework_epochs()
        if prepared is not None:
            # On one process Accelerate overrules the user's epoch, so it must not stand still on several.
            epoch = max(prepared + own.earlier, given * is_fixed)
        elif is_fixed:
            return given
        elif running is not None:
            epoch = running + own.earlier
        else:
            # Another worker of this pass may have moved the clock on already.
            epoch = latest + (mark != own.mark) if mark else given
        self._dial.latest = own.mark << 32 | epoch % 2**32
        return epoch
