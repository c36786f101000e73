"""From a raw batch to a `Batch`: tokenize its one sequence or pair, and apply the objective."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gputok.data.loader.budget import Budget
from gputok.data.loader.stored import StoredPlacer
from gputok.data.objectives import Objective
from gputok.data.raw_batch import RawBatch, Sequences, Stored
from gputok.encoding.batch import Batch
from gputok.encoding.options import Request
from gputok.tokenizer import Tokenizer, compiled_of

AnyObjective = Callable[..., Mapping[str, Any]]


class Encoded(NamedTuple):
    """A batch on the device. Only an objective of the user's own is still to come."""

    batch: Batch
    raw: RawBatch

    def tensors(self) -> Iterator[Tensor]:
        # The rows of an unpadded batch are views of one tensor, so the first stands for all.
        outputs = (value[0] if isinstance(value, list) else value for value in self.batch.values())
        return (value for value in outputs if isinstance(value, Tensor))


class BatchBuilder:
    """`encode` may run on a side stream, and `finish` then runs on the user's."""

    def __init__(
        self, tok: Tokenizer, objective: AnyObjective | None, options: dict[str, Any], is_pair: bool = False
    ) -> None:
        if not isinstance(tok, Tokenizer):
            raise TypeError(f"tok must be a gputok.Tokenizer, not {type(tok).__name__}: see from_hf")
        self._tok, self._compiled, self._objective = tok, compiled_of(tok), objective
        asked = self._compiled.encoder.request(options, is_pair)
        if objective is not None and (asked.numpy or asked.shape == "ragged"):
            raise ValueError("an objective needs input_ids as one tensor: keep padding, or pass packed=True")
        self._options = options
        self.request = self._fused(asked, has_text=True)
        self._placers: dict[Stored, StoredPlacer] = {}

    def placer(self, stored: Stored) -> StoredPlacer:
        """Raises unless ids from these corpora go with the tokenizer, the objective and the options."""
        if stored not in self._placers:
            if self.request.is_pair:
                raise ValueError(
                    "Shards hold finished rows of ids, which cannot be paired: leave out text_pair"
                )
            fuse = partial(self._fused, has_text=False)
            self._placers[stored] = StoredPlacer(self._compiled, stored, self._options, fuse)
        return self._placers[stored]

    def _fused(self, request: Request, has_text: bool) -> Request:
        """With the objective, if it is one that the kernels apply."""
        if not isinstance(self._objective, Objective):
            return request
        return replace(request, objective=self._objective.for_kernels(self._tok, has_text))

    def budget(self, max_tokens: int, stored: Stored) -> Budget:
        if self.request.overflow:
            raise ValueError(
                "max_tokens cannot foresee the rows of return_overflowing_tokens: use batch_size"
            )
        if stored and None not in stored:
            request, added = self.placer(stored).request, -self.placer(stored).ends
        else:
            request, added = (
                self.request,
                self._compiled.definition.pre_tokenizer.prefix_space * (1 + self.request.is_pair),
            )
        return Budget(
            max_tokens,
            packed=request.shape in ("packed", "ragged"),
            added=request.fixed + added,
            longest=request.fixed + request.budget if request.strategy else None,
            shortest=max(request.width, 1) if request.shape == "max_length" else 1,
            multiple=request.multiple,
        )

    def encode(self, raw: RawBatch, device: torch.device) -> Encoded:
        if raw.stored:
            ((name, rows),), placer = raw.sequences.items(), self.placer(raw.stored)
            if rows.are_text is not None:
                raw = replace(raw, sequences={name: (rows := placer.with_text_encoded(rows))})
            placer = placer.for_rows(rows)
        # torch's pinned allocator keeps a freed buffer until the copies that were queued from it are done.
        if any(sequences.data.device != device for sequences in raw.sequences.values()):
            raw = raw.to(device)
        parts = list(raw.sequences.values())
        sequences = Sequences.concatenate(parts) if self.request.is_pair else parts[0]
        keys = None if raw.keys is None else raw.keys.view(np.int64)
        if raw.stored:
            return Encoded(placer.place(sequences, keys), raw)
        return Encoded(self._compiled.encoder.encode(sequences.spans(), self.request, keys), raw)

    def finish(self, encoded: Encoded, seed: int) -> Batch:
        if self._objective is None or isinstance(self._objective, Objective):
            return encoded.batch
        generator = torch.Generator(encoded.batch["input_ids"].device).manual_seed(seed)
        return Batch(self._objective(encoded.batch, self._tok, generator=generator))
