"""Makes Accelerate, and so `Trainer`, pass the epoch on to our datasets on several GPUs as it does on one.

`DataLoaderShard.set_epoch` tells the dataset only if it found no sampler to tell inside a wrapped batch
sampler. On several processes, and in a resumed epoch, it finds one. Every epoch would then have the same
shifts and strands, and nothing else that `Trainer` calls reaches the dataset or the collator.
"""

from __future__ import annotations

import sys
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from gputok.data.datasets.base import SequenceDataset


def forward_epochs() -> None:
    """Changes nothing for other datasets, and imports nothing into a program that has no use for it."""
    if "accelerate" in sys.modules or ("transformers" in sys.modules and find_spec("accelerate")):
        _wrap_set_epoch()


@cache
def _wrap_set_epoch() -> None:
    kind = import_module("accelerate.data_loader").DataLoaderShard
    original = kind.set_epoch

    @wraps(original)
    def set_epoch(loader: Any, epoch: int) -> None:
        original(loader, epoch)
        if isinstance(loader.dataset, SequenceDataset):
            loader.dataset.set_epoch(epoch)

    kind.set_epoch = set_epoch
