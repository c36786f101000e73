"""A model as the join stage sees it: which algorithm, over which tokens."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from gputok.compiler.forms import Forms, witness
from gputok.compiler.letters import Characters, Letters
from gputok.compiler.merges import rank_pieces
from gputok.compiler.trie import build_jumps, build_trie
from gputok.definition.fields import unsupported
from gputok.definition.pre_tokenizers import SPLIT_SPACES
from gputok.definition.types import AddedToken, Definition, Model, PreTokenizer
from gputok.kernels import tables as t

# A table of 2**12 jumps stays in the first-level cache.
_JUMP_TABLE_BITS = 12
_BRACKETED = re.compile(r"<.+>|\[.+\]")
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class Joining:
    algorithm: int
    tokens: dict[str, int]
    # Under WORDS the pieces that continue a word; otherwise whole words that bypass the model.
    second: dict[str, int] = field(default_factory=dict)
    fuse_unk: bool = False
    longest_word: int = 2**31 - 1

    @property
    def singles(self) -> dict[str, int]:
        """What a word of one character gives."""
        return {token: id for token, id in self.tokens.items() if len(token) == 1 and self.longest_word}

    @property
    def ignores_neighbours(self) -> bool:
        simple = self.algorithm == t.GREEDY and not self.second and not self.fuse_unk
        return simple and len(self.singles) == len(self.tokens)

    def known_characters(self) -> str:
        """Those that ordinary tokens are made of, which names such as <pad> are not."""
        ordinary = (token for token in self.tokens if not _BRACKETED.fullmatch(token))
        return "".join({*"".join(ordinary), *"".join(self.second if self.algorithm == t.WORD_PIECE else ())})


def joining_of(model: Model) -> Joining:
    vocab = {token: id for token, id in model.vocab.items() if token}
    if model.kind == "Greedy":
        return Joining(t.GREEDY, vocab, fuse_unk=True)
    if model.kind == "WordLevel":
        return Joining(t.WORD_PIECE, vocab, fuse_unk=True)
    if model.kind == "WordPiece":
        prefix = model.continuation_prefix
        rests = {k[len(prefix) :]: id for k, id in vocab.items() if k.startswith(prefix) and k != prefix}
        return Joining(t.WORD_PIECE, vocab, rests, fuse_unk=True, longest_word=model.longest_word)
    if model.byte_fallback and any(map(_BYTE_TOKEN.fullmatch, vocab)):
        raise unsupported("BPE with byte_fallback")
    made = {left + right for left, right in model.merges}
    tokens = {token: id for token, id in vocab.items() if len(token) == 1 or token in made}
    words = {token: id for token, id in vocab.items() if len(token) > 1} if model.ignore_merges else {}
    return Joining(t.BPE if made else t.GREEDY, tokens, words, model.fuse_unk)


def greedy_joining(definition: Definition, normalized: dict[str, AddedToken], forms: Forms) -> Joining | None:
    """Normalized added tokens over a WordLevel that is left only unknown words are a greedy longest match."""
    if (
        not normalized
        or definition.model.kind != "WordLevel"
        or definition.pre_tokenizer != PreTokenizer(splits=(SPLIT_SPACES,))
        or any(token.single_word or token.lstrip or token.rstrip for token in normalized.values())
        or re.search(r"\s", "".join(normalized))
    ):
        return None
    raw = {token.content for token in definition.added_tokens if not (token.normalized or token.single_word)}
    rewritten = set(map(chr, forms.points[~forms.unchanged()[forms.owners]].tolist()))
    produced = set(map(chr, forms.points.tolist()))
    only_rewrites = not forms.needs_host.any() and forms.count()[: forms.run_owner].all()
    for word in definition.model.vocab.keys() - normalized.keys():
        matched_raw = word in raw and only_rewrites and rewritten.isdisjoint(word)
        unproduced = not forms.needs_host.any() and not produced.issuperset(word)
        if word and not (matched_raw or unproduced or any(character in normalized for character in word)):
            return None
    return Joining(t.GREEDY, {form: token.id for form, token in normalized.items()}, fuse_unk=True)


def lone_letters(joining: Joining, candidates: set[str]) -> set[str]:
    """A subset of the candidates that gives one token a character, whatever their order."""
    if joining.algorithm != t.GREEDY:
        return set()
    lone = candidates & joining.singles.keys() if joining.fuse_unk else set(candidates)
    for token in (*joining.tokens, *joining.second):
        if len(token) > 1 and lone.issuperset(token):
            lone.remove(witness(token))
    return lone


class JoinTables(TypedDict):
    kind: int
    trie: t.Int32s
    second_root: int
    jumps: t.Int64s
    jump_bits: int
    jump_depth: int
    longest_token: int
    pieces: t.Int32s
    piece_ids: t.Int32s
    pairs: t.Int64s
    pair_bits: int


def build_join(joining: Joining, model: Model, letters: Letters | Characters) -> JoinTables:
    tables = JoinTables(
        kind=t.CHARACTERS,
        trie=build_trie({}),
        second_root=-1,
        jumps=np.zeros(1, np.int64),
        jump_bits=0,
        jump_depth=0,
        longest_token=1,
        pieces=np.zeros((1, 4), np.int32),
        piece_ids=np.zeros(1, np.int32),
        pairs=np.full(2, -1, np.int64),
        pair_bits=1,
    )
    if isinstance(letters, Characters):
        return tables
    tokens = joining.tokens
    if joining.algorithm == t.BPE:
        pieces = rank_pieces(model, letters.numbers, letters.count)
        tokens, tables["pieces"], tables["piece_ids"], tables["pairs"], tables["pair_bits"] = pieces
    trie = build_trie(letters.spell(tokens), letters.spell(joining.second))
    bits = _jump_bits(letters)
    ordinary = (len(token) for token in tokens if not _BRACKETED.fullmatch(token))
    depth = min(_JUMP_TABLE_BITS // bits, max(ordinary, default=1))
    tables["kind"], tables["trie"], tables["second_root"] = (
        joining.algorithm,
        trie,
        1 if joining.second else -1,
    )
    tables["jumps"], tables["jump_bits"], tables["jump_depth"] = build_jumps(trie, bits, depth), bits, depth
    tables["longest_token"] = max(map(len, (*tokens, *joining.second)), default=1)
    return tables


def _jump_bits(letters: Letters) -> int:
    """The fewest bits that number nine tenths of the vocabulary's characters."""
    covered = np.cumsum([0, *(count for _, count in letters.frequencies)])
    common = int(np.searchsorted(covered, 0.9 * covered[-1]))
    return min(max(1, (common - 1).bit_length()), _JUMP_TABLE_BITS)
