"""Sizes at which the native back end shares work among threads, streams its stores or works in blocks."""

import json
import random

import pytest
import tokenizers
import torch
from support import specimens

from gputok import Tokenizer

DNA = specimens.generated_dna(1_700_000).decode()


def cut(rows, is_ragged):
    size, rng = len(DNA) // rows, random.Random(rows)
    return [
        DNA[row * size :][: rng.choice([size, rng.randrange(size) if is_ragged else size])]
        for row in range(rows)
    ]


@pytest.mark.parametrize("options", [{}, {"padding_side": "left"}, {"packed": True}, {"dtype": torch.uint8}])
@pytest.mark.parametrize(("rows", "is_ragged"), [(1, False), (5, True), (3001, False), (3001, True)])
def test_placing_equals_the_torch_back_end(threads, rows, is_ragged, options):
    texts = cut(rows, is_ragged)
    ours, plain = (
        Tokenizer.from_pretrained("dna", backend=name)(texts, **options) for name in ("native", "torch")
    )
    assert ours.keys() == plain.keys()
    for name in ours:
        assert torch.equal(torch.as_tensor(ours[name]), torch.as_tensor(plain[name])), name


@pytest.mark.parametrize("rows", [1, 5, 3001])
def test_decoding_gives_the_texts_back_and_names_a_bad_row(threads, rows):
    tok, texts = Tokenizer.from_pretrained("dna"), cut(rows, is_ragged=True)
    ids = tok(texts).input_ids
    assert tok.batch_decode(ids, skip_special_tokens=True) == texts
    ids[-1, 3] = -100
    with pytest.raises(OverflowError, match=f"row {rows - 1} "):
        tok.batch_decode(ids)


@pytest.mark.parametrize("seed", range(12))
def test_random_merges_on_words_of_several_blocks(seed):
    rng = random.Random(seed)
    tokens, merges = list("ACGTXYZ"[: 1 + seed % 7]), []
    for _ in range(80):
        left, right = (tokens[int(len(tokens) * rng.random() ** 2)] for _ in range(2))
        if left + right not in tokens and len(left + right) < 700:
            tokens.append(left + right)
            merges.append([left, right])
    document = specimens.document({"type": "BPE", "merges": merges, "fuse_unk": seed % 2 == 0}, tokens)
    texts = [
        "".join(rng.choice([*tokens, "N"]) * rng.randint(1, 5) for _ in range(size))[:size]
        for size in (3, 17, 1999, 2000, 2001, 2003, 6500)
    ]
    expected = tokenizers.Tokenizer.from_str(json.dumps(document)).encode_batch(texts)
    rows = specimens.load(document)(texts, padding=False).input_ids
    assert [row.tolist() for row in rows] == [row.ids for row in expected]
