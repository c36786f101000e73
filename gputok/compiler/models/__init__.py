"""The model stage's tables. Each model has a module here, and `compiler_for` picks one."""

from __future__ import annotations

import re

from gputok.compiler.models.base import ModelCompiler
from gputok.compiler.models.bpe import BpeCompiler
from gputok.compiler.models.greedy import GreedyCompiler
from gputok.compiler.models.unigram import UnigramCompiler
from gputok.compiler.models.word_piece import WordPieceCompiler
from gputok.definition.fields import unsupported
from gputok.definition.types import Model

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


def compiler_for(model: Model) -> ModelCompiler:
    if model.byte_fallback and any(map(_BYTE_TOKEN.fullmatch, model.vocab)):
        raise unsupported(f"{model.kind} with byte_fallback")
    match model.kind:
        case "Greedy":
            return GreedyCompiler(model.vocab, model.unk_id, fuse_unk=True)
        case "WordLevel" | "WordPiece":
            return WordPieceCompiler(model)
        case "Unigram":
            return UnigramCompiler(model)
        case "BPE":
            bpe = BpeCompiler(model)
            return (
                bpe if model.merges else GreedyCompiler(bpe.tokens, bpe.unk_id, bpe.fuse_unk, bpe.whole_words)
            )
