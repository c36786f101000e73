import pytest
from data.genomes import fasta

import gputok


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def genome(write):
    return write("genome.fa", fasta())


@pytest.fixture(scope="session")
def dna():
    return gputok.Tokenizer.from_pretrained("dna")
