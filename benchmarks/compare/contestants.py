"""Who takes part, and what runs in each one's own process."""

from __future__ import annotations

import ctypes
import hashlib
import json
import pkgutil
import platform
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import lru_cache
from importlib import metadata
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.compare import by_hand, libraries
from benchmarks.compare.task import CannotRun, Entry, Facts, Task
from benchmarks.compare.workloads import Workload, draw

DRAWN_AT_ONCE = 4_000_000


class Contestant(NamedTuple):
    imports: str  # package:name, loaded once so that no forked probe has to
    enter: Callable[[Task], Entry]
    major_version: str = ""
    one_thread: bool = False
    survives_fork: bool = True

    @property
    def package(self) -> str:
        return self.imports.partition(":")[0]


OURS, OURS_ALONE, FLOOR = "gputok", "gputok, 1 thread", "floor"
REFERENCE, TOKENIZERS_1 = "tokenizers 0.23", "tokenizers 1.0"
PEERS = {
    "transformers": Contestant("transformers:PreTrainedTokenizerFast", libraries.transformers),
    REFERENCE: Contestant("tokenizers:Tokenizer", libraries.tokenizers_0, "0."),
    TOKENIZERS_1: Contestant("tokenizers:Tokenizer", libraries.tokenizers_1, "1."),
    "tokie": Contestant("tokie:Tokenizer", libraries.tokie),
    "gigatoken": Contestant("gigatoken:Tokenizer", libraries.gigatoken),
    "kitoken": Contestant("kitoken:Kitoken", libraries.kitoken),
    "SeqPro": Contestant("seqpro:tokenize", by_hand.seqpro, survives_fork=False),
    "NumPy table": Contestant("numpy:take", by_hand.numpy_table),
    "bytes.translate": Contestant("numpy:frombuffer", by_hand.translate),
}
CONTESTANTS = {
    OURS: Contestant("gputok:Tokenizer", libraries.gputok),
    OURS_ALONE: Contestant("gputok:Tokenizer", libraries.gputok, one_thread=True),
    FLOOR: Contestant("gputok:Tokenizer", libraries.floor, one_thread=True),
    **PEERS,
}


class Probe(NamedTuple):
    digest: str
    size: int  # characters in a batch
    seconds: float
    peak_bytes: int | None


def start(name: str, library_folder: Path | None) -> str:
    """Imports the contestant, and returns its version."""
    contestant = CONTESTANTS[name]
    warnings.simplefilter("ignore")
    if library_folder:
        sys.path.insert(0, str(library_folder))
    try:
        pkgutil.resolve_name(contestant.imports)
    except ImportError as error:
        raise CannotRun("not installed") from error
    package = sys.modules[contestant.package]
    version = getattr(package, "__version__", None) or metadata.version(contestant.package)
    if not version.startswith(contestant.major_version):
        raise CannotRun("not installed")
    if contestant.one_thread:
        import torch

        torch.set_num_threads(1)
    return version


@lru_cache(1)
def _entry(name: str, workload: Workload, folder: Path) -> Entry:
    files = folder / workload.tokenizer
    facts = Facts(**json.loads((files / "facts.json").read_text()))
    return CONTESTANTS[name].enter(Task(workload, files / "tokenizer.json", facts, draw(workload, folder, 0)))


def digest(output: Any, decodes: bool) -> str:
    found = hashlib.sha256()
    for part in output:
        if decodes:
            found.update(repr(part).encode())
        else:
            array = np.ascontiguousarray(part)
            found.update(repr((array.dtype, array.shape)).encode())
            found.update(array)
    return found.hexdigest()


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _reset_peak() -> int:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _peak_bytes()


def _probe(name: str, workload: Workload, folder: Path) -> Probe:
    entry = _entry(name, workload, folder)
    # A short call first, so that loading code counts as neither time nor memory.
    entry.run(entry.stage(draw(replace(workload, rows=2, length=60), folder, 1)))
    texts = draw(workload, folder, 0)
    staged = entry.stage(texts)
    before = _reset_peak() if platform.libc_ver()[0] == "glibc" else None
    started = time.perf_counter()
    output = entry.run(staged)
    seconds = time.perf_counter() - started
    peak = None if before is None else _peak_bytes() - before
    return Probe(digest(output, workload.decodes), sum(map(len, texts)), seconds, peak)


def probe(name: str, workload: Workload, folder: Path) -> Probe:
    """One call in a forked child, where no other has left memory. So probes must precede all timing."""
    if not CONTESTANTS[name].survives_fork:
        return _probe(name, workload, folder)
    with ProcessPoolExecutor(1, get_context("fork")) as child:
        return child.submit(_probe, name, workload, folder).result()


def time_round(name: str, workload: Workload, folder: Path, number: int, seconds: float) -> float:
    """The median time of a call, over calls on new text for about this long. Freeing the output counts."""
    entry, seeds, times = _entry(name, workload, folder), count((number + 1) << 32), []
    # Several batches are drawn at once, so that drawing does not push each call's code out of the caches.
    most_at_once = min(max(DRAWN_AT_ONCE // (workload.rows * workload.length), 1), 100)
    deadline = time.perf_counter() + seconds
    # The first call of a round finds the caches full of another contestant's data.
    while not times or time.perf_counter() < deadline or (len(times) < 5 and sum(times) < seconds):
        at_once = min(most_at_once, 1 + int(seconds / 4 / times[-1])) if times else 1
        for staged in [entry.stage(draw(workload, folder, next(seeds))) for _ in range(at_once)]:
            started = time.perf_counter()
            entry.run(staged)
            times.append(time.perf_counter() - started)
    return statistics.median(times)
