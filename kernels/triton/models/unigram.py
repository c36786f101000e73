"""Unigram, where it needs no search: the candidate at each position is the longest token there."""

import torch

from gputok.kernels.tables import UnigramTables
from gputok.kernels.triton.models.greedy import match_longest
from gputok.kernels.triton.models.trie import upload_trie
from gputok.kernels.triton.stream import Candidates, Stream


class Unigram:
    def __init__(self, model: UnigramTables, letter_count: int, device: torch.device) -> None:
        assert not model.searches
        self._trie, self._letter_count = upload_trie(model.id_trie, device), letter_count
        self._unk_id = model.unk_id

    def candidates(self, stream: Stream) -> Candidates:
        return match_longest(stream, self._trie, self._letter_count, unknown_value=self._unk_id)
