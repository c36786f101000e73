"""Which setting would keep a character that a tokenizer loses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable
from functools import cached_property
from string import ascii_letters
from typing import Literal, NamedTuple

from gputok.definition.types import Definition
from gputok.kernels import tables as t
from gputok.kernels.tables import Tables
from gputok.losses import Fix

_AMINO_ACIDS = frozenset("ACDEFGHIKLMNPQRSTVWY")
_SAME_BASE = {"U": "T", "T": "U"}


class Surroundings(NamedTuple):
    """What the text around a lost letter says about its lower case."""

    has_capitals: bool
    # It has gaps, is RNA, or comes from an alignment's file. Soft-masked DNA is none of these.
    may_be_aligned: bool

    @classmethod
    def of(cls, text: bytes) -> Surroundings:
        return cls(text != text.lower(), suggests_alignment(text.decode("latin-1")))


def suggests_alignment(characters: Container[str]) -> bool:
    """A U beside a T is a stray letter in DNA, and no sign of RNA."""
    return "-" in characters or ("U" in characters and "T" not in characters and "t" not in characters)


class Fixes:
    def __init__(self, definition: Definition, tables: Tables) -> None:
        self._definition, self._tables = definition, tables

    def for_character(self, character: str, around: Surroundings) -> Fix | None:
        if not (character.isascii() and character.isalpha()) or character in self._letters:
            return self._splitting(character)
        return self._mapping(character, around) or self._splitting(character)

    @cached_property
    def _letters(self) -> frozenset[str]:
        """The ASCII letters that the tokenizer keeps."""
        entries = self._tables.scan.byte_entries
        return frozenset(c for c in ascii_letters if not entries[ord(c)] & (t.UNKNOWN | t.LOST | t.SILENT))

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

    def _mapping(self, character: str, around: Surroundings) -> Fix | None:
        same_case = {letter for letter in self._letters if letter.isupper() == character.isupper()}
        other_case = self._letters - same_case
        # gLM2 spells proteins in capitals and DNA in lower case, and neither can stand in for the other.
        is_apart = _alphabet(same_case) not in (None, _alphabet(other_case))
        letters = same_case if is_apart else self._letters
        alphabet = _alphabet(letters)
        if character.swapcase() in letters:
            # In an alignment (A3M), lower case marks insertions, which are to be removed and not read.
            may_be_aligned = around.may_be_aligned or alphabet == "protein" or letters & {*"TU"} == {"U"}
            if may_be_aligned and character.islower() and around.has_capitals:
                return None
            if not same_case:
                return Fix("case", "upper" if character.islower() else "lower")
            return Fix("translate", {character: character.swapcase()})
        stand_ins = {"protein": "X", "nucleotide": _SAME_BASE.get(character.upper(), "") + "N", None: ""}
        for letter in stand_ins[alphabet]:
            for spelled in (letter, letter.lower())[:: 1 if character.isupper() else -1]:
                if spelled in letters:
                    return Fix("translate", {character: spelled})
        return None


def _alphabet(letters: Iterable[str]) -> Literal["protein", "nucleotide"] | None:
    capitals = {letter.upper() for letter in letters}
    if capitals >= _AMINO_ACIDS:
        return "protein"
    return "nucleotide" if capitals >= set("ACG") and capitals & set("TU") else None
