"""Random access to a bgzipped file: a row of gzip members, each of which states its own size."""

from __future__ import annotations

import zlib
from bisect import bisect_right
from pathlib import Path

import numpy as np

from gputok.io.arrays import Integers
from gputok.io.mapped import MappedFile

_HEADER_SIZE = 18
_GZIP_WINDOW_BITS = 31


def starts_block(header: bytes) -> bool:
    return header[:4] == b"\x1f\x8b\x08\x04" and header[12:16] == b"BC\x02\x00"


class Bgzf:
    def __init__(self, file: MappedFile) -> None:
        self.path = file.path
        self._file = file
        self._gzi = Path(f"{file.path}.gzi")
        # Where each block starts in the file and in the content, and where the last one ends.
        self._file_offsets, self._offsets = self._list_blocks()
        self.size = self._offsets[-1]
        self._latest = (-1, b"")

    def read(self, start: int, end: int) -> bytes:
        slices = []
        while start < min(end, self.size):
            block = bisect_right(self._offsets, start) - 1
            base = self._offsets[block]
            slices.append(self._inflate(block)[start - base : end - base])
            start = self._offsets[block + 1]
        return b"".join(slices)

    def find(self, byte: bytes, start: int) -> int:
        while start < self.size:
            block = bisect_right(self._offsets, start) - 1
            position = self._inflate(block).find(byte, start - self._offsets[block])
            if position >= 0:
                return self._offsets[block] + position
            start = self._offsets[block + 1]
        return self.size

    def _list_blocks(self) -> tuple[list[int], list[int]]:
        """Takes what a .gzi knows, which saves touching the whole file, and walks the blocks after that."""
        file_offsets, offsets = [0], [0]
        if self._gzi.exists():
            pairs = self._read_gzi()
            file_offsets += pairs[:, 0].tolist()
            offsets += pairs[:, 1].tolist()
        while (start := file_offsets[-1]) != self._file.size:
            header = self._file.read(start, start + _HEADER_SIZE)
            end = start + int.from_bytes(header[16:], "little") + 1
            if not starts_block(header) or not start + _HEADER_SIZE < end <= self._file.size:
                raise self._damaged(start)
            file_offsets.append(end)
            offsets.append(offsets[-1] + int.from_bytes(self._file.read(end - 4, end), "little"))
        if offsets[-1] != offsets[-2]:
            raise ValueError(
                f"{self.path} is truncated: it lacks the empty block that ends a bgzipped file. "
                "Copy or download it again"
            )
        return file_offsets, offsets

    def _read_gzi(self) -> Integers:
        raw = self._gzi.read_bytes()
        if len(raw) != 8 + 16 * int.from_bytes(raw[:8], "little"):
            raise ValueError(f"{self._gzi} is not a bgzip index. Delete it: it is not needed")
        return np.frombuffer(raw, dtype="<i8", offset=8).reshape(-1, 2)

    def _inflate(self, block: int) -> bytes:
        latest_block, content = self._latest
        if latest_block == block:
            return content
        start, end = self._file_offsets[block : block + 2]
        try:
            content = zlib.decompress(self._file.read(start, end), _GZIP_WINDOW_BITS)
        except zlib.error as error:
            raise self._damaged(start) from error
        if len(content) != self._offsets[block + 1] - self._offsets[block]:
            raise self._damaged(start)
        self._latest = (block, content)
        return content

    def _damaged(self, position: int) -> ValueError:
        stale = f"If {self._gzi} is stale, delete it. Otherwise the" if self._gzi.exists() else "The"
        return ValueError(
            f"{self.path} has no whole bgzip block at byte {position}. "
            f"{stale} file is truncated or damaged: copy or download it again"
        )
