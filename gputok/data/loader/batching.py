"""From a raw batch to a `Batch`: tokenize its one sequence or pair, and apply the objective."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gputok.data.loader.plan import Budget
from gputok.data.loader.stored import StoredPlacer
from gputok.data.objectives import Objective
from gputok.data.raw_batch import RawBatch, Sequences, Stored
from gputok.encoding.batch import Batch
from gputok.encoding.inputs import checked_spans
from gputok.kernels.device import upload
from gputok.tokenizer import Tokenizer, compiled_of

AnyObjective = Callable[..., Mapping[str, Any]]


class Encoded(NamedTuple):
    """A batch on the device, before its objective."""

    batch: Batch
    raw: RawBatch
    lower_case: Tensor | None

    def tensors(self) -> Iterator[Tensor]:
        # The rows of an unpadded batch are views of one tensor, so the first stands for all.
        outputs = (value[0] if isinstance(value, list) else value for value in self.batch.values())
        values = (*outputs, self.lower_case)
        return (value for value in values if isinstance(value, Tensor))


class BatchBuilder:
    """`encode` may run on a side stream, and `finish` then runs on the user's."""

    def __init__(
        self, tok: Tokenizer, objective: AnyObjective | None, options: dict[str, Any], is_pair: bool = False
    ) -> None:
        if not isinstance(tok, Tokenizer):
            raise TypeError(f"tok must be a gputok.Tokenizer, not {type(tok).__name__}: see from_hf")
        self._tok, self._compiled, self._objective = tok, compiled_of(tok), objective
        self.request = asked = self._compiled.encoder.request(options, is_pair)
        if objective is not None and (asked.numpy or asked.shape == "ragged"):
            raise ValueError("an objective needs input_ids as one tensor: keep padding, or pass packed=True")
        # What the objective needs of the tokenizer, and the user did not ask for.
        self._borrowed = {}
        self._needs_case = isinstance(objective, Objective) and objective.needs_case and not is_pair
        if isinstance(objective, Objective):
            objective.check(tok, has_text=not is_pair)
            if not asked.mask and asked.shape != "packed":
                self._borrowed["attention_mask"] = "return_attention_mask"
        self._options: dict[str, Any] = options | dict.fromkeys(self._borrowed.values(), True)
        self._placers: dict[Stored, StoredPlacer] = {}

    def placer(self, stored: Stored) -> StoredPlacer:
        """Raises unless ids from these corpora go with the tokenizer, the objective and the options."""
        if stored not in self._placers:
            if self.request.is_pair:
                raise ValueError(
                    "Shards hold finished rows of ids, which cannot be paired: leave out text_pair"
                )
            placer = StoredPlacer(self._compiled, stored, self._options)
            if isinstance(self._objective, Objective):
                self._objective.check(self._tok, has_text=False)
            self._placers[stored] = placer
        return self._placers[stored]

    def budget(self, max_tokens: int, stored: Stored) -> Budget:
        if self.request.overflow:
            raise ValueError(
                "max_tokens cannot foresee the rows of return_overflowing_tokens: use batch_size"
            )
        if stored:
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
            placer = self.placer(raw.stored).for_rows(*raw.sequences.values())
        # torch's pinned allocator keeps a freed buffer until the copies that were queued from it are done.
        raw = raw.to(device)
        if self.request.is_pair:
            return Encoded(self._tokenize_pairs(raw), raw, None)
        (sequences,) = raw.sequences.values()
        if raw.stored:
            return Encoded(placer.place(sequences), raw, None)
        sequences = sequences.plain()
        if not self._needs_case:
            return Encoded(self._tokenize(sequences, self._options), raw, None)
        batch = self._tokenize(sequences, self._options | {"return_offsets_mapping": True})
        lower_case = _lower_case_shares(sequences, batch)
        if not self.request.offsets:
            del batch["offset_mapping"]
        return Encoded(batch, raw, lower_case)

    def _tokenize(self, sequences: Sequences, options: dict[str, Any]) -> Batch:
        data, count, width = sequences.data, len(sequences.lengths), int(sequences.lengths[0])
        if not data.is_cpu and len(data) == count * width and sequences.are_rows():
            # Nothing has to be copied to the device to say where the rows lie.
            lengths = torch.full((count,), width, device=data.device)
            return self._tok.encode_bytes(data.view(count, width), lengths, **options)
        lengths, starts = torch.from_numpy(sequences.lengths), torch.from_numpy(sequences.starts)
        return self._tok.encode_bytes(data, lengths, starts, **options)

    def _tokenize_pairs(self, raw: RawBatch) -> Batch:
        both = Sequences.concatenate([sequences.plain() for sequences in raw.sequences.values()])
        spans = checked_spans(both.data, torch.from_numpy(both.lengths), torch.from_numpy(both.starts))
        return self._compiled.encoder.encode(spans, self._compiled.encoder.request(self._options, True))

    def finish(self, encoded: Encoded, seed: int) -> Batch:
        batch, _, lower_case = encoded
        if self._objective is not None:
            generator = torch.Generator(batch["input_ids"].device).manual_seed(seed)
            if isinstance(self._objective, Objective):
                self._objective.apply(batch, self._tok, generator, lower_case)
            else:
                batch = Batch(self._objective(batch, self._tok, generator=generator))
        for name in self._borrowed:
            del batch[name]
        return batch


def _lower_case_shares(sequences: Sequences, batch: Batch) -> Tensor:
    """For each token, the share of its bytes that are lower-case letters."""
    data = sequences.data
    counts = torch.zeros(len(data) + 1, dtype=torch.int64, device=data.device)
    torch.cumsum((data >= ord("a")) & (data <= ord("z")), 0, out=counts[1:])
    # Where the text of each row, and then of each token, starts in the data.
    starts = upload(sequences.starts, data.device)
    if "overflow_to_sample_mapping" in batch:
        starts = starts[batch["overflow_to_sample_mapping"]]
    if "cu_seq_lens_q" in batch:
        cells = torch.arange(batch["input_ids"].shape[1], dtype=torch.int32, device=data.device)
        starts = starts[torch.searchsorted(batch["cu_seq_lens_q"], cells, right=True) - 1][None]
    else:
        starts = starts[:, None]
    first, last = (batch["offset_mapping"] + starts[..., None]).unbind(-1)
    return torch.div((counts[last] - counts[first]).float(), (last - first).clamp(min=1))
