"""Lets `set_epoch` reach the workers of a `DataLoader` that keeps them from one epoch to the next."""

from __future__ import annotations

import json
import os
from ctypes import c_char
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import Any

from gputok.data.draws import Draws

_BYTES = 128


class SharedEpoch:
    """The seed and the epoch of one dataset, in memory that the processes started from its own can read."""

    def __init__(self, dataset: object) -> None:
        self._text = RawArray(c_char, _BYTES)
        self._owner = os.getpid(), id(dataset)

    def belongs_to(self, dataset: object) -> bool:
        """A copy of the dataset, or a forked rank, has epochs of its own and must not write here."""
        return self._owner == (os.getpid(), id(dataset))

    def write(self, draws: Draws) -> None:
        self._text.value = f"[{draws.seed}, {draws.epoch}]".encode()

    def read(self) -> Draws | None:
        text = self._text.value
        return Draws(*json.loads(text)) if text else None

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Only a process that is just being started can be handed shared memory. Other copies get None.
        return super().__reduce_ex__(2) if get_spawning_popen() else (type(None), ())
