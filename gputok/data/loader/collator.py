"""A loader's batches from somebody else's `DataLoader`."""

from __future__ import annotations

import threading
import zlib
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from gputok.data.arguments import whole_number
from gputok.data.datasets.containers import taker_of
from gputok.data.datasets.epochs import epoch_of
from gputok.data.draws import Draws, keys_from
from gputok.data.integrations.stack import current_fetch
from gputok.data.loader.blocks import Block
from gputok.data.loader.build import AnyObjective, BatchBuilder
from gputok.data.loader.tokens import TokenEncoder
from gputok.data.objectives import Objective
from gputok.data.origins import sample_origin
from gputok.data.raw_batch import RawBatch, Stored, join_stored
from gputok.data.samples import Selection, from_samples, select
from gputok.encoding.inputs import biopython_types
from gputok.encoding.options import RowOptions
from gputok.io.arrays import Integers
from gputok.tokenizer import Tokenizer

_CPU = torch.device("cpu")


class _Drawn(threading.local):
    """A number for torch's generator to fill. Making a tensor and reading it take longer than the draw."""

    def __init__(self) -> None:
        self.number = array("q", [0])
        with torch.inference_mode(False):
            self.tensor = torch.frombuffer(self.number, dtype=torch.int64)


_drawn = _Drawn()


class Collator:
    """A `collate_fn`, and a `data_collator` for `Trainer`. It gives what a `Loader` would, on the CPU.

    Args:
        tok: The tokenizer, or `gputok.one_hot`, as in `Loader`.
        objective: Adds `labels`, as in `Loader`.
        sequence: The field or position to tokenize, or a tuple of them, as in `Loader`.
        text_pair: A second field or position, which makes a pair with `sequence`.
        aligned: The fields that have an entry for each character, as in `Loader`.
        seed: Makes the masks repeatable. In a `DataLoader` over a gputok dataset, they are then those of a
            `Loader` with this seed. By default they are drawn from torch's generator, as dropout is.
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
        tok: Tokenizer | Callable[..., torch.Tensor],
        objective: AnyObjective | None = None,
        *,
        sequence: str | int | tuple[str | int, ...] | None = None,
        text_pair: str | int | None = None,
        aligned: Mapping[str | int, float] | None = None,
        seed: int | None = None,
        **encoding_options: Unpack[RowOptions],
    ) -> None:
        if "device" in encoding_options:
            raise TypeError("a Collator runs in workers, so it takes no device. A Loader does")
        self._arguments: dict[str, Any] = {"tok": tok, "objective": objective, "seed": seed}
        self._arguments |= {
            "sequence": sequence,
            "text_pair": text_pair,
            "aligned": aligned,
            **encoding_options,
        }
        self._selection = Selection.of(sequence, text_pair)
        self._builder = BatchBuilder(tok, objective, self._selection, aligned, dict(encoding_options), _CPU)
        # The builder's encoder, if it does all that a batch of bare sequences needs.
        self._text_encoder: TokenEncoder | None = None
        is_plain = self._selection == Selection() and not aligned and isinstance(objective, Objective | None)
        if is_plain and isinstance(self._builder.encoder, TokenEncoder):
            self._text_encoder = self._builder.encoder
        self._needs_keys = objective is not None or encoding_options.get("truncation_side") == "random"  # type: ignore[comparison-overlap]
        self._seed = None if seed is None else whole_number("seed", seed, 0)
        self._calls = 0

    def __getstate__(self) -> dict[str, Any]:
        return {"arguments": self._arguments, "calls": self._calls}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Collator.__init__(self, **saved["arguments"])
        self._calls = saved["calls"]

    def __call__(self, samples: Sequence[Any]) -> Any:
        """A `Batch` of [B, L] tensors, or [1, T] if packed, with the samples' other fields."""
        is_list = type(samples) is list
        if (not is_list and isinstance(samples, (str, bytes, Mapping, *biopython_types()))) or not len(
            samples
        ):
            raise TypeError(
                "a Collator takes a list of one or more samples: give the DataLoader a batch_size"
            )
        if not is_list and (take := taker_of(samples)):
            samples = take(samples, np.arange(len(samples)))
        kinds = set(map(type, samples))
        are_bare = kinds in ({bytes}, {str})
        if self._text_encoder and are_bare:
            # Making a raw batch of so few samples would take as long as encoding them.
            texts = tuple(map(str.encode, samples) if str in kinds else samples)
            return self._text_encoder.encode_texts(texts, self._keys(texts, len(texts)))
        stored: Stored = frozenset()
        if not are_bare:
            stored = join_stored(sample_origin(sample).stored or None for sample in samples) or stored
        raw = self._select(from_samples(samples, stored), len(samples))
        indices, _ = identity = _identify(len(samples))
        keys = self._keys([next(iter(raw.sequences.values())).data.numpy().data], len(samples), identity)
        (built,) = self._builder.build(Block(raw, indices, keys, [0, len(samples)]))
        return next(iter(self._builder.finish(built, Draws(int(keys[0])), [0])))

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

    def _keys(
        self,
        parts: Sequence[bytes | memoryview],
        count: int,
        identity: tuple[Integers, int | None] | None = None,
    ) -> NDArray[np.uint64]:
        """`parts` have the samples' sequences end to end. The caller may have their `identity` already."""
        if not self._needs_keys:
            return np.zeros(count, np.uint64)
        if self._seed is None:
            _drawn.tensor.random_()
            return keys_from(_drawn.number[0] ^ _salt(parts, 512), count)
        indices, epoch = identity or _identify(count)
        if epoch is not None:
            return Draws(self._seed, epoch).bits("sample", indices)
        # A worker starts each epoch as a new copy of this collator, but with a new seed.
        self._calls, worker = self._calls + 1, get_worker_info()
        return (
            Draws(self._seed, self._calls)
            .part(worker.seed if worker else 0)
            .part(_salt(parts, 4096))
            .bits("sample", indices)
        )


def _salt(parts: Sequence[bytes | memoryview], size: int) -> int:
    """From both ends of a batch. Ranks are often seeded alike, and those with other samples need other masks.

    Tensor-parallel ranks have the same samples, and need the same masks.
    """
    first, last = parts[0], parts[-1]
    if len(parts) > 1 and min(len(first), len(last)) < size:
        first = last = b"".join(parts)
    return zlib.crc32(last[-size:], zlib.crc32(first[:size]))


def _identify(count: int) -> tuple[Integers, int | None]:
    """The samples' numbers, and their epoch if a gputok dataset gave them."""
    fetch = current_fetch()
    # A `collate_fn` around this one may have left samples out.
    if (
        fetch
        and fetch.indices is not None
        and len(fetch.indices) == count
        and (epoch := epoch_of(fetch)) is not None
    ):
        return np.array(fetch.indices, np.int64), epoch
    return np.arange(count), None
