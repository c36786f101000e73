"""The native shortcuts for long texts of bases give what the general stages, or `tokenizers`, give."""

import random

import numpy as np
import pytest
from support import specimens
from support.kit import NATIVE, reference_ids

from gputok import Tokenizer
from gputok.data import CausalLM, Loader, MaskedLM

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
DNA = specimens.generated_dna(9000).decode()


def assert_same_with_offsets(tok, texts):
    """Offsets rule the shortcuts out."""
    short, general = (tok(texts, packed=True, return_offsets_mapping=wanted) for wanted in (False, True))
    assert short.cu_seq_lens_q.tolist() == general.cu_seq_lens_q.tolist()
    assert short.input_ids.tolist() == general.input_ids.tolist()


KMERS = {
    "greedy": lambda: specimens.load(specimens.nucleotide_transformer_like(), case="upper"),
    "codons of RNA": lambda: Tokenizer.from_alphabet("UGCA", k=3, translate={"T": "U"}),
    "pairs": lambda: Tokenizer.from_alphabet("ACGT", k=2),
    "4-mers": lambda: Tokenizer.from_alphabet("ACGT", k=4),
    "7-mers": lambda: Tokenizer.from_alphabet("ACGT", k=7),
    "8-mers": lambda: Tokenizer.from_alphabet("ACGT", k=8),
    "overlapping": lambda: Tokenizer.from_alphabet("ACGT", k=6, stride=1, case="upper"),
    "a stride of two": lambda: Tokenizer.from_alphabet("ACGT", k=5, stride=2),
    "with N": lambda: Tokenizer.from_alphabet("NACGT", k=3),
    "both cases": lambda: Tokenizer.from_alphabet("ACGTacgt", k=2),
    "T beside U": lambda: Tokenizer.from_alphabet("ACGTU", k=2),
    "three bases": lambda: Tokenizer.from_alphabet("ACG", k=4),
}


@pytest.mark.parametrize("name", KMERS)
def test_kmers(name):
    texts = [DNA[size:][:size] for size in (*range(40), 1000)]
    texts += [DNA[:99].lower(), DNA[:99].replace("T", "U"), DNA[:50] + DNA[:50].lower().replace("t", "u")]
    texts += [DNA[:at] + other + DNA[:20] for at in (0, 7, 12, 90) for other in ("N", " ", "[MASK]", "E")]
    assert_same_with_offsets(KMERS[name](), texts)


@pytest.mark.parametrize("name", ["dna", "glm2", "hyenadna", "evo2", "esm2", "chess"])
def test_wrapped_lines(name):
    rng, texts = random.Random(0), ["\n", "\n\n", "A\n", "\nA", "AC\nG\nT\nAC", "AC\n\nT\nAC"]
    for _ in range(300):
        width, text = rng.choice([1, 31, 60, 80]), DNA[: rng.randrange(400)]
        lines = [text[at : at + width] for at in range(0, len(text), width)]
        lines.insert(
            rng.randrange(len(lines) + 1), rng.choice(["", "A", "ACG\nT", "[MA\nSK]", "<+>", "é", "A C"])
        )
        texts.append(rng.choice(["\n", "\n", "\r\n"]).join(lines) + rng.choice(["", "\n"]))
    assert_same_with_offsets(Tokenizer.from_pretrained(name), texts)


@pytest.mark.parametrize(
    "merges",
    [
        lambda: specimens.trained_merges(4087),
        # Runs whose tokens depend on where they began, and long right parts.
        lambda: (*(("A" * 2**power,) * 2 for power in range(7)), ("C", "A" * 16), ("A" * 8, "G")),
        # Many tokens that end at one letter.
        lambda: (
            tuple(("ACGTTGCATGCC"[:at], "ACGTTGCATGCC"[at]) for at in range(1, 12))
            + tuple(("T", "T" * size + "G") for size in range(12))
        ),
    ],
)
def test_bpe_in_stretches(merges):
    rng, document = random.Random(0), specimens.bpe_document(merges())
    document["model"]["vocab"]["N"] = len(document["model"]["vocab"])
    texts = [DNA[size:][:size] for size in (*range(254, 262), 2048, 4099)] + [DNA[:8192], "A" * 999]
    for _ in range(40):
        runs = (
            rng.choice(["A", "T", "C", "G", "AC", "ACGTTGCATGCC"]) * rng.choice([1, 2, 9, 17, 70])
            for _ in range(40)
        )
        texts.append("".join(runs))
    # A fifth letter keeps a word from the automaton.
    texts += [text + "N" for text in texts]
    assert NATIVE.ids(NATIVE.load(document), texts) == reference_ids(document, texts)


@pytest.mark.parametrize("packed", [False, True])
def test_batches_large_enough_for_streamed_labels(packed):
    texts = [(DNA * 12)[row : 100_001 + 2 * row] for row in range(5)]
    for objective in (MaskedLM(), CausalLM(shift=True)):
        (ours,), (plain,) = (
            Loader(
                texts,
                Tokenizer.from_pretrained("dna", backend=name),
                batch_size=5,
                objective=objective,
                packed=packed,
            )
            for name in ("native", "torch")
        )
        assert all(np.array_equal(ours[name], plain[name]) for name in plain)
