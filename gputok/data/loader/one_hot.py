"""`gputok.one_hot` in the place of a tokenizer."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gputok.bases import one_hot, one_hot_of_spans
from gputok.data.loader.alignment import Alignment
from gputok.data.loader.blocks import Block
from gputok.data.loader.budget import Budget
from gputok.data.raw_batch import Sequences, Stored
from gputok.encoding.batch import Batch
from gputok.encoding.letters import INSERTIONS, starts_like_protein
from gputok.encoding.sizes import require_mostly_filled
from gputok.io.arrays import Integers
from gputok.kernels.device import upload

# A protein all but surely has one of these residues, which are no nucleotide's code, among so many.
_IS_RESIDUE, _PROBED = np.isin(np.arange(256), list(b"EFILPQefilpq")), np.arange(32)


def is_one_hot(tok: object) -> bool:
    return (tok.func if isinstance(tok, partial) else tok) is one_hot


class OneHotEncoder:
    """Stands in for `TokenEncoder`."""

    def __init__(
        self, tok: Any, objective: object, options: dict[str, Any], is_pair: bool, device: torch.device
    ) -> None:
        given = dict.fromkeys(options, True) | {"objective": objective is not None, "text_pair": is_pair}
        for name in filter(given.get, given):
            raise ValueError(f"one_hot gives no tokens, so it takes no {name}: leave that out")
        self._settings: dict[str, Any] = getattr(tok, "keywords", {})
        if getattr(tok, "args", ()) or self._settings.keys() - {"channels_first", "dtype"}:
            raise TypeError(
                "a partial of one_hot may set only channels_first and dtype; the loader sets the rest"
            )
        self._device, self.is_native = device, device.type == "cpu"

    def require_case(self, a3m: str) -> None:
        raise ValueError(f"{a3m} {INSERTIONS}")

    def placer(self, stored: Stored) -> None:
        raise ValueError("one_hot needs bases, and Shards hold ids: read the genome with Windows")

    def budget(self, max_tokens: int, stored: Stored) -> Budget:
        return Budget(max_tokens, packed=False)

    def batches_at_once(self, block: Block) -> int:
        return block.batches_in_cache() if self.is_native else 1

    def encode_unread(self, block: Block) -> None:
        """One-hot rows are always read before they are written."""

    def _require_bases(self, sequences: Sequences, stored: Stored) -> None:
        if stored:
            self.placer(stored)
        if _has_protein(sequences):
            raise ValueError("one_hot has channels only for bases, and these are proteins: use a tokenizer")

    def encode_many(
        self, sequences: Sequences, stored: Stored, keys: NDArray[np.uint64], bounds: list[int]
    ) -> tuple[Iterator[Batch], Batch]:
        """On the CPU. Each batch is written when it is taken."""
        self._require_bases(sequences, stored)
        spans = np.array(sequences.columns(), np.int64)
        parts = [(spans[:, first:end].copy(), _width(spans[1, first:end])) for first, end in pairwise(bounds)]
        tensors = (one_hot_of_spans(sequences.data, own, width, **self._settings) for own, width in parts)
        return (Batch(sequence=tensor) for tensor in tensors), Batch()

    def encode(self, sequences: Sequences, stored: Stored, keys: NDArray[np.uint64]) -> Batch:
        lengths = sequences.lengths
        if self.is_native:
            return next(self.encode_many(sequences, stored, keys, [0, len(lengths)])[0])
        self._require_bases(sequences, stored)
        width = _width(lengths)
        # Only the bytes are sent, which are a sixteenth of the batch.
        plain = sequences.plain()
        data = upload(plain.data.numpy(), self._device) if plain.data.is_cpu else plain.data
        if np.array_equal(plain.starts, np.arange(len(lengths)) * width) and lengths.min() == width:
            return Batch(sequence=one_hot(data.view(len(lengths), width), **self._settings))
        starts, sent_lengths = upload(np.stack([plain.starts, lengths]), self._device)
        sources = (starts[:, None] + torch.arange(width, device=self._device)).clamp_(max=len(data) - 1)
        return Batch(sequence=one_hot(data.take(sources), sent_lengths, **self._settings))

    def align(self, sequences: Sequences, keys: NDArray[np.uint64]) -> Alignment:
        return Alignment.of_characters(sequences.lengths)


def _width(lengths: Integers) -> int:
    width = int(lengths.max())
    require_mostly_filled(len(lengths), width, int(lengths.sum()), "batch by max_tokens, or in windows")
    return width


def _has_protein(sequences: Sequences) -> bool:
    if sequences.alphabet is not None or not len(sequences.data):
        return starts_like_protein(sequences.alphabet or b"")
    data, starts, lengths = sequences.data.numpy(), sequences.starts, sequences.lengths
    # A few letters of each row rule out nearly all DNA, with no Python work for the row.
    rows = _IS_RESIDUE[data.take(starts[:, None] + _PROBED, mode="clip")].any(1).nonzero()[0]
    return any(starts_like_protein(data.data[starts[row] :][: lengths[row]]) for row in rows)
