"""From the sequences of a batch to ids, with an objective that the kernels apply."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gputok.data.loader.alignment import Alignment
from gputok.data.loader.blocks import Block
from gputok.data.loader.budget import Budget
from gputok.data.loader.stored import StoredPlacer, sent_to
from gputok.data.objectives import CausalLM, Objective
from gputok.data.raw_batch import Sequences, Stored
from gputok.encoding.batch import Batch
from gputok.encoding.letters import INSERTIONS
from gputok.encoding.many import expect_all, place_each, place_expected, tokenize_all
from gputok.encoding.options import Request
from gputok.io.arrays import Integers
from gputok.kernels.contract import Spans
from gputok.kernels.device import lend_rows
from gputok.tokenizer import Tokenizer, data_path_of

# The most that a GPU encodes in one call. The ids, mask and labels take 24 bytes a cell, so this is 192 MiB.
_GPU_CELLS = (192 << 20) // 24
# Shorter rows, and smaller batches, are read faster all at once than row by row.
_SHORTEST_UNREAD_ROW, _SMALLEST_UNREAD_BATCH = 2000, 64_000
# A thread takes whole unread rows, so longer ones than this must be enough to go round.
_LONG_ROW = 1 << 16
# A wrong guess wastes about what several right ones gain.
_MISSES_PER_HIT = 1 / 8


class TokenEncoder:
    def __init__(
        self, tok: Tokenizer, objective: object, options: dict[str, Any], is_pair: bool, device: torch.device
    ) -> None:
        if not isinstance(tok, Tokenizer):
            raise TypeError(
                f"tok must be a gputok.Tokenizer or gputok.one_hot, not {type(tok).__name__}: see from_hf"
            )
        self._tok, self._compiled, self._objective, self._device = tok, data_path_of(tok), objective, device
        self._cuts_at_random = options.get("truncation_side") == "random"
        self._options = options | {"truncation_side": None} if self._cuts_at_random else options
        asked = self._compiled.encoder.request(self._options, is_pair)
        if objective is not None and (asked.numpy or asked.shape == "ragged"):
            raise ValueError("an objective needs input_ids as one tensor: keep padding, or pass packed=True")
        if asked.numpy and device.type != "cpu":
            raise ValueError(f"return_tensors='np' gives host arrays: leave out device={str(device)!r}")
        if self._cuts_at_random and (asked.overflow or not asked.strategy):
            raise ValueError(
                "truncation_side='random' needs truncation=True, and no return_overflowing_tokens"
            )
        self.request = self._completed(asked, has_text=True)
        self.is_native = self._compiled.encoder.backends.name_on(device) == "native" and device.type == "cpu"
        # How many more of `encode_unread`'s guesses may fail. Below 0, it guesses no more.
        self._spare_misses = 2.0
        self._placers: dict[Stored, StoredPlacer] = {}
        # Whether a GPU may take several batches as one. That needs a row for each sample, all of one width.
        self._may_join = asked.shape in ("longest", "max_length") and not (asked.overflow or asked.numpy)

    def _completed(self, request: Request, has_text: bool) -> Request:
        """With what only a loader can ask for."""
        fused = (
            self._objective.for_kernels(self._tok, has_text)
            if isinstance(self._objective, Objective)
            else None
        )
        device = None if self._device.type == "cpu" else self._device
        return replace(request, objective=fused, cuts_at_random=self._cuts_at_random, device=device)

    def require_case(self, a3m: str) -> None:
        if self._compiled.source.case is None:
            raise ValueError(f'{a3m} {INSERTIONS}, or load the tokenizer with case="upper" or case="keep"')

    def placer(self, stored: Stored) -> StoredPlacer:
        """Raises unless ids from these corpora go with the tokenizer, the objective and the options."""
        if stored not in self._placers:
            if self.request.is_pair:
                raise ValueError(
                    "Shards hold finished rows of ids, which cannot be paired: leave out text_pair"
                )
            complete = partial(self._completed, has_text=False)
            self._placers[stored] = StoredPlacer(self._compiled, stored, self._options, complete)
        return self._placers[stored]

    def budget(self, max_tokens: int, stored: Stored) -> Budget:
        if self.request.overflow:
            raise ValueError(
                "max_tokens cannot foresee the rows of return_overflowing_tokens: use batch_size"
            )
        request = self.request
        added = self._compiled.definition.pre_tokenizer.prefix_space * (1 + request.is_pair)
        if stored and None not in stored:
            request, added = self.placer(stored).request, -self.placer(stored).ends
        return Budget(
            max_tokens,
            packed=request.shape in ("packed", "ragged"),
            added=request.fixed + added,
            longest=request.fixed + request.budget if request.strategy else None,
            shortest=max(request.width, 1) if request.shape == "max_length" else 1,
            multiple=request.multiple,
        )

    def batches_at_once(self, block: Block) -> int:
        """How many of the block's batches `encode_many` should get in a call."""
        request, raw = self.request, block.raw
        if self.is_native:
            return 1 if request.is_pair else block.batches_in_cache()
        lengths = [sequences.lengths for sequences in raw.sequences.values()]
        if not self._may_join or (
            request.shape == "longest" and any((own != own[0]).any() for own in lengths)
        ):
            return 1
        cells = block.bounds[1] * max(request.width, *(int(own.max()) for own in lengths), 1) * len(lengths)
        return max(1, _GPU_CELLS // cells)

    def encode(
        self, sequences: Sequences, stored: Stored, keys: NDArray[np.uint64], pads: bool = True
    ) -> Batch:
        """A pair's second texts follow all its first. Without `pads`, rows of several widths are an error."""
        spans, request, row_keys, _ = self._prepare(sequences, stored, keys, [])
        encoder, request = self._compiled.encoder, request if pads else request.without_padding
        if not stored:
            return self._marked(encoder.encode(spans, request, row_keys))
        ids = spans if self.is_native else sent_to(spans, self._device)
        return self._marked(encoder.place_stored(ids, request, row_keys))

    def encode_texts(self, texts: tuple[bytes, ...], keys: NDArray[np.uint64]) -> Batch:
        return self._marked(self._compiled.encoder.encode(texts, self.request, keys.view(np.int64)))

    def encode_many(
        self, sequences: Sequences, stored: Stored, keys: NDArray[np.uint64], bounds: list[int]
    ) -> tuple[Iterator[Batch], Batch]:
        """The batches that `encode` would give one by one; and on a GPU, the outputs that hold their memory.

        A ValueError may only mean that they cannot be encoded together.
        """
        if self.is_native:
            spans, request, row_keys, bounds = self._prepare(sequences, stored, keys, bounds)
            tokens = tokenize_all(self._compiled.encoder, spans, bool(stored), request)
            batches = place_each(self._compiled.encoder, tokens, request, row_keys, bounds)
            return map(self._marked, batches) if request.shape == "packed" else batches, Batch()
        # If this fails, the rows of later blocks are likely to differ in width too.
        self._may_join = False
        whole = self.encode(sequences, stored, keys, pads=self.request.shape == "max_length")
        self._may_join = True
        columns = [lend_rows(tensor, bounds) for tensor in whole.values()]
        return (Batch(zip(whole, parts, strict=True)) for parts in zip(*columns, strict=True)), whole

    def encode_unread(self, block: Block) -> Iterator[Batch] | None:
        """The batches that `encode` would give, with each row read only as it is written; or None.

        Reading a row then overlaps with writing the one before. But a batch's shape has to be guessed, so one
        that turns out otherwise is done again. A ValueError might come from the guess alone.
        """
        (samples, *others), stored = block.raw.sequences.values(), block.raw.stored
        if others or not (self.is_native and self._spare_misses >= 0 and samples.can_be_read_by_row):
            return None
        rows, keys, bounds = samples, block.keys.view(np.int64), block.bounds
        request: Request | None = self.request
        if stored:
            request = self.placer(stored).request_for_whole_rows(samples.lengths)
            rows, keys, bounds = self.placer(stored).as_rows(samples, keys, bounds)
        if not (request and _pay_row_by_row(rows.lengths, block.batches)):
            return None
        encoder, item_size = self._compiled.encoder, rows.item_size if stored else 0
        if not (tokens := expect_all(encoder, rows.lengths, item_size, rows.strands, request)):
            return None
        return self._or_again(place_expected(encoder, tokens, request, keys, bounds, rows.opener()), block)

    def _or_again(self, guessed: Iterator[Batch | None], block: Block) -> Iterator[Batch]:
        (samples,) = block.raw.sequences.values()
        for own in map(slice, block.bounds, block.bounds[1:]):
            if self._spare_misses < 0:
                guessed = iter(())
            if batch := next(guessed, None):
                self._spare_misses += _MISSES_PER_HIT
                yield self._marked(batch)
            else:
                self._spare_misses -= 1
                yield self.encode(samples.take(own), block.raw.stored, block.keys[own])

    def _prepare(
        self, sequences: Sequences, stored: Stored, keys: NDArray[np.uint64], bounds: list[int]
    ) -> tuple[Spans, Request, Integers, list[int]]:
        """What to encode and how. A sample may become several rows, so keys and `bounds` come anew."""
        if stored:
            return self.placer(stored).prepare(sequences, keys.view(np.int64), bounds)
        return sequences.spans(), self.request, keys.view(np.int64), bounds

    def _marked(self, batch: Batch) -> Batch:
        if self.request.shape == "packed" and isinstance(self._objective, CausalLM):
            # With a cache, the models of transformers do not look for the boundaries between sequences.
            batch["use_cache"] = False
        return batch

    def align(self, sequences: Sequences, keys: NDArray[np.uint64]) -> Alignment:
        """Where `encode` puts the characters of these texts."""
        return Alignment.of_tokens(self._compiled, self.request, sequences, keys.view(np.int64))


def _pay_row_by_row(lengths: Integers, batches: int) -> bool:
    if lengths.sum() < max(_SHORTEST_UNREAD_ROW * len(lengths), _SMALLEST_UNREAD_BATCH * batches):
        return False
    return bool(lengths.max() <= _LONG_ROW or len(lengths) >= torch.get_num_threads() * batches)
