"""What a contestant is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.compare.workloads import Workload


class CannotRun(Exception):
    """The message says why."""


class Facts(NamedTuple):
    vocab: dict[str, int]
    ascii_ids: list[int]
    before: list[int]
    after: list[int]
    pad: int
    unknown: int


class Task(NamedTuple):
    workload: Workload
    file: Path  # a tokenizer.json
    facts: Facts
    sample: list[str]

    def ids_of(self, texts: list[str]) -> np.ndarray:
        """The input for decoding: equally long texts of one id a character, in their template."""
        body = np.array(self.facts.ascii_ids)[np.frombuffer("".join(texts).encode(), np.uint8)]
        ends = [np.tile(end, (len(texts), 1)) for end in (self.facts.before, self.facts.after)]
        return np.hstack([ends[0], body.reshape(len(texts), -1), ends[1]])


class Entry(NamedTuple):
    """`run` is timed. It gives int64 ids and a mask, as tensors or arrays, or else the decoded texts."""

    run: Callable[[Any], Any]
    # Turns a batch of texts into the argument of `run`, off the clock.
    stage: Callable[[list[str]], Any] = lambda texts: texts


def padded(flat: np.ndarray, lengths: np.ndarray, pad: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows that lie end to end, as int64 ids and mask."""
    width = int(lengths.max())
    if lengths.min() == width:
        ids = flat.reshape(-1, width).astype(np.int64, copy=False)
        return ids, np.ones_like(ids)
    mask = np.arange(width) < lengths[:, None]
    ids = np.full(mask.shape, pad, np.int64)
    ids[mask] = flat
    return ids, mask.astype(np.int64)
