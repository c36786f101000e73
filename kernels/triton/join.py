"""join runs split and then the model. No size depends on the data, so nothing waits for the device."""

from __future__ import annotations

import torch
from torch import Tensor

from gputok.kernels.tables import Tables
from gputok.kernels.triton.chain import collect_tokens
from gputok.kernels.triton.models import Model
from gputok.kernels.triton.split import Splitter
from gputok.kernels.triton.stream import Stream, empty_stream


class Joiner:
    """For a vocabulary that is not one of single characters."""

    def __init__(self, tables: Tables, device: torch.device) -> None:
        self._tables, self._device = tables, device
        self._splitter = Splitter(tables.split, tables.letter_count, device)
        self._model = Model(tables.model, tables.letter_count, device)

    def empty_stream(self, capacity: int, with_offsets: bool) -> Stream:
        """For scan to fill. `capacity` counts the symbols, an edge before them and one after each text."""
        return empty_stream(capacity, self._tables.letter_count, with_offsets, self._device)

    def join(self, stream: Stream, text_edges: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """All texts' ids end to end, their offsets, and the number of ids up to the end of each text.

        `text_edges` is int64 [texts]: the position of the edge after each.
        """
        stream, text_edges = self._splitter.split(stream, text_edges)
        return collect_tokens(stream, self._model.candidates(stream), text_edges, self._tables.model)
