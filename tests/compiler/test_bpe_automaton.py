"""The automaton for BPE over four letters, from letters and straight from bytes, against the reference."""

import random

import pytest
from support import specimens
from support.kit import EFFORT, NATIVE, ROUTES, reference_of

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
DNA = specimens.generated_dna(20_000).decode()
BLOCK = 4080  # letters that the automaton walks together
STRIP = {"type": "Strip", "strip_left": True, "strip_right": True}
RUN = {"type": "Replace", "pattern": {"Regex": "N{10,}"}, "content": "-"}


def assert_as_the_reference(document, texts, route=NATIVE):
    tok, rows = route.load(document), reference_of(document).encode_batch(texts)
    assert route.ids(tok, texts) == [row.ids for row in rows]
    # Offsets rule out the way from the bytes.
    batch = tok(texts, packed=True, return_offsets_mapping=True)
    assert batch.input_ids.flatten().tolist() == [id for row in rows for id in row.ids]
    # After a dropped letter, the reference's offsets are those of other letters.
    if document["model"]["unk_token"]:
        spans = [list(span) for row in rows for span in row.offsets]
        assert batch.offset_mapping.view(-1, 2).tolist() == spans


def random_merges(rng, letters, count, longest):
    tokens, merges = list(letters), []
    for _ in range(count):
        # Merging the newest tokens makes long ones.
        left, right = (rng.choice(rng.choice([tokens, tokens[:8], tokens[-3:]])) for _ in range(2))
        if len(left + right) <= longest and left + right not in tokens:
            tokens.append(left + right)
            merges.append([left, right])
    return tokens, merges


def text_of(rng, parts, size):
    text = ""
    while len(text) < size:
        text += rng.choice(parts) * rng.choice([1] * 12 + [2, 3, 40])
    return text[:size]


@pytest.mark.parametrize("route", [route for route in ROUTES if route.backend == "native"], ids=str)
def test_every_short_length_and_the_ends_of_blocks(route):
    sizes = [*range(301), 511, 512, 513, *(BLOCK + more for more in (-1, 0, 1, 71, 72, BLOCK)), 10_000]
    texts = [DNA[size:][:size] for size in sizes]
    texts += [(unit * 9000)[:size] for unit in ("A", "CA", "GGAAT") for size in (99, BLOCK, 2 * BLOCK + 99)]
    texts += [DNA[:size] + "T" * 5000 + DNA[:size] for size in (1, 2, 407, 4000)]
    texts += [DNA[:at] + other + DNA[:200] for at in (0, 1, 99) for other in ("N", "N" * 50, "acgt", " ")]
    assert_as_the_reference(specimens.dnabert2_like(), [*texts, DNA[:99] + "N"], route)


SETTINGS = {
    "plain": {},
    "fused unknowns": {"model": {"fuse_unk": True}},
    "no unknown token": {"model": {"unk_token": None}},
    "whole words": {"model": {"ignore_merges": True}},
    "an added token of bases": {"more_added": (specimens.added("GATT"),)},
    "an added base": {"more_added": (specimens.added("G"),)},
    "U for T": {"normalizer": {"type": "Replace", "pattern": {"String": "U"}, "content": "T"}},
    "a base removed": {"normalizer": {"type": "Replace", "pattern": {"String": "C"}, "content": ""}},
    "stripped, with runs": {"normalizer": {"type": "Sequence", "normalizers": [STRIP, RUN]}},
    "words": {"pre_tokenizer": {"type": "Whitespace"}},
    "cut after a base": {"pre_tokenizer": specimens.split("G", "MergedWithPrevious")},
    "runs of two bases": {"pre_tokenizer": specimens.split("[AC]", "Contiguous")},
    "cut at a motif": {"pre_tokenizer": specimens.split("GA+T")},
    "frames": {"pre_tokenizer": {"type": "FixedLength", "length": 100}},
    "a prefix": {"pre_tokenizer": specimens.METASPACE},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_random_vocabularies(name):
    rng, components = random.Random(name), dict(SETTINGS[name])
    model = components.pop("model", {})
    for _ in range(round(20 * EFFORT)):
        letters = rng.choice(["ACGT", "ACGT", "ACGT", "ACGTN", "ACG", "ACT "])
        tokens, merges = random_merges(rng, letters, rng.choice([3, 30, 300]), rng.choice([4, 12, 300]))
        document = specimens.document(
            {"type": "BPE", "merges": merges} | model, [*tokens, "TACTAC"], **components
        )
        others = [*tokens, *"NUa ", "N" * 10, "[MASK]"]
        texts = [
            text_of(rng, parts, rng.randrange(size))
            for parts in (tokens, letters, others)
            for size in (9, 300, 5000)
        ]
        assert_as_the_reference(document, [*texts, "TACTAC"])


@pytest.mark.parametrize("others", [0, 5000])
@pytest.mark.parametrize("longest", [512, 1023, 1024])
def test_vocabularies_at_the_limits(longest, others):
    """No state holds a token of 1,024 letters, and only a large vocabulary has room for a long one."""
    merges = [("A" * 2**power,) * 2 for power in range(longest.bit_length() - 1)]
    if longest == 1023:
        merges += [("A" * (1024 - 2 * size), "A" * size) for size in (256, 128, 64, 32, 16, 8, 4, 2, 1)]
    merges += random_merges(random.Random(0), "CGT", others, 9)[1]
    texts = [DNA[:99] + "C" + "A" * size + "G" for size in (511, 512, 1022, 1023, 1024, 1025, 9999)]
    assert_as_the_reference(specimens.bpe_document(tuple(merges)), texts)
