"""What every reader hands over: many whole records, as spans of one buffer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gputok.io.arrays import Bytes, Integers


@dataclass(frozen=True)
class RecordBlock:
    """Record i is `data[starts[i] : starts[i] + lengths[i]]`. Other bytes may lie between records."""

    data: Bytes
    starts: Integers
    lengths: Integers
    # Names cost Python work for each record, so they are made only on request.
    names: Callable[[], list[str]]

    def __len__(self) -> int:
        return len(self.starts)

    def sequence(self, record: int, longest: int | None = None) -> bytes:
        return self.data[self.starts[record] :][: self.lengths[record]][:longest].tobytes()

    def sequences(self) -> Iterator[bytes]:
        view = self.data.data
        for start, end in zip(self.starts.tolist(), (self.starts + self.lengths).tolist(), strict=True):
            yield bytes(view[start:end])


def as_array(buffer: bytearray) -> Bytes:
    return np.frombuffer(buffer, np.uint8)


def as_table(buffer: bytearray, columns: int) -> Integers:
    return np.frombuffer(buffer, np.int64).reshape(-1, columns)


def number_names(first: int, count: int) -> list[str]:
    return list(map(str, range(first, first + count)))
