"""A genome that lives in device memory, so that a batch of windows is only a list of starts."""

from __future__ import annotations

import os

import numpy as np
import torch

from gputok.bases import COMPLEMENT
from gputok.data.draws import Draws, Integers
from gputok.data.genome.base import CHUNK
from gputok.data.parcel import Parcel
from gputok.data.windows import Windows
from gputok.kernels.device import upload


class ResidentGenome:
    def __init__(self, windows: Windows, device: torch.device) -> None:
        self._windows = windows
        genome = windows._genome
        used = np.unique(windows._tiling.intervals.contigs)
        sizes = np.zeros_like(genome.lengths)
        sizes[used] = genome.lengths[used]
        self._offsets = np.cumsum(sizes) - sizes
        # One N stands after the last contig, for padding to point at.
        size = int(sizes.sum()) + 1
        available = _available_bytes(device)
        if available is not None and size > available:
            raise MemoryError(
                f"{genome.path} does not fit on {device}: it needs {size / 1e9:.3g} GB, and "
                f"{available / 1e9:.3g} GB is free. Pass resident=False"
            )
        self._bases = torch.full((size,), ord("N"), dtype=torch.uint8, device=device)
        self._upload(used)
        self._columns = torch.arange(windows._length, device=device)
        self._strand_tables = torch.tensor([*range(256), *COMPLEMENT], dtype=torch.uint8, device=device)

    def gather(self, indices: Integers, draws: Draws, copy: bool) -> Parcel:
        """Points into the genome where it can. With `copy`, the bytes are the windows and nothing else."""
        found = self._windows._locate(indices, draws)
        length = self._windows._length
        starts, sizes = self._offsets[found.contigs] + found.starts, found.ends - found.starts
        lengths = np.full(len(indices), length)
        any_padded, any_minus = (sizes < length).any(), found.minus.any()
        if not (copy or any_padded or any_minus):
            return Parcel(self._bases, starts, lengths, {})

        rows = np.stack(
            [starts + found.minus * (length - 1), 1 - 2 * found.minus, starts + sizes, 256 * found.minus]
        )
        firsts, steps, ends, tables = upload(rows[:, :, None], self._bases.device)
        sources = torch.addcmul(firsts, steps, self._columns)
        if any_padded:
            sources.masked_fill_(sources >= ends, len(self._bases) - 1)
        data = self._bases[sources]
        if any_minus:
            data = self._strand_tables[data + tables]
        return Parcel(data.view(-1), np.arange(len(indices)) * length, lengths, {})

    def _upload(self, contigs: Integers) -> None:
        position, pending = 0, bytearray()

        def flush() -> None:
            nonlocal position, pending
            chunk = torch.from_numpy(np.frombuffer(pending, dtype=np.uint8))
            self._bases[position : position + len(chunk)] = chunk
            position, pending = position + len(chunk), bytearray()

        # Short contigs travel together.
        for contig in contigs.tolist():
            for chunk in self._windows._genome.chunks(contig):
                pending += chunk
                if len(pending) >= CHUNK:
                    flush()
        flush()


def _available_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return None
