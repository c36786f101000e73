"""Makes shards in several processes on this machine."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

import torch

from gputok.corpus.output.plan import Shard
from gputok.corpus.task import Task, encode_shard
from gputok.io.shards.manifest import Receipt


def run_in_processes(task: Task, shards: Sequence[Shard], jobs: int) -> Generator[tuple[Shard, Receipt]]:
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(min(jobs, len(shards)), context, _start_worker)
    try:
        # Ctrl-C raises only in the main thread, where it could leave a worker half started.
        with ThreadPoolExecutor(1) as starter:
            futures = starter.submit(_submit_all, pool, task, shards).result()
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenProcessPool as error:
        raise ChildProcessError(
            "a worker was killed: running the same command again finishes the rest"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _submit_all(pool: Executor, task: Task, shards: Sequence[Shard]) -> dict[Future[Receipt], Shard]:
    # Workers inherit this thread's mask, so Ctrl-C cannot raise in them while they import torch.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    return {pool.submit(encode_shard, task, shard): shard for shard in shards}


def _start_worker() -> None:
    torch.set_num_threads(1)
    # Ctrl-C reaches every process, and only the parent should speak.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's workers would otherwise wait for ever after their parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
