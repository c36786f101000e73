"""The memory guards see a container's or a Slurm job's share. The control groups here are mock files."""

import os

import pytest

from gputok import Tokenizer
from gputok.data import Loader, Windows
from gputok.encoding import memory

GIB = 2**30
MACHINE = 512 * GIB
V2 = "30 25 0:26 {root} {place} rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = "33 25 0:29 {root} {place} rw,nosuid - cgroup cgroup rw,memory"
UNLIMITED = 9223372036854771712


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def make(membership, mount, root, limits):
        place = tmp_path / "control groups"
        mounts = [
            "22 1 8:1 / / rw - ext4 /dev/sda1 rw",
            mount.format(root=root, place=str(place).replace(" ", r"\040")),
        ]
        (tmp_path / "cgroup").write_text(membership + "\n")
        (tmp_path / "mountinfo").write_text("\n".join(mounts) + "\n")
        for folder, limit in limits.items():
            (place / folder).mkdir(parents=True, exist_ok=True)
            (place / folder / ("memory.max" if mount == V2 else "memory.limit_in_bytes")).write_text(
                f"{limit}\n"
            )

    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": MACHINE // 4096, "SC_PAGE_SIZE": 4096}.get)
    return make


LAYOUTS = {
    "container, v2": ("0::/", V2, "/", {"": 4 * GIB}, 4 * GIB),
    "Slurm, v2": ("0::/slurm/job_7/task_0", V2, "/", {"slurm/job_7": GIB, "slurm/job_7/task_0": "max"}, GIB),
    "another job's limit": ("0::/job_7", V2, "/", {"job_7": "max", "job_8": GIB}, MACHINE),
    "container, v1": ("5:cpu:/x\n4:memory:/docker/ab", V1, "/docker/ab", {"": 2 * GIB}, 2 * GIB),
    "Slurm, v1": (
        "4:memory:/job_7/step_0\n0::/",
        V1,
        "/",
        {"": UNLIMITED, "job_7": 9 * GIB, "job_7/step_0": GIB},
        GIB,
    ),
    "no limit, v1": ("4:memory,hugetlb:/", V1, "/", {"": UNLIMITED}, MACHINE),
    "outside what is mounted": ("0::/host/name", V2, "/other", {"": 3 * GIB}, 3 * GIB),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_lowest_limit_counts(groups, name):
    *layout, expected = LAYOUTS[name]
    groups(*layout)
    assert memory.host_memory() == expected


def test_a_system_without_control_groups(groups):
    assert memory.host_memory() == MACHINE


def test_the_guards_go_by_it(groups, genome):
    groups("0::/", V2, "/", {"": 1000})
    tok = Tokenizer.from_pretrained("dna")
    with pytest.raises(ValueError, match="more than the machine has for this job"):
        tok(["A"] * 1000, padding="max_length", max_length=2**19)
    with pytest.raises(MemoryError, match="resident=False"):
        Loader(Windows(genome, 10), tok, batch_size=1, resident=True)
