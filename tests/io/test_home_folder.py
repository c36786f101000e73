"""`~` is the home folder in every path."""

from pathlib import Path

import pytest

from gputok import Tokenizer
from gputok.cli import main
from gputok.data import Intervals, Records, Shards, Table, Variants, Windows, read_sequences


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, write):
    write("genome.fa", ">a\nACGT\n")
    write("peaks.bed", "a\t1\t3\n")
    write("table.csv", "chrom,pos,ref,alt,seq\na,2,C,T,CG\n")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "elsewhere")


@pytest.mark.parametrize("path", [str, Path])
def test_datasets(path):
    genome, bed = path("~/genome.fa"), path("~/peaks.bed")
    assert list(read_sequences(genome)) == [("a", b"ACGT")]
    assert list(Records(genome)) == list(Records(path("~"))) == [b"ACGT"]
    assert list(Windows(genome, 2, bed=bed)) == [b"CG"]
    table = path("~/table.csv")
    assert Intervals(genome, bed)[0]["sequence"] == Table(table)[0]["sequence"] == b"CG"
    assert Variants(genome, table, 2)[0]["alt"] == b"AT"


def test_commands(tmp_path):
    Tokenizer.from_pretrained("dna").save_pretrained("~/tok")
    assert main(["encode", "~/genome.fa", "-t", "~/tok", "--output=~/shards"]) == 0
    assert main(["decode", "~/shards", "--output=~/back.fa"]) == 0
    assert (tmp_path / "back.fa").read_text().split()[1] == "ACGT"
    assert len(Shards("~/shards")) == 1
    assert not list(Path().iterdir())


def test_a_name_that_only_starts_with_a_tilde():
    Path("~no such user.fa").write_text(">a\nGG\n")
    assert list(Records("~no such user.fa")) == [b"GG"]
