"""The model stage: a candidate for every position of a stream. Each model has a module here."""

import torch

from gputok.kernels import tables as t
from gputok.kernels.triton.models.bpe import Bpe
from gputok.kernels.triton.models.greedy import Greedy
from gputok.kernels.triton.models.trie import match_whole_words, upload_trie
from gputok.kernels.triton.models.unigram import Unigram
from gputok.kernels.triton.models.word_piece import WordPiece
from gputok.kernels.triton.stream import Candidates, Stream


class Model:
    def __init__(self, model: t.ModelTables, letter_count: int, device: torch.device) -> None:
        self._kernels = _kernels_of(model, letter_count, device)
        self._whole_words = upload_trie(model.whole_words, device) if model.whole_words else None

    def candidates(self, stream: Stream) -> Candidates:
        candidates = self._kernels.candidates(stream)
        if self._whole_words:
            match_whole_words(stream, candidates, self._whole_words)
        return candidates


def _kernels_of(
    model: t.ModelTables, letter_count: int, device: torch.device
) -> Greedy | WordPiece | Bpe | Unigram:
    match model:
        case t.GreedyTables():
            return Greedy(model, letter_count, device)
        case t.WordPieceTables():
            return WordPiece(model, letter_count, device)
        case t.BpeTables():
            return Bpe(model, letter_count, device)
        case t.UnigramTables():
            return Unigram(model, letter_count, device)
    raise TypeError("a vocabulary of single characters has no model stage")
