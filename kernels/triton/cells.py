"""What stands in a cell of the output: which row it is in, and which token of which text, if any.

`header` is that of tensor_backend.py, and `plan` that of `Layout`, or None. `shape` is the tuple
(texts, width, budget, keep_tail, pad_left, before, between, after).
"""

import triton.language as tl

from gputok.kernels.triton.common import (
    DIRECT,
    FIRST_KEEP,
    FIRST_SKIP,
    FIRST_TEXT,
    PLAN_COLUMNS,
    ROW_END,
    SECOND_KEEP,
    SECOND_SKIP,
    SECOND_TEXT,
    SOURCES,
    STATES,
    provided,
)
from gputok.kernels.triton.launch import device_function


@device_function
def packed_row(plan: tl.tensor, cell: tl.tensor, first_row: tl.tensor, rows: tl.tensor) -> tl.tensor:
    """The row that holds a cell, by binary search among `rows` from `first_row`."""
    row = first_row + tl.zeros_like(cell)
    while rows > 1:
        half = rows // 2
        row += tl.where(tl.load(plan + (row + half - 1) * PLAN_COLUMNS + ROW_END) <= cell, half, 0)
        rows -= half
    return row


@device_function
def locate(
    row: tl.tensor,
    column: tl.tensor,
    header: tl.tensor,
    plan: tl.tensor,
    shape: tl.tuple,
    PACKED: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """`row` is one number, or one for each cell. If PACKED, `column` counts over all rows. Returns:

    - the cell's position in its row, and the row's length, both without padding;
    - its slot in `Channel.values`;
    - whether it holds a token of a text, and if so which text, how many tokens of that text were cut from
      its front, and which of the rest this is.
    """
    _texts, width, budget, keep_tail, pad_left, before, between, after = shape
    before, between = before.to(column.dtype), between.to(column.dtype)
    fixed = before + between + after.to(column.dtype)
    if plan is None:
        count = tl.load(header + row)
        first_keep = tl.minimum(count, budget).to(column.dtype)
        length = fixed + first_keep
    else:
        steps = plan + row * PLAN_COLUMNS
        first_keep = tl.load(steps + FIRST_KEEP).to(column.dtype)
        second_keep = tl.load(steps + SECOND_KEEP).to(column.dtype)
        length = fixed + first_keep + second_keep
    if PACKED:
        position = column - (tl.load(steps + ROW_END).to(column.dtype) - length)
    else:
        position = column - tl.where(pad_left != 0, width.to(column.dtype) - length, 0)
    token = position - before
    in_text = (token >= 0) & (token < first_keep)
    slot = tl.where(in_text, fixed, tl.where(token >= 0, position - first_keep, position))
    if plan is None:
        text, skip = row, tl.where(keep_tail != 0, count - first_keep, 0)
    else:
        second_token = token - first_keep - between
        in_second = (second_token >= 0) & (second_token < second_keep)
        slot = tl.where(in_second, fixed + 1, tl.where(second_token >= 0, slot - second_keep, slot))
        text = tl.where(in_second, tl.load(steps + SECOND_TEXT), tl.load(steps + FIRST_TEXT))
        skip = tl.where(in_second, tl.load(steps + SECOND_SKIP), tl.load(steps + FIRST_SKIP))
        token, in_text = tl.where(in_second, second_token, token), in_text | in_second
    slot = tl.where(is_attended(position, length), slot, fixed + 2)
    return position, length, slot, in_text, text, skip, token


@device_function
def is_attended(position: tl.tensor, length: tl.tensor) -> tl.tensor:
    return (position >= 0) & (position < length)


@device_function
def source_of(header: tl.tensor, texts: tl.tensor, text: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Where a text's first token lies, and whether that is in the bytes rather than the stored ids."""
    return tl.load(header + SOURCES * texts + text), tl.load(header + STATES * texts + text) == DIRECT


@device_function
def id_at(
    cell: tl.tuple,
    header: tl.tensor,
    texts: tl.tensor,
    data: tl.tensor,
    direct_ids: tl.tensor,
    stored: tl.tensor,
    values: tl.tensor,
) -> tl.tensor:
    """The id in a cell from `locate`. Without `stored` all texts are DIRECT, and without `data` none."""
    _position, _length, slot, in_text, text, skip, token = cell
    source, is_direct = source_of(header, texts, text)
    source += skip
    value = tl.load(values + slot, ~in_text, other=0)
    if data is not None:
        in_bytes = in_text if stored is None else provided(in_text, is_direct)
        byte = tl.load(data + source + token, in_bytes, other=0).to(tl.int32)
        value |= tl.load(direct_ids + byte, in_bytes, other=0)
    if stored is not None:
        in_stored = in_text if data is None else provided(in_text, ~is_direct)
        value |= tl.load(stored + source + token, in_stored, other=0).to(tl.int32)
    return value
