"""A real Ray cluster on the loopback address, with its dashboard and usage reports off."""

import gzip
import os
import socket
import subprocess
from importlib.util import find_spec
from unittest import mock

import psutil
import pytest
from corpus.kit import (
    ENVIRONMENT,
    contents,
    dna_ids,
    fasta,
    random_records,
    run,
    start,
    wait_for,
    write_fasta,
)

import gputok
from gputok.corpus import BatchEncoder
from gputok.corpus.cluster import LOCAL, _join_cluster, connect

pytestmark = pytest.mark.skipif(find_spec("ray") is None, reason="needs `pip install 'gputok[ray]'`")


@pytest.fixture(scope="module")
def ray():
    with mock.patch.dict(os.environ, ENVIRONMENT), connect(LOCAL, cpus=2) as ray:
        yield ray


def descendants(pid):
    return psutil.Process(pid).children(recursive=True)


def writer_of(folder):
    """The process of our own cluster that has a temporary file open in the folder."""
    for process in descendants(os.getpid()) if any(folder.rglob("*.tmp")) else []:
        try:
            if any(file.path.endswith(".tmp") and str(folder) in file.path for file in process.open_files()):
                return process if process.cmdline()[0].startswith("ray::") else None
        except psutil.Error:
            continue
    return None


def test_ray_with_no_address_writes_the_local_bytes(tmp_path, source, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (tmp_path / "more.gz").write_bytes(gzip.compress(fasta(random_records(9, letters="ACGT?")).encode()))
    words = [
        "encode",
        "-t",
        "dna",
        source,
        tmp_path / "more.gz",
        "--shard-size",
        "2K",
        "--format",
        "parquet",
        "-o",
    ]
    assert run(*words, tmp_path / "local") == 0
    assert start(*words, tmp_path / "ray", "--jobs", 1, "--ray").wait() == 0
    assert len(contents(tmp_path / "local")) > 3
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_the_private_cluster_keeps_to_this_machine(ray):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    # This is the process that would ask the clouds' metadata addresses.
    commands = [" ".join(process.cmdline()) for process in descendants(os.getpid())]
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)


def test_a_dead_worker_changes_nothing(tmp_path, ray):
    source = tmp_path / "in.fa"
    source.write_text(fasta(random_records(1000, longest=20)) * 400, "utf-8")
    words = ["encode", "-t", "dna", source, "--shard-size", "4M", "--format", "jsonl", "-o"]
    address = ray.get_runtime_context().gcs_address
    with start(*words, tmp_path / "ray", "--jobs", 1, "--ray", address) as process:
        wait_for(lambda: writer_of(tmp_path / "ray") or process.poll() is not None).kill()
    assert process.returncode == 0
    assert run(*words, tmp_path / "local") == 0
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_an_error_on_a_worker_is_one_line(tmp_path, ray):
    source = write_fasta(tmp_path / "in.fa", [("a", "AC?T")])
    words = ["encode", "-t", "dna", source, "--strict", "-o", tmp_path / "out"]
    process = start(*words, "--ray", ray.get_runtime_context().gcs_address, stderr=subprocess.PIPE, text=True)
    (line,) = process.communicate()[1].splitlines()
    assert line.startswith(f"gputok encode: error: {source}, record 'a', position 3: '?'")


def test_an_address_where_nothing_listens_is_refused(ray):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"cannot join the Ray cluster at {address}.*refused"):
            _join_cluster(ray, address, {})


def test_map_batches(ray):
    rows = [{"number": n, "sequence": text} for n, text in enumerate(["AC", "GT", "", "ACGTN"])]
    encode = BatchEncoder(gputok.Tokenizer.from_pretrained("dna"))
    encoded = ray.data.from_items(rows, override_num_blocks=2).map_batches(encode, batch_size=2).take_all()
    found = {row["number"]: list(row["input_ids"]) for row in encoded}
    assert found == {row["number"]: dna_ids(row["sequence"]) for row in rows}
    assert set(encoded[0]) == {"number", "input_ids"}
