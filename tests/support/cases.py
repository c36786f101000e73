"""Awkward texts and options, and the comparison of a back end with the native one on them."""

from __future__ import annotations

import random
from typing import Any

import torch

from gputok import Batch, Tokenizer, to_bytes
from gputok.tokenizer import compiled_of
from support.specimens import generated_dna

SURPRISES = [
    *(text.encode() for text in "  \n\tNacgtn5,~é€😀\u0301"),
    *(b"\xff", b"\xe2\x82", b"\0", b"N" * 9, b"N" * 23, b"AA", b"<null>", b"<x>", b"1. e4"),
]


def fixed(width: int) -> dict[str, Any]:
    return {"padding": "max_length", "truncation": True, "max_length": width}


def awkward_text(tok: Tokenizer, size: int, rng: random.Random) -> bytes:
    style = rng.choice(["clean", "clean", "repeat", "sparse", "dense"])
    if style == "repeat":
        return (b"C" + rng.choice([b"A", b"CA", b"N", b"<", b"~", b"GAT"]) * size)[:size]
    text = bytearray(generated_dna(size, rng.randrange(1000)) if size else b"")
    names = [token.content.encode() for token in compiled_of(tok).definition.added_tokens]
    for _ in range({"clean": 0, "sparse": 1 + size // 500, "dense": min(size // 4, 5000)}[style]):
        piece, at = rng.choice(rng.choice([SURPRISES, names or SURPRISES])), rng.randrange(size + 1)
        text[at : at + len(piece)] = piece[: rng.choice([99, 99, 99, -1])]
    return bytes(text.ljust(size, b"C")[:size])


def awkward_options(width: int, rng: random.Random) -> dict[str, Any]:
    cut = {"truncation": True, "max_length": rng.choice([7, 8 + width // 3, 8 + width])}
    shapes = [{}, {}, fixed(cut["max_length"]), fixed(cut["max_length"]), {"packed": True}, cut]
    options = rng.choice([*shapes, cut | {"return_overflowing_tokens": True, "stride": 1}])
    options |= {name: rng.choice(["left", "right", "right"]) for name in ("padding_side", "truncation_side")}
    if rng.random() < 0.25:
        options |= {"return_offsets_mapping": True, "return_special_tokens_mask": True}
    return options


def assert_same(got: Batch, expected: Batch, case: str) -> None:
    assert got.keys() == expected.keys(), case
    for name, wanted in expected.items():
        found, wanted = torch.as_tensor(got[name]).cpu(), torch.as_tensor(wanted).cpu()
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), f"{name} is {found.shape}: {case}"
        wrong = (found != wanted).nonzero()
        assert not len(wrong), f"{name} differs in {len(wrong)} cells, first at {wrong[0].tolist()}: {case}"


def compare(tok: Tokenizer, native: Tokenizer, rows: int, width: int, device: str, seed: int) -> None:
    """One batch as text, as a padded tensor and as spans."""
    rng = random.Random(seed)
    sizes = [width, *(rng.choice([width, rng.randrange(width + 1)]) for _ in range(min(rows, 50) - 1))]
    texts = [awkward_text(native, size, rng) for size in sizes]
    texts += rng.choices(texts, k=rows - len(texts))
    options = awkward_options(width, rng)
    case = f"{tok!r} on {rows} x {width}, seed {seed}, {options}"
    expected = native(texts, **options)
    assert_same(tok(texts, device=device, **options), expected, f"text, {case}")

    data, lengths = to_bytes(texts)
    # Letters as padding make a read past a length show.
    data[torch.arange(width) >= lengths[:, None]] = ord("A")
    assert_same(tok.encode_bytes(data.to(device), lengths.to(device), **options), expected, f"padded, {case}")
    flat = torch.frombuffer(bytearray(b"AAA" + b"".join(texts) + b"A"), dtype=torch.uint8).to(device)[1:]
    starts = (lengths.cumsum(0) - lengths + 2).to(device)
    assert_same(tok.encode_bytes(flat, lengths.to(device), starts, **options), expected, f"spans, {case}")

    if seed % 3 == 0 and compiled_of(native).definition.post_processor.pair and "stride" not in options:
        pairs = (texts, texts[::-1])
        assert_same(tok(*pairs, device=device, **options), native(*pairs, **options), f"pairs, {case}")
