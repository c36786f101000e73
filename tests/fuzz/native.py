"""Chosen tokenizers, bytes, spans and options through the C extension.

The sanitizers judge its memory. Its results are compared between the instruction sets, between spans and
separate texts, with the rules as Python runs them, and with `tokenizers`. Some inputs go to `fused` and
`gather` instead.
"""

import itertools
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
from fuzz import documents, fused, gather
from fuzz.choices import Choices
from support import specimens

import gputok
from gputok.compiler.compile import compile_definition
from gputok.encoding.encoder import Encoder
from gputok.encoding.inputs import checked_spans
from gputok.kernels.contract import IDS, UNLIMITED, Layout, place_plain
from gputok.kernels.native import _native
from gputok.tokenizer import compiled_of

LONGEST_INPUT = 400
# The first bytes of an input choose the tokenizer. It takes as long to load as 20 inputs take to run.
DEFINITION_BYTES = 72
RUNS_OF_A_DEFINITION = 100
# Few chosen documents have an id for each byte, which the short calls and the direct rows need.
PRESETS = [*[None] * 9, "dna", "esm2", "glm2"]
PIECES = [piece.encode() for piece in (*"ACGT", "[MASK]", "acgt", *documents.CHARACTERS, *documents.ADDED)]
# Around the sizes of vectors and, rarely, past a block of the BPE search.
REPEATS = [*[1, 2, 3, 7, 16, 17, 33, 65] * 4, 1000]
DTYPES = [torch.int64, torch.int32, torch.int16, torch.uint8]
EXTRAS = ["return_token_type_ids", "return_special_tokens_mask", "return_offsets_mapping", "return_length"]


def seeds():
    rng = random.Random(0)
    return [rng.randbytes(200) for _ in range(80)]


def mutator(mutate):
    """Wraps the fuzzer's own, so that many inputs in a row have the same tokenizer."""
    runs, definition = itertools.count(), bytearray()

    def mutated(data, longest, _seed):
        head, rest = data[:DEFINITION_BYTES], data[DEFINITION_BYTES:]
        if next(runs) % RUNS_OF_A_DEFINITION == 0:
            definition[:] = mutate(head or b"\0", DEFINITION_BYTES).ljust(DEFINITION_BYTES, b"\0")
        return bytes(definition) + mutate(rest or b"\0", max(longest - DEFINITION_BYTES, len(rest), 1))

    return mutated


@lru_cache(128)
def _loaded(definition):
    """The tokenizer, an encoder for each instruction set, and the reference if it knows the components."""
    choices = Choices(definition)
    if preset := choices.pick(PRESETS):
        return _preset(preset)
    document = documents.chosen_document(choices)
    try:
        tok = specimens.load(document)
    except gputok.UnsupportedTokenizerError:
        return None, [], None
    content = json.dumps(document)
    return tok, _encoders(tok), None if '"gputok.' in content else tokenizers.Tokenizer.from_str(content)


@lru_cache
def _preset(name):
    tok = gputok.Tokenizer.from_pretrained(name)
    return tok, _encoders(tok), None


def _encoders(tok):
    compiled, found = compiled_of(tok), []
    tables = compile_definition(compiled.definition)
    for isa in _native.available_isas():
        with mock.patch.dict(os.environ, GPUTOK_ISA=isa):
            found.append(Encoder(compiled.source, compiled.definition, tables, "native"))
    return found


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


def _unless_refused(call, *arguments):
    """None if the options do not suit the texts."""
    try:
        return call(*arguments)
    except ValueError as error:
        if not re.search("pass |leave out|max_length", str(error)):
            raise
        return None


def _encoded(encoder, texts, is_pair, options):
    batch = encoder.encode(texts, encoder.request(options | {"return_tensors": "np"}, is_pair))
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
    definition, part = choices.take(DEFINITION_BYTES), choices.below(8)
    if part == 7:
        gather.check(choices)
        return True
    tok, encoders, reference = _loaded(definition)
    if not tok:
        return False
    options, is_pair, text = _options(choices), choices.below(3) == 2, _text(choices)
    starts = [0, *(choices.below(len(text) + 1) for _ in range(choices.below(4)))]
    lengths = [len(text), *(choices.below(len(text) - start + 1) for start in starts[1:])]
    if is_pair:
        starts, lengths = starts + starts[::-1], lengths + lengths[::-1]
    with warnings.catch_warnings(action="ignore"):
        if part < 4:
            _check_rows(encoders, options, is_pair, text, starts, lengths)
            _check_ids(choices, tok, reference, text)
        elif request := _unless_refused(encoders[0].request, options, is_pair):
            _unless_refused(fused.check, choices, encoders, request, text, starts, lengths)
    return True


def _check_rows(encoders, options, is_pair, text, starts, lengths):
    """Separate texts may be a short call, and spans never are."""
    texts = tuple(text[start : start + length] for start, length in zip(starts, lengths, strict=True))
    # A copy of its own ends where the sanitizer's red zone begins.
    spans = checked_spans(np.frombuffer(text, np.uint8).copy(), lengths, starts)
    expected = _unless_refused(_encoded, encoders[0], spans, is_pair, options)
    for encoder in encoders:
        assert _unless_refused(_encoded, encoder, texts, is_pair, options) == expected


def _check_ids(choices, tok, reference, text):
    ids = tok(text, add_special_tokens=False).input_ids[0].tolist()
    assert ids == _ids_by_python_rules(tok, text)
    if reference and (characters := text.decode(errors="ignore")).encode() == text:
        assert ids == reference.encode(characters, add_special_tokens=False).ids

    ids[choices.below(4) : 0] = choices.several([0, 4, 5, 9, 255, 70_005, 2**32 - 1], 4)
    rows, skips = [ids, [], ids[:1]], choices.flag()
    decoded = tok.batch_decode(rows, skips)
    if reference:
        assert decoded == [reference.decode(row, skips) for row in rows]
