"""Unigram: the tokens with the highest sum of scores, and whether finding them takes a search."""

from __future__ import annotations

from bisect import bisect_left
from functools import cached_property
from itertools import pairwise

import numpy as np

from gputok.compiler.letters import Letters
from gputok.compiler.models.base import ModelCompiler, letter_trie
from gputok.definition.types import Model
from gputok.kernels import tables as t

# An unknown letter scores this much less than the worst token.
_UNKNOWN_PENALTY = 10.0
# Of the largest score. Rounding moves the sum along a word of 2**32 letters by far less.
_SAFE_MARGIN = 1e-5


class UnigramCompiler(ModelCompiler):
    def __init__(self, model: Model) -> None:
        super().__init__(model.vocab, model.unk_id, fuse_unk=True)
        self._scores = model.scores
        self._unknown_score = min(model.scores, default=0.0) - _UNKNOWN_PENALTY

    def tables(self, letters: Letters) -> t.UnigramTables:
        lengths = np.ones(len(self._scores) + 1, np.int32)
        lengths[list(self.tokens.values())] = [len(token) for token in self.tokens]
        return t.UnigramTables(
            **self.common_fields(letters),
            id_trie=letter_trie(self.tokens, letters),
            scores=np.array([*self._scores, self._unknown_score]),
            token_lengths=lengths,
            searches=not self._is_greedy,
        )

    def prefixed_singles(self, prefix: str) -> dict[str, int] | None:
        if self.singles or not self._is_greedy:
            return None
        # A space, or the prefix itself, is a word without another prefix.
        pairs = {token: id for token, id in self.tokens.items() if len(token) == 2 and token[0] == prefix}
        return {token[1]: id for token, id in pairs.items() if token[1] not in (" ", prefix)}

    @cached_property
    def _is_greedy(self) -> bool:
        """If no two longer tokens can overlap, and each beats its letters, the longest match is the best."""
        longer = sorted(token for token in self.tokens if len(token) > 1)
        if any(second.startswith(first) for first, second in pairwise(longer)):
            return False
        margin = _SAFE_MARGIN * max(map(abs, (*self._scores, self._unknown_score)))
        of_letters = {letter: self._scores[id] for letter, id in self.singles.items()}
        for token in longer:
            spelled_out = sum(of_letters.get(letter, self._unknown_score) for letter in token)
            if self._scores[self.tokens[token]] < spelled_out + margin or _is_overlapped(token, longer):
                return False
        return True


def _is_overlapped(token: str, others: list[str]) -> bool:
    """Whether one of the sorted `others`, of which none begins another, can start inside the token."""
    for start in range(1, len(token)):
        rest = token[start:]
        at = bisect_left(others, rest)
        if any(rest.startswith(near) or near.startswith(rest) for near in others[max(at - 1, 0) : at + 1]):
            return True
    return False
