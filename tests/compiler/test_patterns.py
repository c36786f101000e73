"""Splits on regular expressions, against Oniguruma. tests/fuzz/patterns.py draws others at random."""

import random

import pytest
from support import specimens
from support.kit import NATIVE, reference_of
from support.specimens import SMILES_PATTERN, split

import gputok
from gputok.encoding.audit import FAULTS
from gputok.kernels.tables import MISCASED
from gputok.tokenizer import compiled_of

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
GPT2 = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
PUBLISHED = {
    "SMILES": SMILES_PATTERN,
    "SELFIES": r"\[[^\]]*\]|\.",
    "PGN": r" ?\d+\.|\. ?| ?[-\w]+|[#+]\s+",
    "tags": r"<.*?>|\S",
    "Llama 3": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
PIECES = [
    *"CClBr[[]]<>.. #+-1207%\n\t",
    "[C@@H]",
    "  ",
    "'s",
    "'LL",
    "e4",
    "é",
    "²",
    "한",
    "😀",
    "\xa0",
    "[MASK]",
]


def words_document(*steps):
    """Every word is one unknown token, so that the offsets are the words."""
    pre_tokenizer = {"type": "Sequence", "pretokenizers": list(steps)}
    return specimens.document({"type": "WordLevel"}, [], pre_tokenizer=pre_tokenizer)


def random_texts(count, longest=30):
    rng = random.Random(0)
    return ["".join(rng.choices(PIECES, k=rng.randrange(longest))) for _ in range(count)]


def assert_same(route, document, texts):
    tok = route.load(document)
    assert "host" not in repr(tok)
    got = tok(texts, padding=False, return_offsets_mapping=True, device=route.device)
    for text, ids, offsets, row in zip(
        texts, got.input_ids, got.offset_mapping, reference_of(document).encode_batch(texts), strict=True
    ):
        assert (ids.tolist(), list(map(tuple, offsets.tolist()))) == (row.ids, row.offsets), text


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize("regex", [*PUBLISHED.values(), "Cl", "C*", r"\b", "C|Cl|Br?"])
def test_every_behavior(regex, behavior, invert):
    assert_same(NATIVE, words_document(split(regex, behavior, invert)), random_texts(60))


@pytest.mark.parametrize(
    "steps",
    [
        [split(SMILES_PATTERN, "Removed", invert=True)],
        [{"type": "WhitespaceSplit"}, split(r"^C|l$|\[.*?]", "MergedWithNext"), {"type": "Punctuation"}],
        [GPT2],
        [split(r"\p{N}|한", "Removed"), GPT2 | {"add_prefix_space": True}],
    ],
    ids=["smiles", "sequence", "gpt-2", "bytes"],
)
def test_on_every_route(joining_route, steps):
    # The bracket that closes, or does not, is many blocks away.
    far = ["[" + "C" * 700 + "]", "[" + "C" * 700, "[" * 300]
    assert_same(joining_route, words_document(*steps), [*random_texts(40), *far])


@pytest.mark.parametrize("steps", [[GPT2], [split(r"\w|[\d[:punct:]]+|\p{Lu}\p{Sm}?", "Removed")]])
def test_every_code_point(steps):
    points = [*range(0xD800), *range(0xE000, 0x1F000), *range(0x1F000, 0x110000, 61)]
    texts = ["".join(map(chr, points[at : at + 500])) for at in range(0, len(points), 500)]
    assert_same(NATIVE, words_document(*steps), texts)


def test_a_text_of_open_brackets_is_read_once():
    """Searching again from each bracket would take 10**13 steps."""
    tok = NATIVE.load(specimens.molformer_like())
    assert tok.convert_ids_to_tokens(tok.encode("[" * 5_000_000 + "Cl", add_special_tokens=False)) == ["Cl"]


def test_matches_that_are_isolated_again_take_one_pass():
    assert len(compiled_of(NATIVE.load(specimens.molformer_like())).tables.split.patterns.passes) == 1


def test_what_a_pattern_drops_is_reported(joining_route):
    tok = joining_route.load(specimens.molformer_like(), strict=True)
    assert tok.audit(["C C", "Cl]Z"]).dropped == {"]": 1, "Z": 1}
    assert len(joining_route.ids(tok, ["C C"])[0]) == 4
    with pytest.raises(gputok.UnknownCharacterError, match=r"'Z'.*row 1, position 2 is dropped"):
        tok.encode_bytes(*joining_route.as_tensors(["CC", "ClZ"]))


def test_the_letters_of_bracket_atoms_are_not_suspects():
    """A suspect text is audited in Python, at every call."""
    steps = split(SMILES_PATTERN, "Removed", invert=True)
    tok = NATIVE.load(specimens.document({"type": "WordLevel"}, ["C", "I", "[Si]"], pre_tokenizer=steps))
    assert not compiled_of(tok).encoder.host.tokenize(("C[Si]I",), FAULTS | MISCASED, False).flagged()


def test_a_letter_that_is_known_only_inside_a_token_is_unknown_alone(joining_route):
    document = specimens.document({"type": "WordLevel"}, ["C", "Cl"], pre_tokenizer=split("Cl|."))
    with pytest.raises(gputok.UnknownCharacterError, match="'l'"):
        joining_route.load(document, strict=True)(["ll"], device=joining_route.device)


@pytest.mark.parametrize(
    ("regex", "name"),
    [
        (r"(A)\1", "back-reference"),
        (r"(?<a>A)\g<a>", "call of a group"),
        ("(?>A|AC)G", "atomic group"),
        ("(?:AC)++", "possessive quantifier on more than one"),
        ("(?<=AC)G", "look-behind"),
        ("(A?)*", "can match nothing"),
        (r"\p{Han}", "property 'Han'"),
        (r"A\KC", r"escape \\K"),
        ("(?i)é", "anything but ASCII"),
        ("(?i)st", "ligature"),
        ("(A", "never closed"),
        ("[z-a]", "range"),
        ("(" * 60 + ")" * 60, "50 levels"),
        ("[ACGT]{30}A", "too large"),
        ("(?:(?:A{1000}){1000}){1000}", "too large"),
        ("|".join(chr(0x4E00 + number) + "A" for number in range(300)), "254 kinds"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_their_cause(regex, name):
    with pytest.raises(gputok.UnsupportedTokenizerError, match=name):
        NATIVE.load(words_document(split(regex)))
