"""Divides the input into shards. The plan depends on the files alone, never on who will run it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gputok.io.sequences.reading import Part
from gputok.io.sequences.splitting import split_file
from gputok.io.tables.sequences import whole_part
from gputok.io.text import STANDARD_INPUT


@dataclass(frozen=True)
class Shard:
    files: tuple[str, ...]
    # A hash of all that decides the shard's bytes. None if it reads a pipe.
    key: str | None
    parts: tuple[Part, ...] = ()


def stored_size(path: str) -> int | None:
    """None for what can be read only once, or only by this process."""
    is_own = path == STANDARD_INPUT or path.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return None if is_own or not Path(path).is_file() else Path(path).stat().st_size


def part_size(part: Part) -> int:
    return (part.stop or stored_size(part.path) or 0) - part.start


def absolute(path: str) -> str:
    """Workers may have another working directory."""
    return path if path == STANDARD_INPUT else str(Path(path).absolute())


def plan_shards(
    files: Sequence[str],
    shard_bytes: int,
    suffixes: Sequence[str],
    recipe: object,
    column: str | int | None = None,
) -> list[Shard]:
    """Large plain files are cut, and small files are grouped, into shards of about `shard_bytes` of input."""
    groups: list[list[Part]] = []
    room = 0
    for path in map(absolute, files):
        is_pipe = stored_size(path) is None
        is_whole = is_pipe or column is not None
        for part in [whole_part(path, column)] if is_whole else split_file(path, shard_bytes):
            size = shard_bytes + 1 if is_pipe else part_size(part)
            if size > room or not groups:
                groups.append([])
                room = shard_bytes
            groups[-1].append(part)
            room -= size
    return [
        Shard(tuple(f"shard-{number:05}{suffix}" for suffix in suffixes), _key(parts, recipe), tuple(parts))
        for number, parts in enumerate(groups)
    ]


def joined_key(shards: Iterable[Shard]) -> str | None:
    keys = [shard.key for shard in shards]
    return None if None in keys else _digest(keys)


def _key(parts: list[Part], recipe: object) -> str | None:
    if any(stored_size(part.path) is None for part in parts):
        return None
    states = [(vars(part), (stat := Path(part.path).stat()).st_size, stat.st_mtime_ns) for part in parts]
    return _digest([recipe, states])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
