"""Tokenizing on the CPU: the native back end, with the host's rules for the texts that need them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gputok.compiler.compile import Compiled
from gputok.encoding.inputs import immutable_texts
from gputok.encoding.outputs import place_plain
from gputok.encoding.sizes import require_host_memory
from gputok.kernels import contract as c
from gputok.kernels import tables as t
from gputok.kernels.contract import Layout, Spans
from gputok.kernels.native.backend import NativeBackend, NativeTokens
from gputok.kernels.tables import Int64s

HostSource = Spans | tuple[Any, ...]
# What the rules take as Python runs them, measured.
_RULE_BYTES_PER_BYTE = 180
_TOO_LONG_FOR_RULES = "one text needs a host rule (see the tokenizer's repr), so pass it in shorter pieces"


class FlatTokens(NamedTuple):
    """The tokens of several texts, end to end, with no template."""

    counts: Int64s
    ids: Tensor
    offsets: Tensor | None


class Host:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self.backend = NativeBackend(compiled.tables)

    def rule_flags(self, offsets: bool) -> int:
        return self._compiled.tables.possible_flags & (t.HOST_RULE | t.HOST_OFFSETS * offsets)

    def read(
        self, source: HostSource, watch: int, offsets: bool, survey: bool, is_pair: bool
    ) -> NativeTokens:
        try:
            return self.backend.tokenize(source, watch, offsets, survey)
        except TypeError:
            # The extension reads only str and bytes. This names any item that cannot become one.
            return self.backend.tokenize(immutable_texts(source, is_pair), watch, offsets, survey)

    def tokenize(self, source: HostSource, watch: int, offsets: bool, is_pair: bool = False) -> NativeTokens:
        rules = self.rule_flags(offsets)
        tokens = self.read(source, watch | rules, offsets, False, is_pair)
        if tokens.core.flags & rules:
            for number in tokens.raising(rules).tolist():
                text = tokens.core.text_bytes(number)
                require_host_memory(len(text) * _RULE_BYTES_PER_BYTE, _TOO_LONG_FOR_RULES)
                tokens.core.rescan(number, *self._compiled.scan_on_host(text))
        return tokens

    def flat_tokens(self, texts: tuple[bytes, ...], offsets: bool) -> FlatTokens:
        tokens = self.tokenize(texts, 0, offsets)
        counts = tokens.counts()
        plan = np.zeros((len(texts), c.PLAN_COLUMNS), np.int64)
        plan[:, c.FIRST_TEXT], plan[:, c.FIRST_KEEP], plan[:, c.ROW_END] = (
            range(len(texts)),
            counts,
            counts.cumsum(),
        )
        layout = Layout(len(texts), int(counts.sum()), c.UNLIMITED, False, False, 0, 0, 0, plan, packed=True)
        ids = place_plain(tokens, layout, c.IDS, torch.int32)[0]
        return FlatTokens(counts, ids, place_plain(tokens, layout, c.OFFSETS)[0] if offsets else None)
