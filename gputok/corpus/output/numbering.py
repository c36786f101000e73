"""Records without headers are named by their numbers, which a later part of a file cannot know by itself."""

from __future__ import annotations

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import accumulate

from gputok.io.sequences.lines import number_in_part
from gputok.io.sequences.reading import Part
from gputok.io.sequences.splitting import count_records
from gputok.io.shards.counts import Counts


def numbered(parts: list[Part], jobs: int) -> list[Part]:
    """The parts of one file, each with its first number, for output that names every record."""
    if parts[-1].first_number is not None:
        return parts
    if jobs > 1 and len(parts) > 2:
        with ProcessPoolExecutor(min(jobs, len(parts) - 1), multiprocessing.get_context("spawn")) as pool:
            counts = list(pool.map(count_records, parts[:-1]))
    else:
        counts = list(map(count_records, parts[:-1]))
    firsts = accumulate(counts, initial=1)
    return [replace(part, first_number=first) for part, first in zip(parts, firsts, strict=True)]


def number_losses(shards: Sequence[tuple[Sequence[Part], Counts]]) -> None:
    """For other output only the first losses are named. This corrects their names once all is counted."""
    before = 0
    for (part, *_), counts in shards:
        # Every part but a file's last fills its shard, so a later part follows those before it directly.
        before = before if part.start else 0
        for location in counts.first.values() if part.first_number is None else ():
            number = number_in_part(location["record"], part.start)
            if location["file"] == part.path and number is not None:
                location["record"] = str(before + number)
        before += counts.records
