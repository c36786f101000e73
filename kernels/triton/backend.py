"""The Triton back end: which kernels a call needs, and when. The caller makes the device current."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from gputok.kernels import tables as t
from gputok.kernels.contract import IDS, Layout, Outputs, Placed, Spans
from gputok.kernels.device import upload_for_good
from gputok.kernels.native.backend import FlatTokens, NativeBackend
from gputok.kernels.tables import Int64s, Tables
from gputok.kernels.tensor_backend import COUNTS, FLAGGED, SOURCES, STATES, TensorBackend, TensorTokens
from gputok.kernels.triton.entries import upload_scan_tables
from gputok.kernels.triton.join import Joiner
from gputok.kernels.triton.place import place_tokens
from gputok.kernels.triton.rows import write_plain_rows
from gputok.kernels.triton.scan import CHUNK, Counted, Scanner

# Up to this many bytes, saving launches matters more than filling the device.
_SMALL_BATCH = 2**18


class TritonTokens(TensorTokens):
    """`data` holds the bytes of the DIRECT texts, and is None if there are none."""

    def __init__(
        self,
        direct_ids: Tensor,
        header: Tensor | Int64s | None,
        data: Tensor | None,
        ids: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> None:
        super().__init__(header, ids, offsets)
        self._direct_ids, self._data = direct_ids, data

    def _place(self, layout: Layout, outputs: Outputs) -> Placed:
        return place_tokens(
            layout,
            outputs,
            header=self.device_header() if self.header is None else self.header,
            data=self._data,
            direct_ids=self._direct_ids,
            stored=self.ids,
            offsets=self.offsets,
        )


class CharacterTokens(TritonTokens):
    """Texts in a vocabulary of single characters. Each of scan's passes runs only once it is needed."""

    def __init__(self, direct_ids: Tensor, scanner: Scanner, spans: Spans, watch: int, offsets: bool) -> None:
        super().__init__(direct_ids, None, spans.data)
        self._scanner, self._spans, self._watch, self._wants_offsets = scanner, spans, watch, offsets

    @cached_property
    def _counted(self) -> Counted:
        return self._scanner.count(self._spans, watch=self._watch, stores_all=False)

    def device_header(self) -> Tensor:
        self.header = self._counted.header
        return self.header

    def replace(self, texts: Int64s, tokens: FlatTokens) -> None:
        self._write_all()
        super().replace(texts, tokens)

    def _place(self, layout: Layout, outputs: Outputs) -> Placed:
        if self.header is None and _is_plain(layout, outputs) and _is_small(self._spans, layout):
            return write_plain_rows(self._scanner, self._spans, layout, outputs)
        if self.ids is None and not self.all_direct:
            if layout.plan is None:
                self._write_kept(layout)
            else:
                self._write_all()
        return super()._place(layout, outputs)

    def _write_kept(self, layout: Layout) -> None:
        """Stores only what the rows keep, whose size is known without a wait."""
        budget = min(layout.budget, layout.width)
        symbols = self._allocate(budget * layout.rows)
        self._scanner.write(
            self._counted, symbols=symbols, offsets=self.offsets, budget=budget, keep_tail=layout.keep_tail
        )

    def _write_all(self) -> None:
        counts = self.device_header()[COUNTS]
        symbols = self._allocate(int(self.counts().sum()))
        self._scanner.write(
            self._counted, symbols=symbols, offsets=self.offsets, bases=counts.cumsum(0) - counts
        )

    def _allocate(self, size: int) -> Tensor:
        self.ids = self._direct_ids.new_empty(size + 1)
        if self._wants_offsets:
            self.offsets = self.ids.new_empty((size + 1, 2), dtype=torch.int64)
        return self.ids


def _is_plain(layout: Layout, outputs: Outputs) -> bool:
    is_unusual = layout.plan is not None or layout.pad_left or layout.keep_tail or outputs.positions
    return outputs.channel.kind == IDS and not is_unusual


def _is_small(spans: Spans, layout: Layout) -> bool:
    longest = max(spans.longest, layout.width)
    return longest <= CHUNK and layout.rows * longest <= _SMALL_BATCH


class TritonBackend(TensorBackend):
    def __init__(self, tables: Tables, device: torch.device, host: NativeBackend) -> None:
        super().__init__(tables, device, host)
        self._direct_ids = upload_for_good(tables.scan.direct_ids, device)
        self._scanner = Scanner(tables.scan, upload_scan_tables(tables.scan, device))
        self._joiner = None if tables.scan_gives_ids else Joiner(tables, device)

    def _needs_scratch(self) -> bool:
        return not self._tables.scan_gives_ids

    def _direct_tokens(self, data: Tensor, header: Tensor) -> TritonTokens:
        return TritonTokens(self._direct_ids, header, data)

    def _stored_tokens(self, ids: Tensor, header: Int64s) -> TritonTokens:
        return TritonTokens(self._direct_ids, header, None, ids)

    def _tokenize_spans(self, spans: Spans, watch: int, offsets: bool) -> TritonTokens:
        if self._tables.scan_gives_ids:
            return CharacterTokens(self._direct_ids, self._scanner, spans, watch, offsets)
        return self._scan_split_and_model(spans, watch, offsets)

    def _scan_split_and_model(self, spans: Spans, watch: int, offsets: bool) -> TritonTokens:
        assert self._joiner
        counted = self._scanner.count(spans, watch=watch, stores_all=True)
        header = counted.header
        # The texts form one stream, in which an edge stands first and after each of them.
        edges = (header[COUNTS] + 1).cumsum(0)
        stream = self._joiner.empty_stream(spans.capacity + len(edges) + 1, offsets)
        self._scanner.write(
            counted, symbols=stream.symbols, offsets=stream.offsets, bases=edges - header[COUNTS]
        )
        ids, id_offsets, ends = self._joiner.join(stream, edges)
        header[SOURCES, 0].zero_()
        header[SOURCES, 1:].copy_(ends[:-1])
        torch.sub(ends, header[SOURCES], out=header[COUNTS])
        if watch & t.LOST and self._tables.split.drops_letters:
            # Only the host finds the letters that no frame holds.
            header[STATES].fill_(FLAGGED)
        elif watch & t.UNKNOWN:
            unknowns = torch.cat([ends.new_zeros(1), (ids == self._tables.model.unk_id).cumsum(0)])
            header[STATES].masked_fill_(unknowns[ends] > unknowns[header[SOURCES]], FLAGGED)
        return TritonTokens(self._direct_ids, header, None, ids, id_offsets)
