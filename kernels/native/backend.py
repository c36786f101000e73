"""The native back end: C with vector loops, and the caller's own rules for the texts that the tables flag."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from gputok.kernels import contract as c
from gputok.kernels import tables as t
from gputok.kernels.contract import Layout, Outputs, Placed, Spans, Texts, place_plain
from gputok.kernels.native import _native
from gputok.kernels.spans import on_host
from gputok.kernels.tables import Int32s, Int64s, Tables

NUMPY_TYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
}
# Takes a text that raised HOST_RULE or HOST_OFFSETS. Gives its symbols, and the span of bytes of each.
HostRules = Callable[[bytes], tuple[Int32s, Int64s]]
Named = TypeVar("Named", bound=dict[str, Any])


def chosen_isa() -> str:
    available = _native.available_isas()
    isa = os.environ.get("GPUTOK_ISA") or available[0]
    if isa not in available:
        raise ValueError(f"GPUTOK_ISA={isa} is not an instruction set of this CPU; choose from {available}")
    return isa


class FlatTokens(NamedTuple):
    """The tokens of several texts, end to end, with no template."""

    counts: Int64s
    ids: Tensor
    offsets: Tensor | None


class Rule(NamedTuple):
    """How layouts.c lays out single texts, each as one row. It gives the `Layout` that planning would."""

    width: int  # or -1 if the longest row decides
    multiple: int
    budget: int
    # The rule covers no text of more tokens, and no batch of more cells.
    longest: int
    most_cells: int
    before: int
    after: int
    keep_tail: bool
    pad_left: bool
    can_pad: bool
    packed: bool
    lengths: bool  # whether the batch gets each row's length


class NativeTokens:
    __slots__ = ("_watch", "core", "extremes")
    first = 0

    def __init__(self, core: _native.Tokens, watch: int = 0) -> None:
        self.core, self._watch = core, watch
        self.extremes = core.extremes

    def _column(self, number: int) -> Int64s:
        column: Int64s = np.frombuffer(self.core.describe(), np.int64).reshape(3, -1)[number]
        return column

    def counts(self) -> Int64s:
        return self._column(0)

    def raising(self, flags: int) -> Int64s:
        """The numbers of the texts that raised one of these watched flags."""
        return np.flatnonzero(self._column(1) & flags)

    def sizes(self) -> Int64s:
        """The number of bytes in each text."""
        return self._column(2)

    def texts_raising(self, flags: int) -> dict[int, bytes]:
        if not self.core.flags & flags:
            return {}
        return {number: self.core.text_bytes(number) for number in self.raising(flags).tolist()}

    def flagged(self) -> dict[int, bytes]:
        return self.texts_raising(self._watch)

    def place(self, layout: Layout, outputs: Outputs) -> Placed:
        return _place(self.core, 0, layout, outputs)


class NativePart(NamedTuple):
    """The texts of `core` from `first` on, to be planned and placed on their own."""

    core: _native.Tokens
    first: int
    own_counts: Int64s

    def extremes(self) -> tuple[int, int]:
        counts = self.own_counts.tolist()
        return min(counts), max(counts)

    def counts(self) -> Int64s:
        return self.own_counts

    def flagged(self) -> dict[int, bytes]:
        return {}

    def place(self, layout: Layout, outputs: Outputs) -> Placed:
        return _place(self.core, self.first, layout, outputs)


def _place(tokens: _native.Tokens, first: int, layout: Layout, outputs: Outputs) -> Placed:
    named = placer_of(outputs, Placed._fields, dict).place(tokens, layout, outputs.keys, first, None)
    assert named is not None
    return Placed(**named)


def placer_of(
    outputs: Outputs,
    names: tuple[str, ...],
    kind: type[Named],
    extras: Sequence[tuple[str, c.Channel]] = (),
    rule: Rule | None = None,
    numpy: bool = False,
) -> _native.Placer[Named]:
    """It gives dicts of this `kind`, with the fields of `Placed` that were written under their `names`.

    Then come the `extras`, which are CONSTANT channels with their names.
    """
    (channel_kind, values, dtype), mask, positions, objective, _ = outputs
    flat = (channel_kind, values, dtype.itemsize, dtype.is_signed, mask, positions)
    more = None
    if extras:
        (name, channel), *rest = extras
        more = placer_of(Outputs(channel), (name,), kind, rest, numpy=numpy)
    from_capsule = _array_from_capsule if numpy else from_dlpack
    return _native.Placer(
        *flat, objective and _flat_objective(objective), names, c.ROW_NAMES, kind, from_capsule, rule, more
    )


def _array_from_capsule(capsule: object) -> ndarray:
    return from_dlpack(capsule).numpy()


def _flat_objective(objective: c.Objective) -> tuple[object, ...]:
    """As the arrays and numbers that outputs.c reads."""
    wanted, masking, shift, weights = objective
    drawing: tuple[object, ...] = (False, 0, (0, 0, 0), 0, None)
    if masking:
        span, thresholds, mask_id, replacements, _ = masking
        drawing = (thresholds is None, span, thresholds or (0, 0, 0), mask_id, replacements.array)
    shares = weights and weights.shares and weights.shares.array
    weighing = (False, 1, None) if weights is None else (True, weights.lower_case, shares)
    return (wanted and wanted.array, shift, *drawing, *weighing)


class NativeBackend:
    device, writes_on_host = torch.device("cpu"), True

    def __init__(self, tables: Tables, host_rules: HostRules) -> None:
        self.isa = chosen_isa()
        self.core = _native.Tables(tables, self.isa)
        self._possible_flags, self._host_rules = tables.possible_flags, host_rules

    def rule_flags(self, offsets: bool) -> int:
        """The flags of the texts that need the host's rules."""
        return self._possible_flags & (t.HOST_RULE | t.HOST_OFFSETS * offsets)

    def tokenize(self, texts: Texts, watch: int, offsets: bool) -> NativeTokens:
        rules = self.rule_flags(offsets)
        tokens = NativeTokens(self._read(texts, watch | rules, offsets, False), watch)
        if tokens.core.flags & rules:
            for number in tokens.raising(rules).tolist():
                tokens.core.rescan(number, *self._host_rules(tokens.core.text_bytes(number)))
        return tokens

    def survey(self, texts: Texts, watch: int) -> NativeTokens:
        """Only scans: the result has the flags and the number of symbols, and cannot be placed."""
        return NativeTokens(self._read(texts, watch, False, True), watch)

    def adopt(self, ids: Spans) -> NativeTokens:
        data, starts, lengths = _arrays(ids)
        return NativeTokens(
            self.core.adopt_spans(data, starts, lengths, ids.longest, torch.get_num_threads())
        )

    def expect(
        self, counts: Int64s, item_size: int, strands: c.Strands | None, watch: int, offsets: bool
    ) -> NativeTokens:
        """Rows that are read only as they are placed. Each must then have its count of tokens, and no flag.

        `item_size` is that of stored ids, or 0 for text.
        """
        watch, threads = watch | self.rule_flags(offsets), torch.get_num_threads()
        return NativeTokens(
            self.core.expect_rows(counts, item_size, *_flat_strands(strands), watch, offsets, threads)
        )

    def may_wait(self, has_starts: bool, watch: int, offsets: bool) -> bool:
        return False

    def flat_tokens(self, texts: tuple[bytes, ...], offsets: bool) -> FlatTokens:
        tokens = self.tokenize(texts, 0, offsets)
        counts = tokens.counts()
        layout = c.flat_layout(counts)
        ids = place_plain(tokens, layout, c.IDS, torch.int32)[0]
        return FlatTokens(counts, ids, place_plain(tokens, layout, c.OFFSETS)[0] if offsets else None)

    def _read(self, texts: Texts, watch: int, offsets: bool, survey: bool) -> _native.Tokens:
        """Reads each str, bytes or span where it lies."""
        threads = torch.get_num_threads()
        if not isinstance(texts, Spans):
            return self.core.tokenize_texts(texts, watch, offsets, survey, threads)
        return self.core.tokenize_spans(
            *_arrays(texts), texts.longest, *_flat_strands(texts.strands), watch, offsets, survey, threads
        )


def _flat_strands(strands: c.Strands | None) -> tuple[bytes | None, bytes | None]:
    return (strands.minus.tobytes(), strands.complement) if strands else (None, None)


def _arrays(spans: Spans) -> tuple[ndarray, Int64s | None, Int64s]:
    data, starts, lengths = (spans if spans.data.is_cpu else on_host(spans))[:3]
    return data.numpy(), None if starts is None else starts.numpy(), lengths.numpy()
