"""The result of encoding."""

from __future__ import annotations

from typing import Any

import torch

# What a batch calls each field of a back end's `Placed`, but for the last.
PLACED_NAMES = ("input_ids", "attention_mask", "position_ids", "labels", "loss_weights")


class Batch(dict[str, Any]):
    """A dict of tensors that also gives them as attributes, for `model(**batch)` and `batch.input_ids`.

    >>> batch = Batch(input_ids=torch.tensor([[5, 6]]))
    >>> batch.input_ids is batch["input_ids"]
    True
    """

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"this batch has no {name!r}, only {', '.join(self)}")

    def __reduce__(self) -> tuple[Any, ...]:
        # `torch.load` can call a class that it trusts, but fills only plain dicts item by item.
        return type(self), (dict(self),), vars(self) or None

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> Batch:
        """A batch with every tensor on `device`. `non_blocking` is as in `Tensor.to`.

        >>> Batch(input_ids=torch.tensor([[5, 6]])).to("meta").input_ids.device
        device(type='meta')
        """

        def moved(value: Any) -> Any:
            if isinstance(value, list) and value and isinstance(value[0], torch.Tensor):
                return [moved(row) for row in value]
            is_movable = isinstance(value, torch.Tensor | Batch)
            return value.to(device, non_blocking=non_blocking) if is_movable else value

        return Batch({name: moved(value) for name, value in self.items()})


torch.serialization.add_safe_globals([Batch])
