"""The Triton back end behind the contract. The caller makes the device current."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gputok.kernels import tables as t
from gputok.kernels.contract import IDS, OFFSETS, UNLIMITED, Channel, Layout, PlainRow, Spans, output_shape
from gputok.kernels.device import (
    COUNTS,
    DIRECT,
    FLAGGED,
    SOURCES,
    STATES,
    STORED,
    TensorTokens,
    constant,
    upload,
    upload_tables,
)
from gputok.kernels.tables import Int64s, Tables
from gputok.kernels.triton import place, scan
from gputok.kernels.triton.join import Joiner

_CHUNK = 2048
# Past this many chunks, which fill any device, they grow instead. Where a few texts are known to be far
# longer than the rest, most chunks are empty and it takes more.
_MOST_CHUNKS, _MOST_RAGGED_CHUNKS = 2**16, 2**21
# Up to this many bytes, saving a launch is worth storing ids that could have been looked up in place.
_SMALL_BATCH = 2**18
_COUNT, _WRITE, _BOTH, _ROWS = (name.value for name in (scan.COUNT, scan.WRITE, scan.BOTH, scan.ROWS))
_SCAN_ARRAYS = (
    *("byte_entries", "byte_roles", "range_starts", "range_entries", "range_kinds"),
    *("added_trie", "added_entries", "added_rules"),
)


def _is_small(texts: int, longest: int) -> bool:
    return texts * longest <= _SMALL_BATCH and longest <= _CHUNK


class Destination(NamedTuple):
    """Where scan writes: text i from `bases[i]`, or from i * `stride`."""

    symbols: Tensor
    offsets: Tensor | None
    bases: Tensor | None = None
    stride: int = -1
    budget: int = UNLIMITED
    keep_tail: bool = False


class Scanner:
    """One batch's passes of the scan kernel."""

    def __init__(self, backend: TritonBackend, spans: Spans, watch: int, stores_all: bool) -> None:
        self.backend, self.spans, self._watch, self._stores_all = backend, spans, watch, stores_all
        self.texts = spans.lengths.shape[0]
        is_ragged = spans.capacity * 8 < spans.longest * self.texts
        wanted = min(
            -(-spans.longest // _CHUNK), (_MOST_RAGGED_CHUNKS if is_ragged else _MOST_CHUNKS) // self.texts
        )
        self.parts = max(wanted, spans.longest // scan.LARGEST_CHUNK.value + 1)
        self.header = self._tallies = spans.lengths.new_empty((3, self.texts))
        if self.parts > 1:
            self._tallies = spans.lengths.new_empty((3, self.texts * self.parts))

    def count(self) -> None:
        self.launch(_COUNT, Destination(self.backend.direct_ids, None))
        if self.parts > 1:
            scan.total_chunks(self.texts, self.header, self._tallies, self.texts, self.parts)

    def launch(self, passes: int, to: Destination) -> None:
        data, starts, lengths, longest, _ = self.spans
        # Tensors that the kernel will not touch are stood in for by others of their type.
        scan.scan(
            self.texts * self.parts,
            *(data, lengths if starts is None else starts, lengths, self.header, self._tallies),
            *(
                lengths if to.bases is None else to.bases,
                to.symbols,
                lengths if to.offsets is None else to.offsets,
                self.backend.direct_ids,
            ),
            *self.backend.scan_arguments(self._watch),
            STORED if self._stores_all else DIRECT,
            *(data.shape[0], data.data_ptr() & 7, int(starts is not None), longest, self.texts, self.parts),
            *(
                to.stride,
                to.budget,
                int(to.keep_tail),
                *(0, 0),
                passes,
                to.offsets is not None,
                self.backend.has_rules,
            ),
        )


class TritonTokens(TensorTokens):
    """While `pending` is set, the texts are counted, but ids that are not direct are unwritten."""

    def __init__(
        self,
        backend: TritonBackend,
        data: Tensor,
        header: Tensor,
        ids: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> None:
        super().__init__(header, ids, offsets)
        self._backend, self._data = backend, data
        self.pending: Scanner | None = None
        self.wants_offsets = False
        self._plan: Tensor | None = None

    def _write_pending(self, layout: Layout | None) -> None:
        """With a layout that has no plan, only what it keeps, which needs no wait."""
        scanner, self.pending = self.pending, None
        if scanner is None or (layout and self._all_direct):
            return
        if layout and layout.plan is None:
            kept = min(layout.budget, layout.width)
            size, where = (
                kept * layout.rows,
                partial(Destination, stride=kept, budget=kept, keep_tail=layout.keep_tail),
            )
        else:
            counts = self.header[COUNTS]
            size, where = int(self.counts().sum()), partial(Destination, bases=counts.cumsum(0) - counts)
        self.ids, self.offsets = self._backend.new_storage(size, self.wants_offsets)
        scanner.launch(_WRITE, where(self.ids, self.offsets))

    def replace(self, texts: Int64s, counts: Int64s, ids: Tensor, offsets: Tensor | None) -> None:
        self._write_pending(None)
        super().replace(texts, counts, ids, offsets)

    def place(self, layout: Layout, channel: Channel, mask: bool) -> tuple[Tensor, Tensor | None]:
        if self.pending:
            self._write_pending(layout)
        header, direct_ids = self.header, self._backend.direct_ids
        rows = place.IMPLIED.value
        if layout.plan is not None:
            rows = (place.PACKED if layout.packed else place.PLANNED).value
            if self._plan is None:
                self._plan = upload(layout.plan, header.device)
        shape = output_shape(layout, channel)
        out = header.new_empty(shape, dtype=channel.dtype)
        attention = torch.empty_like(out) if mask else None
        stored = self.offsets if channel.kind == OFFSETS else self.ids if channel.kind == IDS else None
        cells = shape[0] * shape[1]
        place.place(
            cells,
            *(
                out,
                out if attention is None else attention,
                header,
                self._data,
                direct_ids if stored is None else stored,
            ),
            *(
                direct_ids,
                constant(channel.values, header.device),
                header if self._plan is None else self._plan,
            ),
            *(header.shape[1], layout.rows, cells, layout.width, layout.budget),
            *(int(layout.keep_tail), int(layout.pad_left), layout.before, layout.between, layout.after),
            *(channel.kind, rows, mask, layout.width >= 2**30),
        )
        return out, attention


class TritonBackend:
    def __init__(self, tables: Tables, device: torch.device) -> None:
        self._tables = tables
        self._arrays = upload_tables(tables, device)
        self._joiner = Joiner(tables, self._arrays)
        self._scan_arguments: dict[int, tuple[Tensor | int, ...]] = {}
        self.direct_ids = self._arrays["direct_ids"]
        self.has_rules = bool(tables.scan.added_rules.any())

    def scan_arguments(self, watch: int) -> tuple[Tensor | int, ...]:
        if watch not in self._scan_arguments:
            tables = self._tables
            ordinary = tables.scan.byte_entries[:128] & (t.CONTEXT | t.SILENT | watch) == 0
            self._scan_arguments[watch] = (
                *(self._arrays[name] for name in _SCAN_ARRAYS),
                *(
                    len(tables.scan.range_starts),
                    max(tables.scan.longest_added - 1, 0),
                    tables.scan.stripping_flag,
                ),
                *(tables.scan.shortest_run, tables.scan.run_entry),
                int(ordinary.argmax()) * 0x0101_0101_0101_0101,
                watch,
            )
        return self._scan_arguments[watch]

    def new_storage(self, size: int, with_offsets: bool) -> tuple[Tensor, Tensor | None]:
        ids = self.direct_ids.new_empty(size + 1)
        return ids, ids.new_empty((size + 1, 2), dtype=torch.int64) if with_offsets else None

    def adopt_direct(self, data: Tensor, header: Tensor) -> TritonTokens:
        return TritonTokens(self, data, header)

    def plain_rows(self, spans: Spans, row: PlainRow) -> tuple[Tensor, Tensor] | None:
        data, starts, lengths, longest, _ = spans
        texts, (width, budget, before, after, values) = lengths.shape[0], row
        if not self._tables.scan_gives_ids or not _is_small(texts, max(longest, width)):
            return None
        ids = lengths.new_empty((texts, width))
        mask = torch.empty_like(ids)
        scan.scan(
            texts,
            *(data, lengths if starts is None else starts, lengths, lengths, lengths, lengths),
            *(ids, mask, constant(values, data.device), *self.scan_arguments(0), DIRECT),
            *(data.shape[0], 0, int(starts is not None), longest, texts, 1),
            *(width, budget, 0, before, after, _ROWS, False, self.has_rules),
        )
        return ids, mask

    def tokenize(self, spans: Spans, watch: int, offsets: bool) -> TritonTokens:
        if not self._tables.scan_gives_ids:
            return self._scan_and_join(spans, watch, offsets)
        size = spans.lengths.shape[0] * spans.longest
        is_small = _is_small(spans.lengths.shape[0], spans.longest)
        scanner = Scanner(self, spans, watch, stores_all=offsets or is_small)
        if is_small:
            storage = self.new_storage(size, offsets)
            scanner.launch(_BOTH, Destination(*storage, stride=spans.longest))
            return TritonTokens(self, spans.data, scanner.header, *storage)
        scanner.count()
        tokens = TritonTokens(self, spans.data, scanner.header)
        tokens.pending, tokens.wants_offsets = scanner, offsets
        return tokens

    def _scan_and_join(self, spans: Spans, watch: int, offsets: bool) -> TritonTokens:
        scanner = Scanner(self, spans, watch, stores_all=True)
        scanner.count()
        header = scanner.header
        edges = (header[COUNTS] + 1).cumsum(0)
        stream = self._joiner.empty_stream(spans.capacity + scanner.texts + 1, offsets)
        scanner.launch(_WRITE, Destination(stream.symbols, stream.offsets, bases=edges - header[COUNTS]))
        ids, id_offsets, ends = self._joiner.join(stream, edges)
        header[SOURCES, 0].zero_()
        header[SOURCES, 1:].copy_(ends[:-1])
        torch.sub(ends, header[SOURCES], out=header[COUNTS])
        if watch & t.LOST and self._tables.split.frame_tail == t.TAIL_NONE:
            # Only the host finds the letters that no frame holds.
            header[STATES].fill_(FLAGGED)
        elif watch & t.UNKNOWN:
            unknowns = torch.cat([ends.new_zeros(1), (ids == self._tables.model.unk_id).cumsum(0)])
            header[STATES].masked_fill_(unknowns[ends] > unknowns[header[SOURCES]], FLAGGED)
        return TritonTokens(self, spans.data, header, ids, id_offsets)
