"""What a call returns."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from transformers import BatchEncoding

from gputok.loading.documents.building import Json


class LazyBatchEncoding(BatchEncoding):
    """`word_ids()` and its kin need the objects of `tokenizers`, which are made only when asked for."""

    make_encodings: Callable[[], Any]

    def __init__(self, data: Json | None = None, **options: Any) -> None:
        super().__init__(data, **options)
        self.make_encodings = type(None)
        del self._encodings

    @cached_property
    def _encodings(self) -> Any:  # type: ignore[override]
        return self.make_encodings()

    @property
    def is_fast(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        # A batch that leaves a DataLoader worker must not be encoded a second time.
        return BatchEncoding, (self.data, vars(self).get("_encodings"))
