"""Kills, full disks, bad input and existing output."""

import fcntl
import itertools
import os
import resource
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import psutil
import pytest
from corpus.kit import contents, fasta, random_records, run, start, wait_for, write_fasta

from gputok.io.shards.manifest import open_corpus

KILLED = 99


def encode(source, output, *options):
    return run("encode", "-t", "dna", source, "-o", output, "--shard-size", "4K", *options)


def encode_until(step, *words):
    """Encodes in a child that dies, with no clean-up, just before its `step`th rename or removal."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status, steps = 1, itertools.count()
    try:
        for name in ("replace", "unlink"):

            def mortal(path, *arguments, action=getattr(Path, name), **options):  # noqa: B008
                if path.exists() and next(steps) == step:
                    os._exit(KILLED)
                return action(path, *arguments, **options)

            setattr(Path, name, mortal)
        status = encode(*words)
    finally:
        os._exit(status)


def visible(folder):
    return {name: content for name, content in contents(folder).items() if ".unfinished" not in name}


def identities(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("shard-*")}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["", "out.bin"], ids=["folder", "file"])
@pytest.mark.parametrize("force", [[], ["--force"]], ids=["new", "replacing"])
def test_a_kill_at_any_step_is_finished_with_the_same_bytes(tmp_path, source, monkeypatch, name, force):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    assert encode(source, f"{tmp_path}/expected/{name}") == 0
    # These shards have the sizes of the new ones, and other ids.
    assert encode(source, f"{tmp_path}/old/{name}", "--translate", "A=C") == 0
    expected, old = contents(tmp_path / "expected"), contents(tmp_path / "old")
    for step in itertools.count():
        folder = tmp_path / str(step)
        if force:
            shutil.copytree(tmp_path / "old", folder)
        status = encode_until(step, source, f"{folder}/{name}", *force)
        if status != KILLED:
            break
        left = visible(folder)
        is_complete = any("manifest" in file for file in left)
        assert not is_complete or left in (expected, old)
        assert all(content in (expected[file], old[file]) for file, content in left.items())
        # A run that died while it tidied up has nothing left to do.
        assert encode(source, f"{folder}/{name}", *force) == 0 or left == expected
        assert contents(folder) == expected
    assert (status, step > 8) == (0, True)


def test_a_real_kill_leaves_no_worker_and_only_the_rest_is_made(tmp_path):
    source = tmp_path / "in.fa"
    source.write_text(fasta(random_records(1000, longest=20)) * 250, "utf-8")
    words = ["encode", "-t", "dna", source, "--shard-size", "400K", "--format", "jsonl", "-o"]
    output = tmp_path / "out"
    with start(*words, output, "--jobs", 2, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: process.poll() is not None or any(output.glob("shard-*")))
        workers = psutil.Process(process.pid).children()
        process.kill()
    wait_for(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    with pytest.raises(ValueError, match="unfinished"):
        open_corpus(output)

    finished = identities(output)
    assert run(*words, output) == 0
    assert finished.items() < identities(output).items()
    assert run(*words, tmp_path / "unbroken") == 0
    assert contents(output) == contents(tmp_path / "unbroken")


def test_ctrl_c_is_quiet_even_while_workers_start(tmp_path, source):
    words = ["encode", "-t", "dna", source, "--shard-size", "1K", "-o", tmp_path / "out", "--jobs", 2]
    # A shell starts background jobs with SIGINT ignored, which children inherit.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with start(*words, stderr=subprocess.PIPE, process_group=0, preexec_fn=as_in_a_terminal) as process:
        parent = psutil.Process(process.pid)
        wait_for(lambda: any(worker.memory_info().rss > 50e6 for worker in parent.children()[1:]))
        os.killpg(process.pid, signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)


@pytest.mark.parametrize("kind", ["megatron", "parquet", "jsonl"])
def test_a_full_disk(tmp_path, capsys, kind):
    source = write_fasta(
        tmp_path / "in.fa", [*random_records(30), *random_records(1, longest=2_000_000, seed=2)]
    )
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, hard))
    try:
        status = encode(source, tmp_path / "out", "--format", kind)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    error = capsys.readouterr().err
    assert (status, error.count("\n")) == (1, 1)
    assert "File too large" in error
    assert str(tmp_path / "out") in error
    assert not (tmp_path / "out" / "manifest.json").exists()
    assert not list(tmp_path.rglob("*.tmp"))

    assert encode(source, tmp_path / "out", "--format", kind) == 0
    assert "from an earlier run" in capsys.readouterr().err
    assert encode(source, tmp_path / "unbroken", "--format", kind) == 0
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize("name", ["out", "out.bin", "out.jsonl"])
def test_existing_output_needs_force_and_outlives_bad_input(tmp_path, source, capsys, name):
    output = tmp_path / "place" / name
    assert encode(source, output) == 0
    before = contents(output.parent)
    for options in ([], ["--append-eod"]):
        assert encode(source, output, *options) == 1
        assert "--force" in capsys.readouterr().err
    assert contents(output.parent) == before

    broken = tmp_path / "broken.fa"
    broken.write_bytes(source.read_bytes() + b"@not FASTA\n")
    assert encode(broken, output, "--force") == 1
    assert visible(output.parent) == before

    small = write_fasta(tmp_path / "small.fa", [("a", "AC")])
    assert encode(small, output, "--force") == 0
    assert encode(small, tmp_path / "fresh" / name) == 0
    assert contents(output.parent) == contents(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("name", "existing"),
    [("x.bin", "x.idx"), ("x.jsonl", "x.jsonl"), ("", "manifest.json"), ("", "shard-00007.bin")],
)
def test_files_from_elsewhere_are_not_overwritten(tmp_path, source, name, existing):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / existing).write_bytes(b"precious")
    assert encode(source, tmp_path / "out" / name) == 1
    assert contents(tmp_path / "out") == {existing: b"precious"}


def test_force_touches_only_what_encode_writes(tmp_path, source):
    assert encode(source, tmp_path) == 0
    assert encode(source, tmp_path, "--force", "--format", "jsonl") == 0
    assert {path.suffix for path in tmp_path.iterdir()} == {".fa", ".json", ".jsonl"}


def test_an_input_is_never_its_own_output(tmp_path, records):
    source = write_fasta(tmp_path / "in.jsonl", records)
    before = contents(tmp_path)
    assert encode(source, source, "--force") == 1
    assert contents(tmp_path) == before


def test_a_changed_input_is_not_resumed(tmp_path, source, records):
    assert encode(source, tmp_path / "out") == 0
    (tmp_path / "out" / "shard-00001.bin").unlink()
    write_fasta(source, [(name, text[::-1]) for name, text in records])
    assert encode(source, tmp_path / "out") == 1


def test_a_lost_shard_is_made_again(tmp_path, source):
    output = tmp_path / "out"
    assert encode(source, output) == 0
    before, first = contents(output), identities(output)["shard-00000.bin"]
    (output / "shard-00001.bin").unlink()
    assert encode(source, output) == 0
    assert (contents(output), identities(output)["shard-00000.bin"]) == (before, first)


def test_a_run_that_fails_at_once_leaves_nothing(tmp_path):
    (tmp_path / "in.fa").write_text("title\n>a\nAC\n")
    assert encode(tmp_path / "in.fa", tmp_path / "out") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["in.fa"]


def test_two_runs_do_not_share_an_output(tmp_path, source, capsys):
    work = tmp_path / "out" / ".unfinished"
    work.mkdir(parents=True)
    with (work / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert encode(source, tmp_path / "out") == 1
    assert "another `gputok encode`" in capsys.readouterr().err
