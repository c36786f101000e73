"""Counting bytes finds the losses that a full audit finds."""

import random

import numpy as np
import pytest
import torch
from corpus.kinds import CASES
from corpus.kit import letters_tokenizer

from gputok import Tokenizer
from gputok.corpus.rows.auditing import LossFinder
from gputok.tokenizer import compiled_of

PARTS = ["ACGT", "A", "acgt", "N", "N" * 12, "U", "?", " ", "\x7f", "é", "<+>", "<", "[UNK]", "AAAAAA"]


def dropping_letters(path):
    return letters_tokenizer(path, "acgt", unknown=None, lowercase=True)


@pytest.mark.parametrize("build", [*CASES, dropping_letters], ids=lambda build: build.__name__)
def test_the_losses_are_those_of_the_audit(tmp_path, build):
    tok = Tokenizer.from_hf(build(tmp_path / "tokenizer.json"))
    finder, rng = LossFinder(compiled_of(tok)), random.Random(0)
    for _ in range(150):
        parts = rng.sample(PARTS, 3)
        texts = ["".join(rng.choices(parts, k=rng.randrange(5))).encode() for _ in range(4)]
        gap = rng.choice([b"", b"?\n"])
        data = np.frombuffer(bytearray(gap.join(texts)), np.uint8)
        lengths = np.array([len(text) for text in texts])
        starts = (lengths + len(gap)).cumsum() - lengths - len(gap)
        ids, _ = compiled_of(tok).encode_flat(
            *map(torch.from_numpy, (data, lengths, starts)), add_special_tokens=False
        )
        assert finder.find(data, starts, lengths, ids.numpy()) == tok.audit(texts), texts
