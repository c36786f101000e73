"""gputok reads the files that `tokenizers` reads, and no others. A decoder is the one exception."""

import copy
import json

import pytest
from support.kit import NATIVE, document_of, reference_of
from tokenizers import Regex, Tokenizer, decoders, models, processors
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

import gputok
from gputok.definition.parse import parse_definition

TOKENS = ["[UNK]", "[CLS]", "A", "C", "AC", "▁A", "C▁", "<0xC3>", "<0xA9>", "A</w>", "##C", " "]
VOCAB = {token: id for id, token in enumerate(TOKENS)}
CLS = ("[CLS]", 1)
DELETED = object()
VALUES = [DELETED, None, "zz", -1, 1.5, True, [], {}]


def document(model=None, **components):
    core = Tokenizer(model or models.BPE(VOCAB, [("A", "C")], unk_token="[UNK]"))
    for stage, component in components.items():
        setattr(core, stage, component)
    return document_of(core)


def with_options():
    core = reference_of(document())
    core.add_special_tokens(["[CLS]"])
    core.enable_truncation(5)
    core.enable_padding(length=4)
    return document_of(core)


COMPONENTS = {
    "model": [
        None,
        models.WordLevel(VOCAB, "[UNK]"),
        models.WordPiece(VOCAB, unk_token="[UNK]"),
        models.Unigram([("?", 0.0), ("A", -1.5)], 0),
    ],
    "normalizer": [n.Strip(), n.Replace(Regex("A"), "C"), n.BertNormalizer(), n.Sequence([n.Lowercase()])],
    "pre_tokenizer": [
        p.Split("A", "isolated"),
        p.ByteLevel(False, use_regex=False),
        p.FixedLength(3),
        p.Metaspace(),
        p.Digits(),
        p.Punctuation(),
        p.CharDelimiterSplit("A"),
        p.Sequence([p.Whitespace()]),
    ],
    "post_processor": [
        processors.BertProcessing(CLS, CLS),
        processors.RobertaProcessing(CLS, CLS),
        processors.TemplateProcessing("[CLS] $A", "$A $B", [CLS]),
        processors.Sequence([processors.ByteLevel()]),
    ],
}
CASES = [(stage, document(**{stage: part})) for stage, parts in COMPONENTS.items() for part in parts]
CASES += [(key, with_options()) for key in ("version", "truncation", "padding", "added_tokens")]


def places(value, path):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def changed(original, path, value):
    parent = result = copy.deepcopy(original)
    for key in path[:-1]:
        parent = parent[key]
    if value is DELETED:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return result


def reference_reads(content):
    try:
        Tokenizer.from_str(json.dumps(content))
    except BaseException as error:
        # `tokenizers` raises the bare class, or a panic, which no module exports.
        if type(error).__name__ not in ("Exception", "PanicException"):
            raise
        return False
    return True


@pytest.mark.parametrize(("key", "original"), CASES, ids=[key for key, _ in CASES])
def test_what_the_reference_rejects_is_rejected(key, original):
    parse_definition(original)
    damaged = [changed(original, path, value) for path in places(original[key], (key,)) for value in VALUES]
    rejected = [content for content in damaged if not reference_reads(content)]
    assert rejected
    for content in rejected:
        with pytest.raises(ValueError, match=r"must|needs|merge|refuses"):
            parse_definition(content)


@pytest.mark.parametrize("name", [DELETED, "Old"])
@pytest.mark.parametrize(("key", "original"), [case for case in CASES if case[0] in COMPONENTS])
def test_a_step_is_known_by_its_fields_where_the_reference_knows_it(key, original, name):
    old = changed(original, (key, "type"), name)
    if reference_reads(old):
        assert parse_definition(old) == parse_definition(original)


def test_extra_top_level_keys_are_refused():
    content = document() | {"custom_pre_tokenizer": True}
    assert not reference_reads(content)
    with pytest.raises(gputok.UnsupportedTokenizerError, match="custom_pre_tokenizer"):
        NATIVE.load(content)


LLAMA = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
DECODERS = [
    document(decoder=decoder)["decoder"]
    for decoder in [
        decoders.Metaspace(),
        decoders.Metaspace(prepend_scheme="never"),
        decoders.Replace("▁", "_"),
        decoders.Strip("A", 1, 0),
        decoders.Sequence(LLAMA),
        decoders.Sequence([decoders.WordPiece(), decoders.ByteLevel(), decoders.BPEDecoder()]),
    ]
]


@pytest.mark.parametrize("decoder", [*DECODERS, {"type": "BPE", "suffix": "</w>"}, {"suffix": "</w>"}])
def test_decoders(decoder):
    content = document() | {"decoder": decoder}
    rows = [[5, 6, 5, 7, 8, 9, 10], [7, 2, 99, 8, 7, 11], [], [9, 9]]
    assert NATIVE.load(content).batch_decode(rows) == reference_of(content).decode_batch(rows)


@pytest.mark.parametrize("decoder", [document(decoder=decoders.CTC())["decoder"], {"type": "BPEDecoder"}])
def test_a_decoder_never_blocks_encoding(decoder):
    tok = NATIVE.load(document() | {"decoder": decoder})
    assert NATIVE.ids(tok, ["ACA"]) == [[4, 2]]
    with pytest.raises(gputok.UnsupportedTokenizerError, match=f"cannot decode.*{decoder['type']}"):
        tok.decode([4, 2])
