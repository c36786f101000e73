"""BPE with merges against the reference, on trained vocabularies and on repeats."""

import random

import pytest
from support import files, specimens
from support.kit import NATIVE, reference_ids

import gputok
from gputok.tokenizer import compiled_of


def repeat_rich(rng, letters, size):
    parts = (
        "".join(rng.choices(letters, k=rng.randint(1, 5))) * rng.choice([1, 1, 1, 2, 30]) for _ in range(size)
    )
    return "".join(parts)[:size]


@pytest.mark.parametrize("seed", range(6))
def test_vocabularies_trained_on_random_text(joining_route, seed):
    if joining_route.is_interpreted and seed > 1:
        pytest.skip("two seeds are enough for the interpreter")
    rng = random.Random(seed)
    letters = ["ACGT", "AC", "ACDEFGHIKLMNPQRSTVWY", "ACGTé "][seed % 4]
    longest = {"max_token_length": 24} if joining_route.is_interpreted else {}
    document = files.trained_bpe(
        [repeat_rich(rng, letters, 400) for _ in range(50)], 60 + 150 * seed, **longest
    )
    texts = [repeat_rich(rng, letters + "N" * (row % 2), rng.randrange(1500)) for row in range(6)]
    assert joining_route.ids(joining_route.load(document), texts) == reference_ids(document, texts)


def test_repeats_whose_phase_depends_on_their_start(joining_route):
    size = 5000 if joining_route.is_interpreted else 20_000
    texts = ["ACGTNNNACGT", "C" + "A" * size, "G" + "CA" * (size // 2)]
    document = specimens.dnabert2_like(200)
    assert joining_route.ids(joining_route.load(document), texts) == reference_ids(document, texts)


def test_a_million_base_homopolymer_with_tokens_of_a_thousand():
    document = specimens.bpe_document(tuple(("A" * 2**power,) * 2 for power in range(10)))
    texts = ["C" + "A" * 1_000_003 + "G"]
    assert NATIVE.ids(NATIVE.load(document), texts) == reference_ids(document, texts)


def test_merges_out_of_order_are_exact_or_refused():
    rng, exact = random.Random(0), 0
    for _ in range(60):
        merges = list(specimens.trained_merges(30))
        for _ in range(rng.randrange(1, 4)):
            merges.insert(rng.randrange(30), merges.pop(rng.randrange(30)))
        document, texts = specimens.bpe_document(tuple(merges)), [repeat_rich(rng, "ACGT", 3000)]
        try:
            tok = NATIVE.load(document)
        except gputok.UnsupportedTokenizerError as error:
            assert "merge" in str(error)
            continue
        assert NATIVE.ids(tok, texts) == reference_ids(document, texts)
        exact += 1
    assert exact > 10


def test_two_merges_that_make_one_token():
    rng = random.Random(0)
    document = specimens.bpe_document(
        (("A", "C"), ("C", "G"), ("A", "CG"), ("AC", "G"), ("ACG", "T"), ("G", "ACG"))
    )
    texts = [repeat_rich(rng, "ACGT", 5000)]
    assert NATIVE.ids(NATIVE.load(document), texts) == reference_ids(document, texts)


@pytest.mark.parametrize("longest", [16, 256, 512])
def test_proteins_by_windows_and_by_the_automaton(longest):
    """Windows take words of common letters, unless a token is too long. Repeats cross their blocks."""
    doubling = [("Q" * 2**power,) * 2 for power in range(longest.bit_length() - 1)]
    trained = [
        pair for pair in specimens.trained_merges(900, specimens.RESIDUES) if "QQ" not in "".join(pair)
    ]
    merges = [*doubling, *trained, ("X", "A")]
    tokens = [*specimens.RESIDUES, "X", *map("".join, merges)]
    merges = [pair for pair in merges if set(pair) <= set(tokens)]
    document = specimens.document({"type": "BPE", "merges": list(map(list, merges))}, tokens)
    tok = NATIVE.load(document)
    assert bool(compiled_of(tok).tables.model.window_letters) == (longest <= 256)
    rng, protein = random.Random(0), specimens.generated_protein(5000, 1).decode()
    texts = [protein[:size] for size in (*range(9), 2002, 2003, 2004, 5000)]
    texts += ["".join(rng.choices(tokens[-300:], k=1500)).replace("X", ""), protein[:99] + "XA?" + protein]
    texts += [protein[:size] + "Q" * 2900 + protein[:size] for size in (0, 1, 7, 1990)]
    assert NATIVE.ids(tok, texts) == reference_ids(document, texts)
