"""Inputs and corpora that change under their readers, shards without rows, and planning without a scan."""

import json
import os
import pickle
import resource

import psutil
import pytest
from corpus.kit import contents, dna_ids, random_records, run, write_fasta
from torch.utils.data import ConcatDataset, DataLoader

from gputok.corpus import run as running
from gputok.corpus.output.numbering import numbered
from gputok.data import Shards
from gputok.io.sequences.splitting import split_file
from gputok.io.shards.manifest import open_corpus


@pytest.fixture(autouse=True)
def without_flushing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def encode(*words):
    return run("encode", "-t", "dna", "-q", *words)


def rows_of(shards):
    return [row.tolist() for row in shards]


def test_force_never_shows_through_open_shards(tmp_path, source, records):
    words = [source, "-o", tmp_path / "out", "--shard-size", "1K"]
    assert encode(*words) == 0
    shards = Shards(tmp_path / "out")
    pickled = pickle.dumps(shards)
    # The same sizes, with other ids.
    assert encode(*words, "--force", "--translate", "A=C") == 0
    expected = [dna_ids(text) for _, text in records]
    assert rows_of(shards) == rows_of(DataLoader(shards, None, num_workers=1, multiprocessing_context="fork"))
    assert rows_of(shards) == expected != rows_of(Shards(tmp_path / "out"))
    with pytest.raises(ValueError, match="out has changed"):
        pickle.loads(pickled)[0]


@pytest.mark.parametrize("name", ["out", "out.bin"])
@pytest.mark.parametrize("shard_size", ["1K", "1M"])
@pytest.mark.parametrize("change", ["grows", "shrinks", "is rewritten"])
def test_an_input_that_changes(tmp_path, source, records, capsys, monkeypatch, name, shard_size, change):
    others = {"grows": records * 2, "shrinks": records[:20], "is rewritten": records[::-1]}[change]
    encode_shard = running.encode_shard

    def after_a_change(*arguments):
        monkeypatch.setattr(running, "encode_shard", encode_shard)
        os.utime(write_fasta(source, others), (0, 0))
        return encode_shard(*arguments)

    monkeypatch.setattr(running, "encode_shard", after_a_change)
    words = [source, "-o", tmp_path / name, "--shard-size", shard_size]
    assert encode(*words) == 1
    assert f"{source} changed while it was being encoded" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*manifest.json"))
    assert encode(*words, "--force") == 0
    assert rows_of(Shards(tmp_path / name)) == [dna_ids(text) for _, text in others]


def test_an_input_that_grows_after_its_last_shard(tmp_path, source, records, monkeypatch):
    second, encode_shard = write_fasta(tmp_path / "second.fa", records), running.encode_shard

    def growing(task, shard, advance):
        if shard.parts[0].path == str(second):
            write_fasta(source, records * 2)
        return encode_shard(task, shard, advance)

    monkeypatch.setattr(running, "encode_shard", growing)
    assert encode(source, second, "-o", tmp_path / "out", "--shard-size", source.stat().st_size) == 1


@pytest.mark.parametrize("kind", ["megatron", "jsonl"])
def test_no_shard_is_empty(tmp_path, capsys, kind):
    short = random_records(30, longest=60)
    records = [*short, ("long", "ACGT" * 40), *short, ("longer", "GT" * 100), *short]
    output = tmp_path / "out"
    words = [write_fasta(tmp_path / "in.fa", records), "-o", output, "--format", kind, "--shard-size", 400]
    words += ["--window", 100, "--drop-short"]
    assert encode(*words) == 0
    saved = json.loads((output / "manifest.json").read_text())
    assert [shard["counts"]["rows"] for shard in saved["shards"]] == [1, 2]
    assert {name for shard in saved["shards"] for name in shard["files"]} == contents(output).keys() - {
        "manifest.json"
    }
    assert saved["counts"]["records"] == open_corpus(output).manifest.counts.records == len(records)

    before = contents(output)
    assert encode(*words) == 1 and "already complete" in capsys.readouterr().err
    min(output.glob("shard-*")).unlink()
    assert encode(*words) == 0 and contents(output) == before
    assert run("decode", output) == 0 and capsys.readouterr().out.count(">") == 3


def test_windows_that_leave_nothing(tmp_path, source, capsys):
    words = [source, "--window", 1000, "--drop-short", "-o"]
    assert encode(*words, tmp_path / "out") == 0
    assert list(contents(tmp_path / "out")) == ["manifest.json"] and not len(Shards(tmp_path / "out"))
    for size in ("1K", "1M"):
        assert encode(*words, tmp_path / "out.bin", "--shard-size", size) == 1
        assert "shorter --window" in capsys.readouterr().err
        assert not (tmp_path / "out.bin").exists()


@pytest.mark.skipif(not hasattr(psutil.Process, "io_counters"), reason="the system does not count reads")
@pytest.mark.parametrize(
    ("head", "line"), [(b">chr1\n", b"A" * 63 + b"\n"), (b"", b"A" * 63 + b"\n"), (b"", b"A" * 64)]
)
def test_cutting_reads_little(tmp_path, head, line):
    (path := tmp_path / "large").write_bytes(head + line * 2**19)
    (small := tmp_path / "small").write_bytes(b"A\n" * 4)
    split_file(str(small), 2)
    before = psutil.Process().io_counters().read_chars
    parts = split_file(str(path), 2**23 + 64)
    assert len(parts) == 4
    # To tell the format, the first line is read whole.
    assert psutil.Process().io_counters().read_chars - before < 2**22 + 2**25 * (b"\n" not in line)


def test_chromosomes_longer_than_a_shard(tmp_path, monkeypatch):
    monkeypatch.setattr("gputok.io.sequences.splitting._SEARCH_BYTES", 50)
    records = random_records(12, longest=3000)
    assert encode(write_fasta(tmp_path / "in.fa", records), "-o", tmp_path / "out", "--shard-size", 500) == 0
    assert rows_of(Shards(tmp_path / "out")) == [dna_ids(text) for _, text in records]
    assert all(path.stat().st_size for path in (tmp_path / "out").iterdir())


@pytest.mark.parametrize("name", ["out", "out.bin", "out.jsonl"])
def test_records_without_headers_keep_their_numbers(tmp_path, capsys, name):
    lines = ["ACGT" * 5] * 100
    (tmp_path / "a.txt").write_text("\n\n".join([*lines[:70], "AC?", *lines]))
    (tmp_path / "b.txt").write_text("\n".join([*lines, "A!"]))
    words = [tmp_path / "a.txt", tmp_path / "b.txt", "--shard-size", 300, "-o", tmp_path / name]
    assert encode(*words, "--strict") == 1 and "record '71'" in capsys.readouterr().err
    assert encode(*words, "--force") == 0
    first = open_corpus(tmp_path / name).manifest.counts.first
    assert (first["?"]["record"], first["!"]["record"]) == ("71", "101")


def test_parts_are_counted_in_several_processes(tmp_path):
    (path := tmp_path / "a.txt").write_text("ACGT\n\n" * 30)
    assert [part.first_number for part in numbered(split_file(str(path), 60), 2)] == [1, 11, 21]


def test_more_shards_than_open_files(tmp_path):
    records = [(str(number), text + "A") for number, (_, text) in enumerate(random_records(300, longest=9))]
    assert encode(write_fasta(tmp_path / "in.fa", records), "-o", tmp_path / "out", "--shard-size", 1) == 0
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 50, limits[1]))
    try:
        joined = ConcatDataset([Shards(tmp_path / "out") for _ in range(7)])
        assert rows_of(joined) == [dna_ids(text) for _, text in records] * 7
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_an_index_that_points_outside_its_shard(tmp_path, source):
    assert encode(source, "-o", tmp_path / "out.bin") == 0
    index = bytearray((tmp_path / "out.idx").read_bytes())
    # The lengths of rows 0 and 1 follow a header of 34 bytes.
    index[34:42] = b"\xff\xff\xff\xff\0\0\0\x01"
    # The offsets follow the lengths. Row 2 now starts inside an id.
    index[34 + 4 * len(Shards(tmp_path / "out.bin")) + 2 * 8] |= 1
    (tmp_path / "out.idx").write_bytes(index)
    for row in (0, 1, 2):
        with pytest.raises(ValueError, match=r"out\.idx: the index is damaged"):
            Shards(tmp_path / "out.bin")[row]
