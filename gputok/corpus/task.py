"""The one function that makes a shard, wherever it runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gputok.corpus.output.plan import Shard
from gputok.corpus.output.staging import produce
from gputok.corpus.rows.encoder import RecordEncoder
from gputok.io.shards import FORMATS
from gputok.io.shards.counts import Counts
from gputok.io.shards.manifest import Receipt
from gputok.io.shards.options import ShardOptions

if TYPE_CHECKING:
    from gputok.tokenizer import Tokenizer


@dataclass(frozen=True)
class Task:
    """What all the shards of a run share."""

    tok: Tokenizer
    options: ShardOptions
    device: str
    work: Path
    # Whether a shard without rows still gets its files. In a folder they would crash other readers.
    keeps_empty: bool = True


def encode_shard(task: Task, shard: Shard, advance: Callable[[int], object] | None = None) -> Receipt:
    if not task.work.is_dir():
        raise FileNotFoundError(f"a worker cannot see {task.work}: put the output on a shared file system")

    def write(paths: list[Path]) -> Counts:
        encoder = RecordEncoder(task.tok, task.options, task.device)
        batches = encoder.encode_parts(shard.parts, advance)
        FORMATS[task.options.format].write(paths, batches, task.options)
        return encoder.counts

    return produce(task.work, shard, write, task.keeps_empty)
