"""Chosen tokenizers, bytes, spans and options through the C extension.

The sanitizers judge its memory. Its results are compared between the instruction sets, between spans and
separate texts, with the rules as Python runs them, and with `tokenizers`.
"""

import json
import os
import random
import re
import warnings
from functools import lru_cache
from unittest import mock

import numpy as np
import tokenizers
import torch
from fuzz import documents
from fuzz.choices import Choices
from support import specimens

import gputok
from gputok.kernels.contract import IDS, UNLIMITED, Layout, place_plain
from gputok.kernels.native import _native
from gputok.tokenizer import compiled_of

LONGEST_INPUT = 400
# A tokenizer takes far longer to load than to run, and most mutations leave its part of the input alone.
DEFINITION_BYTES = 72
PIECES = [piece.encode() for piece in (*"ACGT", "[MASK]", *documents.CHARACTERS, *documents.ADDED)]
# Around the sizes of vectors and, rarely, past a block of the BPE search.
REPEATS = [*[1, 2, 3, 7, 16, 17, 33, 65] * 4, 1000]
DTYPES = [torch.int64, torch.int32, torch.int16, torch.uint8]
EXTRAS = ["return_token_type_ids", "return_special_tokens_mask", "return_offsets_mapping", "return_length"]


def seeds():
    rng = random.Random(0)
    return [rng.randbytes(200) for _ in range(80)]


@lru_cache(256)
def _loaded(definition):
    """A tokenizer for each instruction set, or none; and the reference, if it knows the components."""
    document, found = documents.chosen_document(Choices(definition)), []
    for isa in _native.available_isas():
        with mock.patch.dict(os.environ, GPUTOK_ISA=isa):
            try:
                found.append(specimens.load(document))
            except gputok.UnsupportedTokenizerError:
                return [], None
    content = json.dumps(document)
    return found, None if '"gputok.' in content else tokenizers.Tokenizer.from_str(content)


def _text(choices):
    pieces = []
    for _ in range(choices.below(6)):
        kind = choices.below(5)
        if kind == 0:
            pieces.append(choices.take(choices.below(6)))
        elif kind == 1:
            pieces.append(choices.pick(PIECES))
        else:
            unit = b"".join(choices.several(PIECES[:4] if kind < 4 else PIECES, 4))
            pieces.append((unit * choices.pick(REPEATS))[:2100])
    return b"".join(pieces)


def _options(choices):
    options = {"dtype": choices.pick(DTYPES[:2] * 2 + DTYPES), "add_special_tokens": choices.flag()}
    options |= choices.pick([{}, {"padding": False}, {"packed": True}, {"pad_to_multiple_of": 8}])
    options |= {name: choices.pick(["right", "left"]) for name in ("padding_side", "truncation_side")}
    if choices.flag():
        options |= {"truncation": True, "max_length": choices.below(160)}
        windows = {"return_overflowing_tokens": True, "stride": choices.below(4)}
        options |= choices.pick([{}, {"padding": "max_length"}, windows])
    return options | dict.fromkeys(choices.several(EXTRAS, 2), True)


def _outcome(call, *inputs, **options):
    """The batch as lists, or None if the options do not suit the texts."""
    try:
        batch = call(*inputs, return_tensors="np", **options)
    except ValueError as error:
        if not re.search("pass |leave out|max_length", str(error)):
            raise
        return None
    return {
        name: [row.tolist() for row in value] if isinstance(value, list) else np.asarray(value).tolist()
        for name, value in batch.items()
    }


def _ids_by_python_rules(tok, text):
    tokens = compiled_of(tok).encoder.host.tokenize((text,), 0, False)
    tokens.core.rescan(0, *compiled_of(tok).scan_on_host(text))
    layout = Layout(1, int(tokens.counts()[0]), UNLIMITED, False, False, 0, 0, 0)
    return place_plain(tokens, layout, IDS)[0].tolist()


def check(data):
    choices = Choices(data)
    variants, reference = _loaded(choices.take(DEFINITION_BYTES))
    if not variants:
        return False
    tok, options, text = variants[0], _options(choices), _text(choices)
    starts = [0, *(choices.below(len(text) + 1) for _ in range(choices.below(4)))]
    lengths = [len(text), *(choices.below(len(text) - start + 1) for start in starts[1:])]
    texts = [text[start : start + length] for start, length in zip(starts, lengths, strict=True)]
    pairs = choices.pick([None, None, texts[::-1]])
    # A copy of its own ends where the sanitizer's red zone begins.
    spans = (np.frombuffer(text, np.uint8).copy(), lengths, starts)
    with warnings.catch_warnings(action="ignore"):
        expected = _outcome(tok, texts, pairs, **options)
        for other in variants[1:]:
            assert _outcome(other, texts, pairs, **options) == expected
        if not pairs:
            assert _outcome(tok.encode_bytes, *spans, **options) == expected
        ids = tok(text, add_special_tokens=False).input_ids[0].tolist()
    assert ids == _ids_by_python_rules(tok, text)
    if reference and (characters := text.decode(errors="ignore")).encode() == text:
        assert ids == reference.encode(characters, add_special_tokens=False).ids

    ids[choices.below(4) : 0] = choices.several([0, 4, 5, 9, 255, 70_005, 2**32 - 1], 4)
    rows, skips = [ids, [], ids[:1]], choices.flag()
    decoded = tok.batch_decode(rows, skips)
    if reference:
        assert decoded == [reference.decode(row, skips) for row in rows]
    return True
