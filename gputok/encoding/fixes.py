"""Which setting would keep a character that a tokenizer loses."""

from __future__ import annotations

from collections import Counter

from gputok.definition.types import Definition
from gputok.kernels import tables as t
from gputok.kernels.tables import Tables
from gputok.losses import Fix

_SAME_BASE = {"U": "T", "T": "U", "u": "t", "t": "u"}


class Fixes:
    def __init__(self, definition: Definition, tables: Tables) -> None:
        self._definition, self._tables = definition, tables

    def for_character(self, character: str) -> Fix | None:
        return self._mapping(character) or self._splitting(character)

    def _splitting(self, character: str) -> Fix | None:
        """A vocabulary of letters or k-mers that expects spaces makes one unknown word of a raw sequence."""
        if self._tables.model.kind != t.WORD_PIECE or self._tables.split.frame_size:
            return None
        vocab = self._definition.model.vocab
        words = [token.lower() for token in vocab if token.isalpha()]
        for size, count in Counter(map(len, words)).most_common(1):
            if 2 * count > len(vocab) and any(character.lower() in word for word in words):
                return Fix("split_every", size)
        return None

    def _mapping(self, character: str) -> Fix | None:
        def is_known(letter: str) -> bool:
            return not self._tables.scan.byte_entries[ord(letter)] & (t.UNKNOWN | t.LOST | t.SILENT)

        if not (character.isascii() and character.isalpha()) or is_known(character):
            return None
        if is_known(character.swapcase()):
            letters = [letter for letter in map(chr, range(128)) if letter.isalpha() and is_known(letter)]
            if len({letter.isupper() for letter in letters}) == 1:
                return Fix("case", "upper" if character.islower() else "lower")
            return Fix("translate", {character: character.swapcase()})
        candidates = (_SAME_BASE.get(character, "N"), "N", "X")
        known = next((c for letter in candidates for c in (letter, letter.swapcase()) if is_known(c)), None)
        return Fix("translate", {character: known}) if known else None
