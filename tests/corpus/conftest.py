import pytest
from corpus.kit import random_records, write_fasta


@pytest.fixture
def records():
    return [("empty", ""), *random_records(40)]


@pytest.fixture
def source(tmp_path, records):
    return write_fasta(tmp_path / "in.fa", records)
