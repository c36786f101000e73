"""What a back end takes and gives. Back ends see only tensors and integers."""

from __future__ import annotations

from typing import Final, NamedTuple, Protocol

import torch

from gputok.kernels.tables import Int64s

# `Channel.kind`
IDS: Final = 0
CONSTANT: Final = 1
OFFSETS: Final = 2  # two numbers a cell
POSITIONS: Final = 3  # each cell's place in its row

# The columns of `Layout.plan`.
FIRST_TEXT, FIRST_SKIP, FIRST_KEEP, SECOND_TEXT, SECOND_SKIP, SECOND_KEEP, ROW_END = range(7)
PLAN_COLUMNS: Final = 7
UNLIMITED: Final = 2**62


class Spans(NamedTuple):
    """Texts as spans of one flat uint8 tensor. Back ends clamp each span to the data and to `longest`."""

    data: torch.Tensor
    starts: torch.Tensor | None  # int64 [B]; None if text i starts at i * longest
    lengths: torch.Tensor  # int64 [B]
    longest: int  # no text has more bytes
    capacity: int  # nor have all of them together


class Layout(NamedTuple):
    """Where tokens go. A row is: `before` fixed tokens, a text, `between`, another text, `after`.

    Without a plan, row i holds text i cut to `budget`, and there is no other text.
    """

    rows: int
    width: int  # of each row, or, if packed, of all rows end to end
    budget: int
    keep_tail: bool
    pad_left: bool
    before: int
    between: int
    after: int
    plan: Int64s | None = None  # [rows, PLAN_COLUMNS]; ROW_END is the running total of the row lengths
    packed: bool = False


class Channel(NamedTuple):
    """One output. `values` holds each fixed token's value, then the first text's, the second's and padding's.

    The two texts' values count only for CONSTANT.
    """

    kind: int
    values: tuple[int, ...]
    dtype: torch.dtype


class PlainRow(NamedTuple):
    """Rows of one width, cut and padded on the right, with int64 ids and a mask and nothing else."""

    width: int
    budget: int
    before: int
    after: int
    values: tuple[int, ...]  # as in Channel


class Tokens(Protocol):
    """Tokenized texts that have not been placed yet. On a GPU the first question asked waits for it."""

    def extremes(self) -> tuple[int, int]:
        """The fewest and the most tokens in a text."""

    def counts(self) -> Int64s:
        """The number of tokens in each text."""

    def place(self, layout: Layout, channel: Channel, mask: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The channel as [rows, width], or [1, width] if packed; and, if asked, the attention mask."""


class DeviceTokens(Tokens, Protocol):
    def flagged(self) -> Int64s:
        """The texts that raised a watched flag."""

    def assume_counts(self, counts: Int64s) -> None:
        """Take the counts from a host that already knows them, so that no question waits."""

    def replace(self, texts: Int64s, counts: Int64s, ids: torch.Tensor, offsets: torch.Tensor | None) -> None:
        """Use these host tokens, given end to end, for the numbered texts."""


class DeviceBackend(Protocol):
    def tokenize(self, spans: Spans, watch: int, offsets: bool) -> DeviceTokens:
        """scan, then join. Offsets count bytes from the start of each text."""

    def plain_rows(self, spans: Spans, row: PlainRow) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Ids and mask, if the back end has a quicker way to them than `tokenize` and `place`."""

    def adopt_direct(self, data: torch.Tensor, header: torch.Tensor) -> DeviceTokens:
        """Texts known to be one id a byte. `header` is int64 [3, B]: lengths, starts and zeros."""


def output_shape(layout: Layout, channel: Channel) -> tuple[int, ...]:
    rows = 1 if layout.packed else layout.rows
    return (rows, layout.width, 2) if channel.kind == OFFSETS else (rows, layout.width)
