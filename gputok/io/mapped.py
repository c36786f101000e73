"""A memory-mapped file that can be pickled."""

from __future__ import annotations

import mmap
import os
import stat
from pathlib import Path
from typing import Protocol


class Content(Protocol):
    """The bytes of a file, once any compression is undone."""

    path: Path
    size: int

    def read(self, start: int, end: int) -> bytes: ...

    def find(self, byte: bytes, start: int) -> int:
        """Where `byte` next stands, or `size` if nowhere."""


def map_file(descriptor: int) -> mmap.mmap | bytes:
    # mmap refuses an empty file.
    if os.fstat(descriptor).st_size == 0:
        return b""
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)


class MappedFile:
    def __init__(self, path: Path, expected_size: int | None = None) -> None:
        self.path = path.absolute()
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError(f"{path} is a folder or a pipe, and windows need one genome file")
        with path.open("rb") as file:
            self._data = map_file(file.fileno())
        self.size = len(self._data)
        if expected_size not in (None, self.size):
            raise ValueError(f"{path} has changed since the dataset was made. Make the dataset again")

    def __reduce__(self) -> tuple[type[MappedFile], tuple[Path, int]]:
        return MappedFile, (self.path, self.size)

    def read(self, start: int, end: int) -> bytes:
        return self._data[start:end]

    def find(self, byte: bytes, start: int) -> int:
        position = self._data.find(byte, start)
        return self.size if position < 0 else position
