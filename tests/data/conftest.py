import pytest

import gputok


@pytest.fixture(scope="session")
def dna():
    return gputok.Tokenizer.from_pretrained("dna")
