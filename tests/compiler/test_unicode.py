"""Every code point, since Python's own Unicode tables disagree with the reference's."""

import pytest
from support.kit import NATIVE, document_of, reference_ids
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
# Planes 4 to 13 and the private ones are each uniform, so a sample does.
POINTS = [
    *range(0xD800),
    *range(0xE000, 0x33500),
    *range(0xE0000, 0xE0200),
    *range(0x33500, 0x110000, 257),
    0x10FFFF,
]


def texts_of(pattern):
    return [
        "".join(pattern.format(chr(point)) for point in POINTS[at : at + 2000])
        for at in range(0, len(POINTS), 2000)
    ]


def tokenizer(normalizer=None, pre_tokenizer=None, fuse_unk=False):
    tokens = ["[UNK]", *map(chr, range(32, 127)), *"σς\u1100\u0307"]
    core = Tokenizer(
        models.BPE({token: id for id, token in enumerate(tokens)}, [], unk_token="[UNK]", fuse_unk=fuse_unk)
    )
    core.normalizer, core.pre_tokenizer = normalizer, pre_tokenizer
    return core


def assert_same(core, pattern):
    document, texts = document_of(core), texts_of(pattern)
    found = NATIVE.ids(NATIVE.load(document), texts)
    for text, ours, theirs in zip(texts, found, reference_ids(document, texts), strict=True):
        assert ours == theirs, f"near {text[:4]!a}"


@pytest.mark.parametrize(
    "normalizer",
    [
        normalizers.Lowercase(),
        normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents()]),
        normalizers.BertNormalizer(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_normalizers(normalizer):
    assert_same(tokenizer(normalizer), "{}a")


@pytest.mark.parametrize(
    "split", [pre_tokenizers.Whitespace(), pre_tokenizers.BertPreTokenizer()], ids=["words", "bert"]
)
def test_splits(split):
    # Z is made unknown, so that it fuses with a character exactly when they are one word.
    assert_same(tokenizer(normalizers.Replace("Z", "é"), split, fuse_unk=True), "{}Za")


def test_the_neighbours_of_a_single_word():
    core = tokenizer()
    core.add_tokens([AddedToken("<>", single_word=True, normalized=False)])
    assert_same(core, "{}<> ")
