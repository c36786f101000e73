"""How much memory this process may use: the machine's, or the share of its container or Slurm job."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
# By the type of file system: cgroup v2, and v1.
_LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}
_ESCAPE = re.compile(r"\\([0-7]{3})")


def host_memory() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """The limits of this process's control group and of those above it, as far as they are mounted."""
    groups = {}
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _read(_PROCESS / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        if (kind := system.partition(" ")[0]) not in groups:
            continue
        root, place = (_ESCAPE.sub(lambda code: chr(int(code[1], 8)), word) for word in mount.split(" ")[3:5])
        # A container may be told its group's name on the host, while only that group is mounted.
        own = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else PurePosixPath()
        for folder in (own, *own.parents):
            # v2 writes "max" for no limit, and v1 a number beyond any machine.
            if (limit := _read(Path(place, folder, _LIMIT_FILES[kind])).strip()).isdecimal():
                yield int(limit)


def _read(path: Path) -> str:
    """Empty on a system without control groups, and for a group without this limit."""
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
