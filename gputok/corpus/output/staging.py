"""Writes files in a work folder so that each is either whole or absent."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gputok.corpus.output.plan import Shard
from gputok.io.shards.counts import Counts
from gputok.io.shards.manifest import Receipt

RECEIPT_SUFFIX = ".receipt"


@contextmanager
def staged(work: Path, targets: Sequence[Path]) -> Iterator[list[Path]]:
    """Gives temporary paths, which become `targets` if the block ends well."""
    # A worker that Ray has given up on may still be writing, so no two attempts share a name.
    paths = [work / f".{uuid.uuid4().hex}.tmp" for _ in targets]
    try:
        yield paths
        for path in paths:
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        for path, target in zip(paths, targets, strict=True):
            path.replace(target)
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(work)
        raise
    finally:
        for path in paths:
            path.unlink(missing_ok=True)


def write_json(work: Path, target: Path, content: object) -> None:
    with staged(work, [target]) as (path,):
        path.write_text(json.dumps(content, indent=1) + "\n")


def receipt_path(work: Path, shard: Shard) -> Path:
    return work / (shard.files[0] + RECEIPT_SUFFIX)


def produce(
    work: Path, shard: Shard, write: Callable[[list[Path]], Counts], keeps_empty: bool = True
) -> Receipt:
    """Leaves the shard's files in `work`, and then a receipt that vouches for them."""
    with staged(work, [work / name for name in shard.files]) as paths:
        counts = write(paths)
        sizes = {name: path.stat().st_size for name, path in zip(shard.files, paths, strict=True)}
    if not counts.rows and not keeps_empty:
        while sizes:
            (work / sizes.popitem()[0]).unlink(missing_ok=True)
    receipt = Receipt(shard.key, sizes, counts)
    write_json(work, receipt_path(work, shard), receipt.to_json())
    return receipt
