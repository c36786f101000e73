"""Makes shards on Ray."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

from gputok.corpus.output.plan import Shard
from gputok.corpus.task import Task, encode_shard
from gputok.extras import import_extra
from gputok.io.shards.manifest import Receipt

LOCAL = "local"
_RETRIES = 3
_CONNECT_SECONDS = 30
# Only the tokenizer and the receipts pass through it. Ray's default is a third of the memory.
_OBJECT_STORE_BYTES = 1 << 27


@contextmanager
def connect(address: str, cpus: int | None = None) -> Iterator[Any]:
    """Joins the cluster at `address`, or starts a private one for "local". Gives the `ray` module."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == LOCAL:
        # Despite its name, this is what keeps Ray on the loopback address on any system. Without it, Ray
        # asks for the route to a public DNS server, and listens on that interface.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray = import_extra("ray", "ray")
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == LOCAL:
            _start_private_cluster(ray, cpus, quiet)
        else:
            _join_cluster(ray, address, quiet)
        yield ray
    finally:
        ray.shutdown()


def _join_cluster(ray: Any, address: str, settings: dict[str, Any]) -> None:
    host, _, port = address.rpartition(":")
    try:
        if port.isdecimal() and "://" not in host:
            # Ray would try a dead address for a quarter of an hour. It reads "localhost" as this node.
            is_here = host in ("localhost", "127.0.0.1", "[::1]")
            host = ray.util.get_node_ip_address() if is_here else host.strip("[]")
            socket.create_connection((host, int(port)), _CONNECT_SECONDS).close()
        ray.init(address, **settings)
    except (RuntimeError, OSError, OverflowError, ValueError) as error:
        # Ray raises RuntimeError if the cluster has another version of Ray or Python.
        raise ConnectionError(f"cannot join the Ray cluster at {address}: {error}") from error


def _start_private_cluster(ray: Any, cpus: int | None, settings: dict[str, Any]) -> None:
    from unittest import mock

    with ExitStack() as patches:
        try:
            # Ray reads the variable above on import, which may have been earlier.
            patches.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            # With the dashboard and usage reports off, Ray still starts their server, which then asks three
            # clouds' metadata addresses where it is. No setting stops that, and tasks do not need the server.
            patches.enter_context(
                mock.patch("ray._private.services.start_api_server", return_value=(None, None))
            )
        except (AttributeError, ImportError) as error:
            raise ImportError(
                f"gputok cannot keep a private cluster of Ray {ray.__version__} on the loopback address, "
                "so it starts none: use --jobs instead of --ray"
            ) from error
        ray.init(
            LOCAL,
            num_cpus=cpus,
            # Describing a TPU would query a metadata address too.
            resources={"TPU": 0},
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            **settings,
        )


def run_on_ray(
    task: Task, shards: Sequence[Shard], address: str, jobs: int | None
) -> Generator[tuple[Shard, Receipt]]:
    """Runs at most `jobs` shards at once. Ray runs a shard again if its worker dies."""
    gpus = int(task.device != "cpu")
    with connect(address, jobs) as ray:
        # A cluster elsewhere may yet grow GPU nodes. This one would wait for ever.
        if gpus and address == LOCAL and not ray.cluster_resources().get("GPU"):
            raise ValueError(f"--device {task.device} needs a GPU, and Ray found none on this machine")
        remote = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0, max_retries=_RETRIES)(encode_shard)
        shared = ray.put(task)
        waiting = iter(shards)
        running: dict[Any, Shard] = {}
        while True:
            for shard in islice(waiting, jobs and jobs - len(running)):
                running[remote.remote(shared, shard)] = shard
            if not running:
                return
            (done,), _ = ray.wait(list(running))
            shard = running.pop(done)
            try:
                receipt = ray.get(done)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, ValueError | OSError | ImportError | MemoryError):
                    raise error.cause from None
                last_line = str(error.cause).strip().rpartition("\n")[2]
                raise ChildProcessError(
                    f"a Ray worker failed ({last_line}): every node needs this version of gputok"
                ) from error
            except ray.exceptions.RayError as error:
                raise ChildProcessError(
                    f"Ray could not finish {shard.files[0]} ({type(error).__name__}): "
                    "running the same command again finishes the rest"
                ) from error
            yield shard, receipt
