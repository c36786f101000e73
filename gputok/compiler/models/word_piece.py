"""WordPiece and WordLevel: a word is covered by its longest pieces in turn, or is one unknown token."""

from __future__ import annotations

from gputok.compiler.letters import Letters
from gputok.compiler.models.base import ModelCompiler, letter_trie
from gputok.definition.types import Model
from gputok.kernels import tables as t


class WordPieceCompiler(ModelCompiler):
    def __init__(self, model: Model) -> None:
        super().__init__(model.vocab, model.unk_id, fuse_unk=True)
        self._later_pieces: dict[str, int] = {}
        self._longest_word = 2**31 - 1
        if model.kind == "WordPiece":
            prefix = model.continuation_prefix
            self._later_pieces = {
                token.removeprefix(prefix): id
                for token, id in self.tokens.items()
                if token.startswith(prefix) and token != prefix
            }
            self._longest_word = model.longest_word

    def tables(self, letters: Letters) -> t.WordPieceTables:
        return t.WordPieceTables(
            **self.common_fields(letters),
            first_pieces=letter_trie(self.tokens, letters),
            later_pieces=letter_trie(self._later_pieces, letters) if self._later_pieces else None,
            longest_word=self._longest_word,
        )

    def spellings(self) -> list[str]:
        return [*self.tokens, *self._later_pieces]

    @property
    def singles(self) -> dict[str, int]:
        return super().singles if self._longest_word else {}

    def known_characters(self) -> str:
        return "".join({*super().known_characters(), *"".join(self._later_pieces)})
