"""The Triton back end: which kernels a call needs, and when. The caller makes the device current."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from gputok.kernels import tables as t
from gputok.kernels.contract import IDS, Channel, Layout, Outputs, Placed, Spans
from gputok.kernels.device import constant, upload, upload_for_good
from gputok.kernels.native.backend import FlatTokens, NativeBackend
from gputok.kernels.spans import bounds_on_host
from gputok.kernels.tables import Int64s, Tables
from gputok.kernels.tensor_backend import (
    COUNTS,
    FLAGGED,
    REVERSED,
    SOURCES,
    STATES,
    TensorBackend,
    TensorTokens,
)
from gputok.kernels.triton.entries import upload_scan_tables
from gputok.kernels.triton.join import Joiner
from gputok.kernels.triton.kmers import kmers_of
from gputok.kernels.triton.place import place_tokens
from gputok.kernels.triton.rows import RowWriter
from gputok.kernels.triton.scan import Counted, Scanner

# A header, the ids, and their offsets or None.
Joined = tuple[Tensor, Tensor, Tensor | None]


class TritonTokens(TensorTokens):
    """`data` holds the texts that are read as bytes, and is None if there are none."""

    def __init__(
        self,
        direct_ids: Tensor,
        header: Tensor | Int64s | None,
        data: Tensor | None,
        ids: Tensor | None = None,
    ) -> None:
        super().__init__(header, ids)
        self._direct_ids, self._data = direct_ids, data

    def place(self, layout: Layout, outputs: Outputs) -> Placed:
        if outputs.objective and outputs.objective.needs_offsets and not self._reads_only_bytes():
            # The kernels know a token's case only if it is one byte. Tensor ops find the others'.
            return super().place(layout, outputs)
        return self._place(layout, outputs)

    def _reads_only_bytes(self) -> bool:
        return self.ids is None

    def _place(self, layout: Layout, outputs: Outputs) -> Placed:
        header = self.device_header() if self.header is None else self.header
        return place_tokens(
            layout,
            outputs,
            header=header,
            direct_ids=self._direct_ids,
            data=self._data,
            stored=self.ids,
            offsets=self.offsets,
        )


class JoinedTokens(TritonTokens):
    """Texts that need split and a model. The general kernels run only if `rows` cannot write them."""

    def __init__(
        self, direct_ids: Tensor, rows: RowWriter | None, spans: Spans, join: Callable[[], Joined]
    ) -> None:
        super().__init__(direct_ids, None, None)
        self._rows, self._spans, self._join = rows, spans, join

    def device_header(self) -> Tensor:
        if self.header is None:
            self.header, self.ids, self.offsets = self._join()
        return super().device_header()

    def _reads_only_bytes(self) -> bool:
        return False

    def _place(self, layout: Layout, outputs: Outputs) -> Placed:
        if self.header is None and self._rows and self._rows.takes(self._spans, layout):
            return self._rows.write(self._spans, layout, outputs)
        return super()._place(layout, outputs)


class CharacterTokens(TritonTokens):
    """Texts in a vocabulary of single characters. Each of scan's passes runs only once it is needed."""

    def __init__(
        self,
        direct_ids: Tensor,
        rows: RowWriter | None,
        spans: Spans,
        scanner: Scanner,
        watch: int,
        offsets: bool,
    ) -> None:
        super().__init__(direct_ids, None, spans.data)
        self._rows, self._spans, self._scanner = rows, spans, scanner
        self._watch, self._wants_offsets = watch, offsets

    @cached_property
    def _counted(self) -> Counted:
        return self._scanner.count(self._spans, watch=self._watch, stores_all=False)

    def device_header(self) -> Tensor:
        self.header = self._counted.header
        return self.header

    def replace(self, texts: Int64s, tokens: FlatTokens) -> None:
        self._write_all()
        super().replace(texts, tokens)

    def _reads_only_bytes(self) -> bool:
        return self.all_direct and self.ids is None

    def _place(self, layout: Layout, outputs: Outputs) -> Placed:
        if self.header is None and self._rows and self._rows.takes(self._spans, layout):
            return self._rows.write(self._spans, layout, outputs)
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


def _header_of_bytes(spans: Spans) -> Int64s:
    """For texts that are read as bytes, each on its strand."""
    starts, lengths = bounds_on_host(spans)
    minus = np.zeros_like(starts) if spans.strands is None else spans.strands.minus
    return np.array([lengths, starts + minus * (lengths - 1), minus * REVERSED])


def _ids_of_alphabet(
    scan: t.ScanTables, device: torch.device, alphabet: bytes, complement: bytes | None, watch: int
) -> Tensor | None:
    """`direct_ids` for both strands, if each byte that can be met has one and raises no watched flag."""
    met = list(alphabet + alphabet.translate(complement))
    if (scan.direct_ids[met] < 0).any() or (scan.byte_entries[met] & watch).any():
        return None
    return upload_for_good(scan.direct_ids[[*range(256), *(complement or b"")]], device)


class TritonBackend(TensorBackend):
    def __init__(self, tables: Tables, device: torch.device, host: NativeBackend) -> None:
        super().__init__(tables, device, host)
        self._direct_ids = upload_for_good(tables.scan.direct_ids, device)
        self._scanner = Scanner(tables.scan, upload_scan_tables(tables.scan, device))
        self._joiner = None if tables.scan_gives_ids else Joiner(tables, device)
        kmers = kmers_of(tables)
        self._rows = kmers and RowWriter(tables, kmers, self._scanner, device)
        self._ids_of_alphabet = lru_cache(16)(partial(_ids_of_alphabet, tables.scan, device))

    def _needs_scratch(self) -> bool:
        return not self._tables.scan_gives_ids

    def _direct_tokens(self, data: Tensor, header: Tensor) -> TritonTokens:
        return TritonTokens(self._direct_ids, header, data)

    def _stored_tokens(self, ids: Tensor, header: Int64s) -> TritonTokens:
        return TritonTokens(self._direct_ids, header, None, ids)

    def _from_device(self, spans: Spans, watch: int, offsets: bool) -> TensorTokens:
        if spans.alphabet is not None and spans.lengths.is_cpu and self._tables.scan_gives_ids:
            # The host then knows every count, and place alone does the rest.
            complement = spans.strands and spans.strands.complement
            ids = self._ids_of_alphabet(spans.alphabet, complement, watch | self._host_flags(offsets))
            if ids is not None:
                return TritonTokens(ids, _header_of_bytes(spans), spans.data)
        return super()._from_device(spans, watch, offsets)

    def _on_plus_strand(self, spans: Spans) -> Spans:
        """place copies the texts into rows, as if each byte's id were that byte."""
        assert spans.strands is not None
        header = _header_of_bytes(spans)
        lengths, longest = header[COUNTS], int(header[COUNTS].max())
        sent = upload(header, self.device)
        rows = place_tokens(
            Layout(len(lengths), longest, longest, False, False, 0, 0, 0),
            Outputs(Channel(IDS, (0, 0, 0), torch.uint8)),
            header=sent,
            direct_ids=constant((*range(256), *spans.strands.complement), self.device),
            data=spans.data,
        )
        return Spans(rows.values.view(-1), None, sent[COUNTS], longest, int(lengths.sum()))

    def _tokenize_spans(self, spans: Spans, watch: int, offsets: bool) -> TritonTokens:
        rows = None if offsets else self._rows
        if self._tables.scan_gives_ids:
            return CharacterTokens(self._direct_ids, rows, spans, self._scanner, watch, offsets)
        join = partial(self._scan_split_and_model, spans, watch, offsets)
        return JoinedTokens(self._direct_ids, rows, spans, join)

    def _scan_split_and_model(self, spans: Spans, watch: int, offsets: bool) -> Joined:
        if self._rows and not (watch or offsets) and (joined := self._rows.tokenize(spans)):
            return joined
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
        return header, ids, id_offsets
