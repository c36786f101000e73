"""Past a limit, a refusal that names it; just below, a working tokenizer. Both in little memory."""

import os
import sys
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from fuzz.documents import replace, template
from safety.kit import IS_SANITIZED, MIB, every_kind, in_child, reads
from support.kit import reference_ids
from support.specimens import added, bpe_document, document, generated_dna, load

import gputok
from gputok.compiler import unicode
from gputok.encoding import audit
from gputok.tokenizer import compiled_of

pytestmark = pytest.mark.skipif(
    IS_SANITIZED or sys.platform != "linux", reason="needs a cap on address space"
)
LETTERS = {"type": "BPE", "merges": []}
CHROMOSOME = 20_000_000


def letters(more_added=(), **components):
    return document(LETTERS, [*"ACGT"], tuple(more_added), **components)


def with_largest_id(id):
    content = letters()
    content["model"]["vocab"]["T"] = id
    return content


def with_words(count, length):
    return document({"type": "WordLevel"}, [f"{number:A>{length}}" for number in range(count)])


def with_added(count, length):
    return letters(added(f"<{number:_>{length - 2}}>") for number in range(count))


def with_template(length):
    tokens = {"fixed": {"id": "long", "ids": [1] * length, "tokens": []}}
    steps = {"single": template("fixed", "A"), "pair": [], "special_tokens": tokens}
    return letters(post_processor={"type": "TemplateProcessing"} | steps)


def with_steps(*steps, more_added=()):
    return letters(more_added, normalizer={"type": "Sequence", "normalizers": steps})


GROWING = [replace("String", "AA", "A" * 256)] * 5
# Each document has five special tokens besides.
WITHIN = {
    "id": (lambda: with_largest_id(2**22 - 1), "AT", [1, 5, 2**22 - 1, 2]),
    "token": (lambda: with_words(200, 4096), "A" * 4095 + "7", [1, 12, 2]),
    "merges": (lambda: bpe_document(tuple(("A" * 2**n,) * 2 for n in range(12))), "A" * 8192, [1, 20, 20, 2]),
    "added count": (lambda: with_added(99_995, 8), "A<_99994>", [1, 5, 100_003, 2]),
    "added length": (lambda: with_added(2000, 256), "<" + "_" * 253 + "0>", [1, 9, 2]),
    "template": (lambda: with_template(64), "A", [1] * 64 + [5]),
    "steps": (lambda: with_steps(*[replace("String", "N", "A")] * 1000), "N", [1, 5, 2]),
}
BEYOND = {
    "id": (lambda: with_largest_id(2**22), "4,194,303"),
    "token": (lambda: with_words(1, 4097), "4,?096 characters"),
    "vocabulary": (lambda: with_words(2**13 + 1, 4096), "33,554,432 characters"),
    "added count": (lambda: with_added(99_996, 8), "100,000 added tokens"),
    "added length": (lambda: with_added(1, 257), "256 characters"),
    "added in all": (lambda: with_added(2**14 + 1, 256), "4,194,304 characters"),
    "template": (lambda: with_template(65), "64 tokens"),
    "steps": (lambda: with_steps(*[{"type": "Lowercase"}] * 1001), "1,?000 steps"),
    "regex": (lambda: with_steps(replace("Regex", "A" * 10**7 + "(", "")), "32,768 characters"),
    "growth": (lambda: with_steps(*GROWING, more_added=[added("AA", normalized=True)]), "1,024 times"),
}


@pytest.mark.parametrize("limit", WITHIN)
def test_a_tokenizer_at_a_limit_works(limit):
    make, text, ids = WITHIN[limit]

    def use():
        tok = load(make())
        assert tok(text).input_ids.tolist() == [ids]
        assert tok.decode(ids, plain=True) == "".join(tok.convert_ids_to_tokens(ids))

    in_child(use, 400 * MIB)


@pytest.mark.parametrize("limit", BEYOND)
def test_a_tokenizer_past_a_limit_is_refused(limit):
    make, cause = BEYOND[limit]

    def refuse():
        with pytest.raises(gputok.UnsupportedTokenizerError, match=cause):
            load(make())

    in_child(refuse, 300 * MIB)


@pytest.fixture(scope="module")
def chromosome():
    return generated_dna(CHROMOSOME // 20) * 20


def windows(text):
    return np.frombuffer(text, np.uint8), [len(text)] * 110, [0] * 110


TOO_LARGE = {
    "padding": (lambda tok, text: tok([text, *reads(3000, 150)]), "packed=True.*max_tokens"),
    "to_bytes": (lambda tok, text: gputok.to_bytes([text, *reads(3000, 150)]), "packed=True"),
    "one_hot": (lambda tok, text: gputok.one_hot([text, *reads(3000, 150)]), "like length"),
    "width": (lambda tok, text: tok(["A"] * 99, padding="max_length", max_length=2**40), "GiB"),
    "multiple": (lambda tok, text: tok("A", pad_to_multiple_of=2**40), "padding"),
    "max_length": (lambda tok, text: tok("A", max_length=2**40 + 1), r"2\*\*40"),
    "overflow": (
        lambda tok, text: tok(text, max_length=2**20, stride=2**20 - 3, return_overflowing_tokens=True),
        "smaller stride",
    ),
    # A small machine refuses it sooner.
    "packed": (
        lambda tok, text: tok.encode_bytes(*windows(text), packed=True, dtype=torch.uint8),
        r"2\*\*31|GiB",
    ),
    "growth": (lambda tok, text: load(with_steps(*GROWING))("AA"), "1,024 times"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_an_output_too_large_is_refused(case, chromosome):
    tok, (call, cause) = every_kind()["dna"], TOO_LARGE[case]

    def refuse():
        with pytest.raises(ValueError, match=cause):
            call(tok, chromosome)

    in_child(refuse, 100 * MIB)


def test_a_chromosome_that_needs_a_host_rule_is_refused_if_it_cannot_fit(chromosome, monkeypatch):
    tok = every_kind()["host rules"]
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 2**18, "SC_PAGE_SIZE": 4096}.get)
    with pytest.raises(ValueError, match="shorter pieces"):
        tok(chromosome + b"<X>")


@pytest.mark.parametrize("rule", ["lstrip", "rstrip"])
def test_tokens_in_one_run_of_whitespace_take_linear_work(rule):
    content, text = letters([added("\n", **{rule: True})]), "A" + "\n" * 300 + "C"
    tok = load(content)
    with mock.patch.object(unicode, "contains", wraps=unicode.contains) as asked:
        assert tok(text).input_ids.tolist() == reference_ids(content, [text])
    assert 0 < asked.call_count < 4 * len(text)


@pytest.mark.parametrize("kind", ["dna", "bpe"])
def test_memory_that_runs_out_is_an_exception(kind, chromosome):
    tok = every_kind()[kind]

    def exhaust():
        with pytest.raises(MemoryError, match="no memory"):
            tok([chromosome] * 12)
        assert tok.decode(tok("ACGT").input_ids[0], True, plain=True) == "ACGT"

    in_child(exhaust, 100 * MIB)


def test_a_chromosome_among_reads_can_be_packed_or_cut(chromosome):
    tok, texts = every_kind()["dna"], [chromosome, *reads(3000, 150)]

    def encode():
        assert tok(texts, max_length=512).input_ids.shape == (3001, 512)
        packed = tok(texts, packed=True, dtype=torch.uint8)
        assert packed.cu_seq_lens_q.diff().tolist() == [len(text) + 2 for text in texts]

    in_child(encode, 300 * MIB)


def test_a_soft_masked_chromosome_gets_its_warning(chromosome):
    tok, text = (
        gputok.Tokenizer(compiled_of(every_kind()["6-mers"]).source),
        chromosome[: 10**6] + b"acgt" + chromosome,
    )

    def encode():
        with pytest.warns(UserWarning, match="position 1000000 "):
            tok(text)

    in_child(encode, 450 * MIB)


@pytest.mark.parametrize(
    "kind", ["dna", "bytes", "6-mers", "bpe", "word pieces", "esm2", "codons", "overlapping"]
)
def test_a_long_text_is_audited_in_pieces_as_if_whole(kind, monkeypatch):
    tok, dna = every_kind()[kind], generated_dna(30_000).decode()
    odd = ["é", " ", "[UNK] ", " ", "x" * 900 + " ", " ", "😀" * 200 + " ", "\n"]
    texts = ["x", "".join(dna[at : at + 53] + odd[at % 8] for at in range(0, len(dna), 211)) + " ?", "Q!"]
    whole = tok.audit(texts)
    monkeypatch.setattr(audit, "_GROUP_BYTES", 4000)
    assert tok.audit(texts) == whole
    assert (Counter(whole.unknown) + whole.dropped)["?"] == 1
