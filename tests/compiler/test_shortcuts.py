"""The ways round split and the model for words of one letter give what the stages give."""

import pytest
from support import specimens
from support.kit import ROUTES, reference_ids
from support.specimens import METASPACE, split

from gputok.tokenizer import compiled_of

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
SPACES = {"type": "WhitespaceSplit"}
SCORES = {"▁": -1.0, "▁A": -2.0, "▁C": -2.0, "A": -3.0, "AC": -3.0}


def words(*added, **components):
    return specimens.document({"type": "WordLevel"}, [*"ACx", "AC", "A C"], added, **components)


SPACED = {
    "ProtT5": specimens.prot_t5_like(),
    "words": words(pre_tokenizer=SPACES),
    "an added token across a space": words(specimens.added("A C"), pre_tokenizer=SPACES),
    "spaces replaced": words(
        pre_tokenizer=SPACES, normalizer={"type": "Replace", "pattern": {"String": " "}, "content": ""}
    ),
    "Metaspace alone": specimens.unigram_document(SCORES, pre_tokenizer=METASPACE),
    "only the first word marked": specimens.unigram_document(
        SCORES,
        pre_tokenizer={
            "type": "Sequence",
            "pretokenizers": [SPACES, METASPACE | {"prepend_scheme": "first"}],
        },
    ),
}


@pytest.mark.parametrize("route", [route for route in ROUTES if route.backend == "native"], ids=str)
@pytest.mark.parametrize("kind", SPACED)
def test_spaced_letters_with_one_flaw_at_every_place(route, kind):
    clean = " ".join("ACCA" * 35)
    texts = [clean[:size] for size in range(len(clean))]
    texts += [clean[:at] + flaw + clean[at + 1 :] for at in range(len(clean)) for flaw in "A? "]
    assert route.ids(route.load(SPACED[kind]), texts) == reference_ids(SPACED[kind], texts)


@pytest.mark.parametrize(
    ("regex", "direct"), [(r"<.*?>|\S", "ACx"), ("AC|.", "Ax"), ("[AC]", "AC"), ("A(?=.)|C+", ""), ("^.", "")]
)
def test_letters_that_a_pattern_always_cuts_apart_are_looked_up_directly(joining_route, regex, direct):
    document = words(pre_tokenizer=split(regex, "Removed", invert=True))
    tok = joining_route.load(document)
    assert {letter for letter in "ACx" if compiled_of(tok).tables.scan.direct_ids[ord(letter)] >= 0} == {
        *direct
    }
    texts = ["A", "AAxA", "ACCA", "CxC", "A<x>C"]
    assert joining_route.ids(tok, texts) == reference_ids(document, texts)
