"""What the rest of the compiler asks of a model."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from gputok.compiler.letters import Letters
from gputok.compiler.trie import build_jumps, build_trie
from gputok.kernels import tables as t

# A table of 2**12 jumps stays in the first-level cache.
_JUMP_TABLE_BITS = 12
_BRACKETED = re.compile(r"<.+>|\[.+\]")


class CommonFields(TypedDict):
    """The fields of `ModelTables` itself."""

    unk_id: int
    fuse_unk: bool
    longest_token: int
    whole_words: t.Trie | None


class ModelCompiler(ABC):
    # Whether the two sides of a dropped letter can still become one token.
    closes_gaps = False

    def __init__(
        self,
        tokens: dict[str, int],
        unk_id: int | None,
        fuse_unk: bool,
        whole_words: dict[str, int] | None = None,
    ) -> None:
        """`tokens` are those that can start a word, and `whole_words` bypass the model."""
        self.tokens = {token: id for token, id in tokens.items() if token}
        self.unk_id, self.fuse_unk, self.whole_words = unk_id, fuse_unk, whole_words or {}

    @abstractmethod
    def tables(self, letters: Letters) -> t.ModelTables: ...

    def spellings(self) -> list[str]:
        """Every run of characters that the model looks for."""
        return [*self.tokens, *self.whole_words]

    @property
    def singles(self) -> dict[str, int]:
        """The id of each word of one character."""
        return {token: id for token, id in self.tokens.items() if len(token) == 1}

    @property
    def ignores_neighbours(self) -> bool:
        """Whether every character gives the id of `singles`, or the unknown token, in any word."""
        return False

    def prefixed_singles(self, prefix: str) -> dict[str, int] | None:
        """The id of each word of the prefix and one character, if all other such words are one unknown."""
        return None

    def lone_characters(self, candidates: set[str]) -> set[str]:
        """A subset of the candidates that gives one token a character, whatever their order."""
        return set()

    def known_characters(self) -> str:
        """Those that ordinary tokens are made of."""
        return "".join(set("".join(ordinary(self.tokens))))

    def common_fields(self, letters: Letters) -> CommonFields:
        return CommonFields(
            unk_id=-1 if self.unk_id is None else self.unk_id,
            fuse_unk=self.fuse_unk,
            longest_token=max(map(len, self.spellings()), default=1),
            whole_words=letter_trie(self.whole_words, letters) if self.whole_words else None,
        )


def ordinary(tokens: Iterable[str]) -> list[str]:
    """The tokens that are not names such as <pad>."""
    return [token for token in tokens if not _BRACKETED.fullmatch(token)]


def letter_trie(values: dict[str, int], letters: Letters) -> t.Trie:
    nodes = build_trie(letters.spell(values))
    bits = _jump_bits(letters)
    depth = min(_JUMP_TABLE_BITS // bits, max(map(len, ordinary(values)), default=1))
    return t.Trie(nodes, build_jumps(nodes, bits, depth), bits, depth)


def _jump_bits(letters: Letters) -> int:
    """The fewest bits that number nine tenths of the vocabulary's characters."""
    covered = np.cumsum([0, *(count for _, count in letters.frequencies)])
    common = int(np.searchsorted(covered, 0.9 * covered[-1]))
    return min(max(1, (common - 1).bit_length()), _JUMP_TABLE_BITS)
