"""What a call returns."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

from transformers import BatchEncoding

from gputok.loading.documents.building import Json


class LazyBatchEncoding(BatchEncoding):
    """`word_ids()` and its kin need the objects of `tokenizers`, which are made only when asked for."""

    make_encodings: Callable[[], Any]

    @classmethod
    def of(cls, data: Json, n_sequences: int, make_encodings: Callable[[], Any]) -> Self:
        """Takes `data` as it is. The constructor would take a fifth of a short call to copy it."""
        batch = cls.__new__(cls)
        vars(batch).update(data=data, _n_sequences=n_sequences, make_encodings=make_encodings)
        return batch

    @cached_property
    def _encodings(self) -> Any:  # type: ignore[override]
        return self.make_encodings()

    @property
    def is_fast(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        # A batch that leaves a DataLoader worker must not be encoded a second time.
        return BatchEncoding, (self.data, vars(self).get("_encodings"))
