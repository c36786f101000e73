"""What a sample of our datasets remembers of its batch, for whoever puts samples together again.

torch hands samples over one by one, through wrappers that know nothing of gputok. So the sequence itself
carries the facts, and is in every other way the `bytes` or the array that it seems to be.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:
    from gputok.data.raw_batch import Stored


class Origin(NamedTuple):
    # A position in the sequence, such as a variant's.
    mark: int | None = None
    # The corpus, if the sequence is stored ids.
    stored: Stored = frozenset()
    # The dataset's epoch and the sample's index, which decide its masks.
    place: tuple[int, int] | None = None


UNKNOWN = Origin()


class _TracedBytes(bytes):
    origin: Origin

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class _TracedMemory(np.ndarray[Any, Any]):
    """Only ever the `base` of a plain array, since torch does not convert subclasses."""

    origin: Origin


def traced(sequence: Any, origin: Origin) -> Any:
    """A copy of these bytes or ids that knows its origin."""
    if isinstance(sequence, bytes):
        text = _TracedBytes(sequence)
        text.origin = origin
        return text
    memory = _TracedMemory(sequence.shape, sequence.dtype)
    memory[:], memory.origin = sequence, origin
    return memory.view(np.ndarray)


def origin_of(sequence: Any) -> Origin:
    """A slice of ids keeps the origin. Bytes that were changed in any way have none."""
    if type(sequence) is _TracedBytes:
        return sequence.origin
    while type(sequence) is np.ndarray:
        sequence = sequence.base
    return sequence.origin if type(sequence) is _TracedMemory else UNKNOWN
