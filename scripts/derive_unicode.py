"""Write unicode.json and properties.json in gputok/compiler by asking `tokenizers` about every code point.

    python scripts/derive_unicode.py

The reference mixes several Unicode versions (marks from 9, word characters from 16), so no
`unicodedata` reproduces it.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import tokenizers
from tokenizers import normalizers, pre_tokenizers

FOLDER = Path(__file__).resolve().parent.parent / "gputok/compiler"
CHARACTERS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
# A general category of one letter is the union of those of two.
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co Cn"
POSIX_CLASSES = "alpha alnum upper lower punct word"
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)


def edges(member: Callable[[str], bool]) -> list[int]:
    """The code points at which membership flips, starting from outside."""
    inside = {ord(character) for character in CHARACTERS if member(character)}
    return sorted(inside ^ {point + 1 for point in inside})


def matched(regex: str) -> list[int]:
    """The edges of the set that Oniguruma matches with a class."""
    others = normalizers.Replace(tokenizers.Regex(regex + "+"), "").normalize_str("".join(CHARACTERS))
    return edges(set(CHARACTERS).difference(others).__contains__)


def derive_properties() -> dict[str, list[int]]:
    """The sets that only patterns and Digits ask for, apart so that other tokenizers load sooner."""
    split_digits = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str
    return {
        **{name: matched(rf"\p{{{name}}}") for name in CATEGORIES.split()},
        **{f":{name}:": matched(f"[[:{name}:]]") for name in POSIX_CLASSES.split()},
        # Outside brackets, Oniguruma counts a few more Latin-1 characters, such as the superscript two.
        r"\w": matched(r"\w"),
        "numeric": edges(lambda c: len(split_digits("a" + c)) == 2),
    }


def changes(normalize: Callable[[str], str]) -> dict[str, str]:
    """What each character becomes. Hangul decomposes by arithmetic, so it is left out."""
    # Strings, since reading thousands of lists sets off a garbage collection that outlasts the whole load.
    results = ((c, normalize(c)) for c in CHARACTERS if ord(c) not in HANGUL_SYLLABLES)
    return {c: result for c, result in results if result != c}


def bert(**enabled: bool) -> Callable[[str], str]:
    off = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False)
    return normalizers.BertNormalizer(**off | enabled).normalize_str


def derive() -> dict[str, object]:
    nfd = normalizers.NFD().normalize_str
    strip_accents = normalizers.StripAccents().normalize_str
    split_spaces = pre_tokenizers.WhitespaceSplit().pre_tokenize_str
    split_words = pre_tokenizers.Whitespace().pre_tokenize_str
    split_punctuation = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    clean, chinese, accents = bert(clean_text=True), bert(handle_chinese_chars=True), bert(strip_accents=True)

    def reordered(c: str) -> bool:
        # U+0345 and U+0334 have the highest and the lowest combining class.
        between = "\u0345" + c + "\u0334"
        return nfd(c) == c and nfd(between) != between

    return {
        "reference": f"tokenizers {tokenizers.__version__}",
        "sets": {
            "space": edges(lambda c: not split_spaces(c)),
            "word": edges(lambda c: len(split_words("a" + c + "a")) == 1),
            "mark": edges(lambda c: not strip_accents(c)),
            "nonspacing_mark": edges(lambda c: nfd(c) == c and not accents(c)),
            "reordered": edges(reordered),
            "punctuation": edges(lambda c: len(split_punctuation("a" + c + "a")) == 3),
            "control": edges(lambda c: not clean(c)),
            "chinese": edges(lambda c: chinese(c) != c),
        },
        "maps": {"lowercase": changes(normalizers.Lowercase().normalize_str), "nfd": changes(nfd)},
    }


if __name__ == "__main__":
    for name, content in {"unicode.json": derive(), "properties.json": derive_properties()}.items():
        (FOLDER / name).write_text(json.dumps(content, separators=(",", ":")) + "\n")
