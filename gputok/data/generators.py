"""The global generators of `random`, NumPy and torch, lent to a user's dataset and then put back."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class States(NamedTuple):
    python: tuple[Any, ...]
    numpy: Any
    torch: Tensor

    @classmethod
    def current(cls) -> States:
        return cls(random.getstate(), np.random.get_state(), torch.default_generator.get_state())

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.default_generator.set_state(self.torch)

    def are_current(self) -> bool:
        now = States.current()
        same_numpy = now.numpy[2:] == self.numpy[2:] and now.numpy[1].tobytes() == self.numpy[1].tobytes()
        return now.python == self.python and same_numpy and torch.equal(now.torch, self.torch)


def seed_generators(key: int) -> None:
    random.seed(key)
    # With one seed, Python's and NumPy's generators could give related numbers.
    np.random.seed(key >> 31)
    torch.default_generator.manual_seed(key)


class PrivateGenerators:
    """States that run on from one use to the next, and that the rest of the program never sees."""

    def __init__(self) -> None:
        self._own: States | None = None

    @contextmanager
    def swapped_in(self, key: int | None) -> Iterator[None]:
        """With a key, they start anew from it."""
        outer = States.current()
        if key is not None:
            seed_generators(key)
        elif self._own is not None:
            self._own.restore()
        try:
            yield
        finally:
            self._own = States.current()
            outer.restore()
