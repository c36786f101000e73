"""What every back end takes and gives. Back ends see only tensors and integers.

A call has two steps. `Backend.tokenize` turns texts into `Tokens`. The caller asks those for their counts if
the shape of the output depends on them, and then `Tokens.place` writes the rows. When the work is done, and
which shortcuts are taken, is each back end's own business.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gputok.kernels.device import Mirrored
from gputok.kernels.tables import Int64s

# `Channel.kind`: what a cell that holds a token of a text gets.
IDS: Final = 0
CONSTANT: Final = 1
OFFSETS: Final = 2  # two numbers a cell

# The columns of `Layout.plan`.
FIRST_TEXT, FIRST_SKIP, FIRST_KEEP, SECOND_TEXT, SECOND_SKIP, SECOND_KEEP, ROW_END = range(7)
PLAN_COLUMNS: Final = 7
# The bounds of packed rows and the longest one's length, each for queries and keys; and every row's length.
ROW_NAMES: Final = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "length")
UNLIMITED: Final = 2**62

# The label of a cell that is outside the loss.
IGNORED: Final = -100
# The generator behind `Masking`, which `draw` in torch_objective.py states. Its numbers have DRAW_BITS bits.
DRAW_BITS: Final = 30
DRAW_STEP: Final = 0x9E3779B9
DRAW_FIRST_FACTOR: Final = 0x7FEB352D
DRAW_SECOND_FACTOR: Final = 0x846CA68B


class Strands(NamedTuple):
    """Which spans are read as their reverse complement."""

    minus: NDArray[np.bool_]  # [B]
    complement: bytes  # each byte's complement, as `bytes.translate` takes it


class Spans(NamedTuple):
    """Texts, or rows of ids, as spans of one flat tensor. Each is clamped to the data and to `longest`.

    `starts` and `lengths` lie on the host or beside the data.
    """

    data: Tensor
    starts: Tensor | None  # int64 [B]; None if span i starts at i * longest
    lengths: Tensor  # int64 [B]
    longest: int  # no span is longer
    capacity: int  # nor are all of them together
    strands: Strands | None = None
    # Every byte value in the data, if its owner knows them. A back end may then skip reading it twice.
    alphabet: bytes | None = None


# Spans, or a tuple of str and bytes.
Texts = Spans | tuple[Any, ...]


class Layout(NamedTuple):
    """Where tokens go. A row is: `before` template tokens, a text, `between`, another text, `after`.

    Without a plan, row i holds text i cut to `budget`, and there is no other text. Packed rows have a plan,
    and any cells after the last of them are padding. native/layouts.c reads the fields by their positions.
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
    """What the cells hold. `values` has a number for each template token, each text and padding, in turn.

    The two texts' numbers count only for CONSTANT.
    """

    kind: int
    values: tuple[int, ...]
    dtype: torch.dtype


class Masking(NamedTuple):
    """Masked language modelling. A token's fate is the lowest of the `span` draws from its position on.

    Three thresholds, in ascending order, say what becomes of a wanted token. Below the first it becomes
    `mask_id`, and else below the second one of `replacements`. Below the third it has a label.
    """

    span: int
    thresholds: tuple[int, ...] | None  # None if each row has its own, in `Outputs.keys`
    mask_id: int
    replacements: Mirrored  # int32, not empty
    # For the caller of a back end: from keys [rows] to each row's rate, and the keys with their thresholds.
    draw_rates: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None


class Weights(NamedTuple):
    """A token whose bytes are the share s of lower-case letters weighs (1 - s) + s * lower_case."""

    lower_case: float
    # float32: each id's share. Without it the shares come from the texts, which must have kept offsets.
    shares: Mirrored | None


class Objective(NamedTuple):
    """How ids become labels. Without `masking` it is causal: each wanted token is its own label.

    The first token of a packed row then has none, and with `shift` a cell gets the label of the next token
    in its row. Padding never has a label. An id past the end of a table reads its last entry.
    """

    wanted: Mirrored | None  # uint8: 1 for each id that may be in the loss. None, if causal, for all
    masking: Masking | None = None
    shift: bool = False
    weights: Weights | None = None

    @property
    def needs_offsets(self) -> bool:
        return self.weights is not None and self.weights.shares is None


class Outputs(NamedTuple):
    """All that one pass over the rows writes."""

    channel: Channel
    mask: bool = False
    positions: bool = False
    objective: Objective | None = None  # only with a channel of IDS
    # With masking: 64 random bits for each row's draws, as [rows], or as [rows, 4] with the row's thresholds.
    keys: Int64s | None = None


class Placed(NamedTuple):
    """Tensors of [rows, width], or of [1, width] if packed. One that was not asked for is None."""

    values: Tensor  # with a last dimension of 2 for OFFSETS
    mask: Tensor | None = None  # of the channel's dtype
    # int64: each token's place in its row. Padding has 0 or, if packed, counts as one more row.
    positions: Tensor | None = None
    labels: Tensor | None = None  # int64
    weights: Tensor | None = None  # float32: the weight of each label's token, and 0 where there is no label
    # `row_bounds`, if packed with positions, from a back end that had a copy to send them with.
    bounds: Tensor | None = None


class Tokens(Protocol):
    """Tokenized texts that have not been placed yet. On a GPU, the first count asked for waits for it."""

    def extremes(self) -> tuple[int, int]:
        """The fewest and the most tokens in a text."""

    def counts(self) -> Int64s:
        """The number of tokens in each text."""

    def flagged(self) -> dict[int, bytes]:
        """The texts that may have raised a watched flag, by their numbers."""

    def place(self, layout: Layout, outputs: Outputs) -> Placed:
        """Writes the rows, on the back end's device."""


class Backend(Protocol):
    """One tokenizer on one device, which the caller makes current."""

    device: torch.device  # where its outputs lie
    writes_on_host: bool  # whether they take the host's memory, at least on the way

    def tokenize(self, texts: Texts, watch: int, offsets: bool) -> Tokens:
        """`watch` holds flags of tables.py. With `offsets`, each token keeps its span of its text's bytes."""

    def adopt(self, ids: Spans) -> Tokens:
        """Rows of stored ids, of any integer type. Their starts and lengths are on the host and in range."""

    def may_wait(self, has_starts: bool, watch: int, offsets: bool) -> bool:
        """Whether the host may wait for the device even for rows of a fixed width, from spans on it."""


def output_shape(layout: Layout, channel: Channel) -> tuple[int, ...]:
    rows = 1 if layout.packed else layout.rows
    return (rows, layout.width, 2) if channel.kind == OFFSETS else (rows, layout.width)


def flat_layout(counts: Int64s) -> Layout:
    """Every token of every text, end to end, with no template."""
    plan = np.zeros((len(counts), PLAN_COLUMNS), np.int64)
    plan[:, FIRST_TEXT], plan[:, FIRST_KEEP], plan[:, ROW_END] = range(len(counts)), counts, counts.cumsum()
    return Layout(len(counts), int(counts.sum()), UNLIMITED, False, False, 0, 0, 0, plan, packed=True)


def row_bounds(layout: Layout) -> NDArray[np.int32]:
    """Where each packed row starts, and the last ends. Padding is one more row, so no token attends to it."""
    assert layout.plan is not None
    ends = layout.plan[:, ROW_END]
    is_padded = len(ends) > 0 and int(ends[-1]) < layout.width
    bounds = np.zeros(len(ends) + 1 + is_padded, np.int32)
    bounds[1 : len(ends) + 1], bounds[-1] = ends, layout.width
    return bounds


def place_plain(tokens: Tokens, layout: Layout, kind: int, dtype: torch.dtype = torch.int64) -> Tensor:
    """A channel in which the template and padding are zero."""
    values = (0,) * (layout.before + layout.between + layout.after + 3)
    return tokens.place(layout, Outputs(Channel(kind, values, dtype))).values
