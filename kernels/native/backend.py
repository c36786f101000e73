"""The native back end behind the contract."""

from __future__ import annotations

import os

import numpy as np
import torch

from gputok.kernels.contract import Channel, Layout, Spans, output_shape
from gputok.kernels.native import _native
from gputok.kernels.tables import Int64s, Tables

NUMPY_TYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
}


def chosen_isa() -> str:
    available = _native.available_isas()
    isa = os.environ.get("GPUTOK_ISA") or available[0]
    if isa not in available:
        raise ValueError(f"GPUTOK_ISA={isa} is not an instruction set of this CPU; choose from {available}")
    return isa


def pooled_like(tensor: torch.Tensor) -> torch.Tensor:
    """An unfilled integer tensor on the host, in pages that have most likely been touched before."""
    block = _native.empty_block(tensor.nbytes)
    return torch.from_numpy(np.ndarray(tensor.shape, NUMPY_TYPES[tensor.dtype], block))


class NativeTokens:
    __slots__ = ("core", "extremes")

    def __init__(self, core: _native.Tokens) -> None:
        self.core = core
        self.extremes = core.extremes

    def _column(self, number: int) -> Int64s:
        column: Int64s = np.frombuffer(self.core.describe(), np.int64).reshape(3, -1)[number]
        return column

    def counts(self) -> Int64s:
        return self._column(0)

    def raising(self, flags: int) -> Int64s:
        """The texts that raised one of these watched flags."""
        return np.flatnonzero(self._column(1) & flags)

    def sizes(self) -> Int64s:
        return self._column(2)

    def place(self, layout: Layout, channel: Channel, mask: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
        dtype, shape = NUMPY_TYPES[channel.dtype], output_shape(layout, channel)
        out, attention = self.core.place(*layout, channel.kind, channel.values, dtype.itemsize, mask)
        return (
            torch.from_numpy(np.ndarray(shape, dtype, out)),
            None if attention is None else torch.from_numpy(np.ndarray(shape, dtype, attention)),
        )


class NativeBackend:
    def __init__(self, tables: Tables) -> None:
        self.isa = chosen_isa()
        self._core = _native.Tables(tables, self.isa)

    def tokenize(
        self, source: Spans | tuple[object, ...], watch: int, offsets: bool, survey: bool = False
    ) -> NativeTokens:
        """Takes strs and bytes too, and reads them in place.

        A survey only scans: it finds the flags and counts the symbols, and cannot be placed.
        """
        threads = torch.get_num_threads()
        if not isinstance(source, Spans):
            return NativeTokens(self._core.tokenize_texts(source, watch, offsets, survey, threads))
        starts = None if source.starts is None else source.starts.numpy()
        arrays = (source.data.numpy(), starts, source.lengths.numpy())
        return NativeTokens(
            self._core.tokenize_spans(*arrays, source.longest, watch, offsets, survey, threads)
        )
