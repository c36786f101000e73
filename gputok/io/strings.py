"""Many strings in one buffer. A Python object for each would be copied into every worker that touches it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gputok.io.arrays import Bytes, Integers
from gputok.io.gather import copy_spans

END = b"\0"


@dataclass(frozen=True)
class Strings:
    """String i starts at `bounds[i]` of `data`, in UTF-8, and is followed by a zero byte.

    A byte that is not UTF-8 is spelled as `surrogateescape` does.
    """

    data: bytes
    bounds: Integers

    @classmethod
    def of(cls, texts: Sequence[str]) -> Strings:
        """None of them may hold a zero byte."""
        return cls.from_data("\0".join([*texts, ""]).encode(errors="surrogateescape"))

    @classmethod
    def from_data(cls, data: bytes) -> Strings:
        return cls(data, np.concatenate([[0], np.flatnonzero(np.frombuffer(data, np.uint8) == 0) + 1]))

    @classmethod
    def joined(cls, parts: Sequence[Strings]) -> Strings:
        sizes = [np.diff(part.bounds) for part in parts]
        return cls(b"".join(part.data for part in parts), np.concatenate([[0], *sizes]).cumsum())

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, row: int) -> str:
        return self.data[self.bounds[row] : self.bounds[row + 1] - 1].decode(errors="surrogateescape")

    @property
    def lengths(self) -> Integers:
        """In bytes."""
        return np.diff(self.bounds) - 1

    def take(self, rows: Integers) -> Strings:
        sizes = self.bounds[rows + 1] - self.bounds[rows]
        return Strings(self._gather(rows, sizes).tobytes(), np.append(0, sizes.cumsum()))

    def end_to_end(self, rows: Integers) -> tuple[Bytes, Integers]:
        """These strings without their zero bytes, in a new buffer, and their lengths."""
        lengths = self.bounds[rows + 1] - self.bounds[rows] - 1
        return self._gather(rows, lengths), lengths

    def _gather(self, rows: Integers, sizes: Integers) -> Bytes:
        gathered = np.empty(sizes.sum(), np.uint8)
        copy_spans([self.data], self.bounds[rows], sizes, gathered)
        return gathered

    def as_bytes(self) -> list[bytes]:
        return self.data.split(END)[:-1]

    def as_str(self, rows: Integers | None = None) -> list[str]:
        data = self.data if rows is None else self.take(rows).data
        return data.decode(errors="surrogateescape").split("\0")[:-1]

    def row_at(self, offset: int) -> int:
        """Which string holds this byte of `data`."""
        return int(self.bounds.searchsorted(offset, "right")) - 1

    def distinct(self) -> tuple[list[str], Integers]:
        """The different strings in the order of their first use, and which of them each row has."""
        texts = self.as_str()
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        return list(numbers), np.fromiter(map(numbers.__getitem__, texts), np.int64, len(texts))
