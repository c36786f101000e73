"""A loader's batches from somebody else's `DataLoader`."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from gputok.data.arguments import whole_number
from gputok.data.datasets.containers import taker_of
from gputok.data.draws import Draws
from gputok.data.fields import collate_fields
from gputok.data.loader.accelerate_epochs import forward_epochs
from gputok.data.loader.assembly import Assembler
from gputok.data.loader.batching import AnyObjective
from gputok.data.origins import Origin, sample_origin
from gputok.data.raw_batch import RawBatch, join_stored
from gputok.data.samples import Selection, from_samples, select
from gputok.encoding.inputs import biopython_types
from gputok.encoding.options import RowOptions
from gputok.tokenizer import Tokenizer

_CPU = torch.device("cpu")
_SALT_BYTES = 4096


class Collator:
    """A `collate_fn`, and a `data_collator` for `Trainer`. It gives what a `Loader` would, on the CPU.

    Args:
        tok: The tokenizer.
        objective: Adds `labels`, as in `Loader`.
        sequence: The field or position to tokenize, or a tuple of them, as in `Loader`.
        text_pair: A second field or position, which makes a pair with `sequence`.
        seed: Makes the masks repeatable. Over a gputok dataset whose `set_epoch` has been called, they are
            then those of a `Loader` with this seed, and a resumed run repeats them. By default they are
            drawn from torch's generator, as dropout is.
        **encoding_options: Those of a tokenizer's call, such as `truncation`, `max_length` and `packed`.

    Raises:
        ValueError: The settings contradict each other, or `Shards` were made with another tokenizer.
        TypeError: An option is unknown, or a sample holds no sequence.

    >>> from torch.utils.data import DataLoader
    >>> from gputok.data import CausalLM
    >>> collator = Collator(Tokenizer.from_pretrained("dna"), CausalLM())
    >>> (batch,) = DataLoader(["ACG", "T"], batch_size=2, collate_fn=collator)
    >>> batch.labels.tolist()
    [[2, 5, 6, 7, 3], [2, 8, 3, -100, -100]]
    """

    def __init__(
        self,
        tok: Tokenizer,
        objective: AnyObjective | None = None,
        *,
        sequence: str | int | tuple[str | int, ...] | None = None,
        text_pair: str | int | None = None,
        seed: int | None = None,
        **encoding_options: Unpack[RowOptions],
    ) -> None:
        if "device" in encoding_options:
            raise TypeError("a Collator runs in workers, so it takes no device. A Loader does")
        self._arguments: dict[str, Any] = {"tok": tok, "objective": objective, "seed": seed}
        self._arguments |= {"sequence": sequence, "text_pair": text_pair, **encoding_options}
        self._selection = Selection.of(sequence, text_pair)
        self._assembler = Assembler(tok, objective, self._selection, dict(encoding_options))
        self._has_objective = objective is not None
        self._seed = None if seed is None else whole_number("seed", seed, 0)
        self._calls = 0
        forward_epochs()

    def __getstate__(self) -> dict[str, Any]:
        return {"arguments": self._arguments, "calls": self._calls}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Collator.__init__(self, **saved["arguments"])
        self._calls = saved["calls"]

    def __call__(self, samples: Sequence[Any]) -> Any:
        """A `Batch` of [B, L] tensors, or [1, T] if packed, with the samples' other fields."""
        if isinstance(samples, (str, bytes, Mapping, *biopython_types())) or not len(samples):
            raise TypeError(
                "a Collator takes a list of one or more samples: give the DataLoader a batch_size"
            )
        if take := taker_of(samples):
            samples = take(samples, np.arange(len(samples)))
        origins = list(map(sample_origin, samples))
        stored = join_stored(origin.stored or None for origin in origins) or frozenset()
        raw = collate_fields(self._select(from_samples(samples, stored), len(samples)))
        keys = self._keys(raw, origins)
        raw = RawBatch(raw.sequences, raw.fields, raw.form, raw.stored, keys, raw.marks)
        return self._assembler.finish(self._assembler.encode(raw, _CPU), Draws(int(keys[0])), 0)

    def _select(self, raw: RawBatch, count: int) -> RawBatch:
        try:
            return select(raw, self._selection, range(count))
        except ValueError as error:
            if raw.form != "dict":
                raise
            hint = (
                "Trainer removes the fields that its model does not take, unless remove_unused_columns=False"
            )
            raise ValueError(f"{error}. {hint}") from None

    def _keys(self, raw: RawBatch, origins: list[Origin]) -> NDArray[np.uint64]:
        if not self._has_objective:
            return np.zeros(len(origins), np.uint64)
        places = [origin.place for origin in origins if origin.place]
        if self._seed is not None and len(places) == len(origins):
            return Draws(self._seed, places[0][0]).bits("sample", np.array([index for _, index in places]))
        self._calls += 1
        if self._seed is None:
            draws = Draws(int(torch.randint(2**62, (), device="cpu")))
        else:
            # A worker starts each epoch as a new copy of this collator, but with a new seed.
            worker = get_worker_info()
            draws = Draws(self._seed, self._calls).part(worker.seed if worker else 0)
        # Ranks are often seeded alike. Those with other samples need other masks, and tensor-parallel ranks,
        # which have the same samples, the same masks.
        data = next(iter(raw.sequences.values())).data.numpy()
        salt = zlib.crc32(
            data[:_SALT_BYTES].tobytes() + data[-_SALT_BYTES:].tobytes() + repr(places).encode()
        )
        return draws.part(salt).bits("sample", np.arange(len(origins)))
