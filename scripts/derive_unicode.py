"""Write gputok/compiler/unicode.json by asking `tokenizers` about every code point.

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

OUTPUT = Path(__file__).resolve().parent.parent / "gputok/compiler/unicode.json"
CHARACTERS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)


def edges(member: Callable[[str], bool]) -> list[int]:
    """The code points at which membership flips, starting from outside."""
    inside = {ord(character) for character in CHARACTERS if member(character)}
    return sorted(inside ^ {point + 1 for point in inside})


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
    OUTPUT.write_text(json.dumps(derive(), separators=(",", ":")) + "\n")
