"""A memory-mapped file that keeps no file descriptor, and can be pickled."""

from __future__ import annotations

import os
import stat
import weakref
from collections import deque
from functools import cached_property
from multiprocessing import context
from pathlib import Path
from typing import Any, Protocol

from gputok.io.gather import Mapping, find_byte

# Linux allows a process 65,530 maps by default. Beyond this many, the oldest goes until it is read again.
_MOST_MAPPED = 32_768
_mapped: deque[weakref.ref[MappedFile]] = deque()


class Content(Protocol):
    """The bytes of a file, once any compression is undone."""

    path: Path
    size: int

    def read(self, start: int, end: int) -> bytes: ...

    def find(self, byte: bytes, start: int) -> int:
        """Where `byte` next stands, or `size` if nowhere."""


def map_file(descriptor: int) -> memoryview:
    size = os.fstat(descriptor).st_size
    # mmap refuses an empty file.
    return memoryview(Mapping(descriptor, size) if size else b"")


def changed_file(path: Path | str) -> ValueError:
    return ValueError(f"{path} has changed since the dataset was made. Make the dataset again")


class MappedFile:
    """If another file takes its name, this gives the old bytes or an error, and never the new ones."""

    def __init__(
        self, path: Path, expected_size: int | None = None, expected_inode: int | None = None
    ) -> None:
        self.path = path.absolute()
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise ValueError(f"{path} is a pipe or a device, and windows need a genome in a file")
        if expected_size not in (None, found.st_size) or expected_inode not in (None, found.st_ino):
            raise changed_file(path)
        self._inode, self._modified = found.st_ino, found.st_mtime_ns
        self.size = found.st_size
        self.data = self._map()

    @cached_property
    def data(self) -> memoryview:
        return self._map()

    def _map(self) -> memoryview:
        with self.path.open("rb", 0) as file:
            found = os.fstat(file.fileno())
            if (found.st_ino, found.st_size, found.st_mtime_ns) != (self._inode, self.size, self._modified):
                raise changed_file(self.path)
            data = map_file(file.fileno())
        _mapped.append(weakref.ref(self))
        if len(_mapped) > _MOST_MAPPED and (oldest := _mapped.popleft()()):
            vars(oldest).pop("data", None)
        return data

    def __reduce__(self) -> tuple[type[MappedFile], tuple[Any, ...]]:
        # A worker must find the very file. A stored pickle may be opened beside a copy.
        return MappedFile, (self.path, self.size, self._inode if context.get_spawning_popen() else None)

    def read(self, start: int, end: int) -> bytes:
        return self.data[start:end].tobytes()

    def find(self, byte: bytes, start: int) -> int:
        return find_byte(self.data, byte, start)
