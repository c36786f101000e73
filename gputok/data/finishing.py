"""The last steps of a batch, on the device: tokenize, apply the objective, attach the other fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gputok.data.objectives import Objective
from gputok.data.parcel import Parcel
from gputok.data.plan import Budget
from gputok.data.stored import StoredPlacer
from gputok.definition.types import Template
from gputok.encoding.batch import Batch
from gputok.kernels.device import upload
from gputok.tokenizer import Tokenizer, compiled_of

AnyObjective = Callable[..., Mapping[str, Any]]
_INSPECTED_BYTES = 1 << 20


class Encoded(NamedTuple):
    """A batch on the device, before its objective."""

    batch: Batch
    parcel: Parcel
    lower_case: Tensor | None

    def tensors(self) -> Iterator[Tensor]:
        # The rows of an unpadded batch are views of one tensor, so the first stands for all.
        outputs = (value[0] if isinstance(value, list) else value for value in self.batch.values())
        values = (*outputs, *self.parcel.fields.values(), self.lower_case)
        return (value for value in values if isinstance(value, Tensor))


class Finisher:
    def __init__(
        self,
        tok: Tokenizer,
        objective: AnyObjective | None,
        options: dict[str, Any],
        device: torch.device,
        stored_template: Template | None,
    ) -> None:
        self._tok, self._objective, self._device = tok, objective, device
        asked = compiled_of(tok).encoder.request(options, False)
        if asked.numpy and device.type != "cpu":
            raise ValueError(f"return_tensors='np' gives host arrays: leave out device={str(device)!r}")
        if objective is not None and (asked.numpy or asked.shape == "ragged"):
            raise ValueError("an objective needs input_ids as one tensor: keep padding, or pass packed=True")
        self._needs_case = False
        # What the objective needs of the tokenizer, and the user did not ask for.
        self._borrowed = {}
        if isinstance(objective, Objective):
            objective._check(tok, has_text=stored_template is None)
            self._needs_case = objective._softmask_weight is not None and stored_template is None
            if self._needs_case and not asked.offsets:
                self._borrowed["offset_mapping"] = "return_offsets_mapping"
            if not asked.mask and asked.shape != "packed":
                self._borrowed["attention_mask"] = "return_attention_mask"
        self._options: dict[str, Any] = options | dict.fromkeys(self._borrowed.values(), True)
        self._stored = None if stored_template is None else StoredPlacer(tok, stored_template, self._options)
        self._request = self._stored.request if self._stored else asked
        self._generator = None if objective is None else torch.Generator(device)
        self.has_inspected = bool(self._stored) or compiled_of(tok).source.strict

    def budget(self, max_tokens: int) -> Budget:
        request = self._request
        if request.overflow:
            raise ValueError(
                "max_tokens cannot foresee the rows of return_overflowing_tokens: use batch_size"
            )
        prefix_space = int(compiled_of(self._tok).definition.pre_tokenizer.prefix_space)
        return Budget(
            max_tokens,
            packed=request.shape in ("packed", "ragged"),
            added=request.fixed + (-self._stored.ends if self._stored else prefix_space),
            longest=request.fixed + request.budget if request.strategy else None,
            shortest=max(request.width, 1) if request.shape == "max_length" else 1,
            multiple=request.multiple,
        )

    def inspect(self, parcel: Parcel) -> Parcel:
        """Encodes the first batch as text too, since `encode_bytes` never warns of lost letters."""
        if not self.has_inspected:
            self.has_inspected = True
            data = parcel.data.view(-1)[:_INSPECTED_BYTES].numpy().tobytes()
            spans = zip(parcel.starts.tolist(), parcel.lengths.tolist(), strict=True)
            texts = tuple(data[start : start + length] for start, length in spans)
            compiled_of(self._tok).encoder.encode_on_host(
                texts, compiled_of(self._tok).encoder.request({"packed": True}, False)
            )
        return parcel

    def encode(self, parcel: Parcel) -> Encoded:
        # torch's pinned allocator keeps a freed buffer until the copies that were queued from it are done.
        parcel = parcel.to(self._device)
        data = parcel.data
        if self._stored:
            batch = self._stored.place(parcel)
        elif data.dim() == 2:
            full = torch.full(data.shape[:1], data.shape[1], device=data.device)
            batch = self._tok.encode_bytes(data, full, **self._options)
        else:
            lengths, starts = torch.from_numpy(parcel.lengths), torch.from_numpy(parcel.starts)
            batch = self._tok.encode_bytes(data, lengths, starts, **self._options)
        return Encoded(batch, parcel, _lower_case_shares(parcel, batch) if self._needs_case else None)

    def finish(self, encoded: Encoded, seed: int) -> Batch | tuple[Any, ...]:
        batch, parcel, lower_case = encoded
        if self._objective is not None and self._generator is not None:
            self._generator.manual_seed(seed)
            if isinstance(self._objective, Objective):
                self._objective._apply(batch, self._tok, self._generator, lower_case)
            else:
                batch = Batch(self._objective(batch, self._tok, generator=self._generator))
        for name in self._borrowed:
            del batch[name]

        if parcel.position is not None:
            return tuple(parcel.fields.get(position, batch) for position in range(len(parcel.fields) + 1))
        for name in batch.keys() & parcel.fields.keys():
            raise ValueError(
                f"the dataset has a field {name!r}, and so has the encoded batch: rename the field"
            )
        batch.update(parcel.fields)
        return batch


def _lower_case_shares(parcel: Parcel, batch: Batch) -> Tensor:
    """For each token, the share of its bytes that are lower-case letters."""
    data = parcel.data.view(-1)
    counts = torch.zeros(len(data) + 1, dtype=torch.int64, device=data.device)
    torch.cumsum((data >= ord("a")) & (data <= ord("z")), 0, out=counts[1:])
    # Where the text of each row, and then of each token, starts in the data.
    starts = upload(parcel.starts, data.device)
    if "overflow_to_sample_mapping" in batch:
        starts = starts[batch["overflow_to_sample_mapping"]]
    if "cu_seq_lens_q" in batch:
        cells = torch.arange(batch["input_ids"].shape[1], dtype=torch.int32, device=data.device)
        starts = starts[torch.searchsorted(batch["cu_seq_lens_q"], cells, right=True) - 1][None]
    else:
        starts = starts[:, None]
    first, last = (batch["offset_mapping"] + starts[..., None]).unbind(-1)
    return torch.div((counts[last] - counts[first]).float(), (last - first).clamp(min=1))
