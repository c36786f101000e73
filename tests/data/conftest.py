import pytest
from data.samples import TEXTS

import gputok
from gputok.cli import main
from gputok.data import Shards


@pytest.fixture(scope="session")
def dna():
    return gputok.Tokenizer.from_pretrained("dna")


@pytest.fixture
def encode(write, tmp_path):
    def make(name, *options, content=None):
        source = write("texts.txt", content or b"\n".join(TEXTS))
        assert main(["encode", "-t", "dna", str(source), "-o", str(tmp_path / name), "-q", *options]) == 0
        return Shards(tmp_path / name)

    return make
