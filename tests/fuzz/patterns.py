"""A Split on any regular expression is refused, or cuts text exactly where Oniguruma does."""

import random
import warnings

from fuzz.choices import Choices
from fuzz.documents import BEHAVIORS, BYTE_LEVEL, split
from support import specimens
from support.kit import reference_of

import gputok

LONGEST_INPUT = 200
ATOMS = [
    *"aaabbbcst.é-] \n",
    *(rf"\{letter}" for letter in "sSdDwWhnNO.["),
    *("[ab]", "[^a]", "[a-c]", r"[^\]]", r"[\s\S]", r"[^\s\p{L}]", r"[-\w]", "[a-z&&[^b]]", "[[:upper:]]"),
    *(r"\p{L}", r"\P{N}", r"\p{Lu}", r"\x61", r"\x{e9}", r"[\u0100-\u3000]"),
]
ASSERTIONS = ["^", "$", r"\A", r"\z", r"\Z", r"\b", r"\B", "(?<=a)", r"(?<![b\s])", "(?i)", "(?m)"]
GROUPS = ["(", "(?:", "(?:", "(?=", "(?!", "(?i:", "(?m:", "(?<name>", "(?>", "(?<="]
QUANTIFIERS = [
    "?",
    "*",
    "+",
    "??",
    "*?",
    "+?",
    "?+",
    "*+",
    "++",
    "{2}",
    "{0}",
    "{1,}",
    "{,2}",
    "{1,3}",
    "{1,2}?",
]
SYNTAX = [*"()[]{}|^$\\?*+-,:&=!<#12", "[^", "(?", "{1", *ATOMS[:12]]
CHARACTERS = "aaaaabbbbccstAB  \n\n1²_-[].é한😀\u017f\u212aß\xa0"


def seeds():
    rng = random.Random(0)
    return [rng.randbytes(80) for _ in range(100)]


def _expression(choices, depth):
    branches = [[_term(choices, depth) for _ in range(choices.pick([1, 2, 1, 3, 0]))]]
    while len(branches) < 4 and choices.below(3) == 1:
        branches.append([_term(choices, depth) for _ in range(choices.pick([1, 2, 1, 3, 0]))])
    return "|".join(map("".join, branches))


def _term(choices, depth):
    kind = choices.below(16)
    if kind == 15:
        return choices.pick(ASSERTIONS)
    is_group = kind > 10 and depth < 3
    atom = f"{choices.pick(GROUPS)}{_expression(choices, depth + 1)})" if is_group else choices.pick(ATOMS)
    return atom + "".join(choices.pick(QUANTIFIERS) for _ in range(choices.pick([0, 0, 0, 0, 1, 1, 1, 1, 2])))


def _split(choices):
    regex = _expression(choices, 0)
    if choices.below(4) == 1:
        at = choices.below(len(regex) + 1)
        regex = regex[:at] + "".join(choices.several(SYNTAX, 4)) + regex[at:]
    return split("Regex", regex, choices.pick(BEHAVIORS)) | {"invert": choices.flag()}


def chosen_document(choices):
    """Every word is one unknown token, so that the offsets are the words."""
    steps = [_split(choices) for _ in range(choices.pick([1, 1, 1, 2]))] + [BYTE_LEVEL] * choices.flag()
    pre_tokenizer = {"type": "Sequence", "pretokenizers": steps}
    return specimens.document({"type": "WordLevel"}, [], pre_tokenizer=pre_tokenizer)


def check(data):
    document = chosen_document(Choices(data))
    try:
        tok = specimens.load(document)
    except gputok.UnsupportedTokenizerError:
        return False
    rng = random.Random(data)
    alphabets = [CHARACTERS, CHARACTERS, "ab", "aab c", "a\n", "stßS"]
    texts = ["".join(rng.choices(rng.choice(alphabets), k=rng.randrange(12))) for _ in range(40)]
    # This raises if gputok has accepted a pattern that Oniguruma does not.
    reference = reference_of(document)
    try:
        expected = reference.encode_batch(texts, add_special_tokens=False)
    except BaseException as error:
        # Oniguruma gives up after too much backtracking, with a panic whose class no module exports.
        if "retry-limit-in-match" not in str(error):
            raise
        return False
    with warnings.catch_warnings(action="ignore"):
        got = tok(texts, padding=False, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
    for text, ours, theirs in zip(texts, got, expected, strict=True):
        assert list(map(tuple, ours.tolist())) == theirs.offsets, (document["pre_tokenizer"], text)
    return True
