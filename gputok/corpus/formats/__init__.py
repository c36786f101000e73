"""The output formats. Each module has the functions of `Format`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from gputok.corpus.formats import jsonl, megatron, parquet
from gputok.corpus.options import FormatName, Options
from gputok.corpus.rows import Rows


class Format(Protocol):
    """`paths` are the files of one shard, in the order of `SUFFIXES`."""

    SUFFIXES: tuple[str, ...]

    def write(self, paths: Sequence[Path], batches: Iterable[Rows], options: Options) -> None: ...

    def join(self, paths: Sequence[Path], shards: Sequence[Sequence[Path]]) -> None: ...

    def read(self, paths: Sequence[Path], first_number: int) -> Iterator[Rows]: ...


FORMATS: dict[FormatName, Format] = {"megatron": megatron, "parquet": parquet, "jsonl": jsonl}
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
