"""What `gputok encode` stores. Each format's module has the functions of `ShardFormat`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from gputok.io.shards import jsonl, megatron, parquet
from gputok.io.shards.options import FormatName, ShardOptions
from gputok.io.shards.rows import Rows


class ShardFormat(Protocol):
    """`paths` are the files of one shard, in the order of `SUFFIXES`."""

    SUFFIXES: tuple[str, ...]

    def write(self, paths: Sequence[Path], batches: Iterable[Rows], options: ShardOptions) -> None: ...

    def join(self, paths: Sequence[Path], shards: Sequence[Sequence[Path]]) -> None: ...

    def read(self, paths: Sequence[Path], first_number: int) -> Iterator[Rows]: ...


FORMATS: dict[FormatName, ShardFormat] = {"megatron": megatron, "parquet": parquet, "jsonl": jsonl}
FORMAT_OF_SUFFIX: dict[str, FormatName] = {
    ".bin": "megatron",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}


def files_beside(path: Path, name: FormatName) -> list[Path]:
    """All the files of the shard whose first file is `path`."""
    return [path, *(path.with_suffix(suffix) for suffix in FORMATS[name].SUFFIXES[1:])]
