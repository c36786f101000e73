"""A genome that lives in device memory, so that a batch of windows is only a list of starts."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from gputok.bases import COMPLEMENT
from gputok.data.draws import Draws, Integers
from gputok.data.parcel import Parcel
from gputok.data.windows import Windows
from gputok.encoding.sizes import host_memory
from gputok.io.genome.base import CHUNK
from gputok.kernels.device import upload

# Finding and sending the windows of this many batches takes little longer than those of one.
_BATCHES_AT_ONCE = 64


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

    def gather(self, batches: Iterator[Integers], draws: Draws) -> Iterator[Parcel]:
        length = self._windows._length
        while block := list(islice(batches, _BATCHES_AT_ONCE)):
            found = self._windows._locate(np.concatenate(block), draws)
            starts, sizes = self._offsets[found.contigs] + found.starts, found.ends - found.starts
            rows = [
                starts + found.minus * (length - 1),
                1 - 2 * found.minus,
                starts + sizes,
                256 * found.minus,
            ]
            sent = upload(np.stack(rows)[:, :, None], self._bases.device)
            any_padded, any_minus = bool((sizes < length).any()), bool(found.minus.any())
            counts = [len(indices) for indices in block]
            for count, part in zip(counts, sent.split_with_sizes(counts, 1), strict=True):
                data = self._cut(part, any_padded, any_minus)
                yield Parcel(data, np.arange(0, count * length, length), np.full(count, length), {})

    def _cut(self, rows: Tensor, any_padded: bool, any_minus: bool) -> Tensor:
        """`rows` is int64 [4, B, 1]: each window's first base, direction, end and strand table."""
        if not (any_padded or any_minus):
            return self._bases.unfold(0, self._windows._length, 1)[rows[0, :, 0]]
        firsts, steps, ends, tables = rows.unbind()
        sources = torch.addcmul(firsts, steps, self._columns)
        if any_padded:
            sources.masked_fill_(sources >= ends, len(self._bases) - 1)
        data = self._bases.take(sources)
        return self._strand_tables.take(data + tables) if any_minus else data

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
        return host_memory()
    return None
