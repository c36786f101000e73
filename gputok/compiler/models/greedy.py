"""The longest token at each position: ESM-2, k-mers with single bases, and BPE without merges."""

from __future__ import annotations

import re

from gputok.compiler.letters import Letters
from gputok.compiler.models.base import ModelCompiler, letter_trie
from gputok.compiler.normalized import NormalizedRanges, witness
from gputok.definition.pre_tokenizers import SPLIT_SPACES
from gputok.definition.types import AddedToken, Definition, PreTokenizer
from gputok.kernels import tables as t


class GreedyCompiler(ModelCompiler):
    def tables(self, letters: Letters) -> t.GreedyTables:
        return t.GreedyTables(**self.common_fields(letters), id_trie=letter_trie(self.tokens, letters))

    @property
    def ignores_neighbours(self) -> bool:
        return not self.whole_words and not self.fuse_unk and len(self.singles) == len(self.tokens)

    def lone_characters(self, candidates: set[str]) -> set[str]:
        lone = candidates & self.singles.keys() if self.fuse_unk else set(candidates)
        for token in self.spellings():
            if len(token) > 1 and lone.issuperset(token):
                lone.remove(witness(token))
        return lone


def added_tokens_as_model(
    definition: Definition, normalized: dict[str, AddedToken], ranges: NormalizedRanges
) -> GreedyCompiler | None:
    """Recognises how a tokenizer.json spells a greedy model: as normalized added tokens.

    They are matched longest first, before the model. If what they leave to a WordLevel is always an unknown
    word, they are the whole model.
    """
    if (
        not normalized
        or definition.model.kind != "WordLevel"
        or definition.pre_tokenizer != PreTokenizer(splits=(SPLIT_SPACES,))
        or any(token.single_word or token.lstrip or token.rstrip for token in normalized.values())
        or re.search(r"\s", "".join(normalized))
    ):
        return None
    raw = {token.content for token in definition.added_tokens if not (token.normalized or token.single_word)}
    rewritten = set(map(chr, ranges.points[~ranges.unchanged()[ranges.owners]].tolist()))
    produced = set(map(chr, ranges.points.tolist()))
    only_rewrites = not ranges.needs_host.any() and ranges.count()[: ranges.run_owner].all()
    for word in definition.model.vocab.keys() - normalized.keys():
        matched_raw = word in raw and only_rewrites and rewritten.isdisjoint(word)
        unproduced = not ranges.needs_host.any() and not produced.issuperset(word)
        if word and not (matched_raw or unproduced or any(character in normalized for character in word)):
            return None
    tokens = {form: token.id for form, token in normalized.items()}
    return GreedyCompiler(tokens, definition.model.unk_id, fuse_unk=True)
