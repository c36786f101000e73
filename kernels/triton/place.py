"""place: tokens to rows.

The output is tiled flat, whatever its width, so every store is contiguous and aligned; each cell works out
its row and what belongs there. A DIRECT text is read as bytes and looked up on the way, which fuses scan into
this pass. `header` is that of `TensorTokens`, `plan` that of `Layout`, and `values` those of `Channel`.
"""

import triton.language as tl

from gputok.kernels.triton.common import (
    DIRECT,
    FIRST_KEEP,
    FIRST_SKIP,
    FIRST_TEXT,
    IDS,
    OFFSETS,
    PLAN_COLUMNS,
    POSITIONS,
    ROW_END,
    SECOND_KEEP,
    SECOND_SKIP,
    SECOND_TEXT,
    SOURCES,
    STATES,
    provided,
)
from gputok.kernels.triton.launch import device_function, kernel

# How rows are found.
IMPLIED = tl.constexpr(0)
PLANNED = tl.constexpr(1)
PACKED = tl.constexpr(2)


@device_function
def packed_row(plan: tl.tensor, cell: tl.tensor, first_row: tl.tensor, rows: tl.tensor) -> tl.tensor:
    """The row that holds a cell, among `rows` from `first_row`."""
    row = first_row + tl.zeros_like(cell)
    while rows > 1:
        half = rows // 2
        row += tl.where(tl.load(plan + (row + half - 1) * PLAN_COLUMNS + ROW_END) <= cell, half, 0)
        rows -= half
    return row


@device_function
def cell_values(
    row: tl.tensor,
    column: tl.tensor,
    tensors: tl.tuple,
    sizes: tl.tuple,
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    INDEX: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """What the cells hold, and whether they are attended to. `row` is one number, or one for each cell.

    For OFFSETS they hold the token's place in `stored`, or -1.
    """
    header, data, stored, direct_ids, values, plan = tensors
    texts, width, budget, keep_tail, pad_left, before, between, after = sizes
    before, between = before.to(INDEX), between.to(INDEX)
    fixed = before + between + after.to(INDEX)
    if ROWS == IMPLIED:
        count = tl.load(header + row)
        first_keep = tl.minimum(count, budget).to(INDEX)
        length = fixed + first_keep
    else:
        steps = plan + row * PLAN_COLUMNS
        first_keep, second_keep = (
            tl.load(steps + FIRST_KEEP).to(INDEX),
            tl.load(steps + SECOND_KEEP).to(INDEX),
        )
        length = fixed + first_keep + second_keep
    if ROWS == PACKED:
        column -= tl.load(steps + ROW_END).to(INDEX) - length
    else:
        column -= tl.where(pad_left != 0, width.to(INDEX) - length, 0)
    attended = (column >= 0) & (column < length)
    token = column - before
    in_text = (token >= 0) & (token < first_keep)
    slot = tl.where(in_text, fixed, tl.where(token >= 0, column - first_keep, column))
    if ROWS == IMPLIED:
        text, skip = row, tl.where(keep_tail != 0, count - first_keep, 0)
    else:
        second_token = token - first_keep - between
        in_second = (second_token >= 0) & (second_token < second_keep)
        slot = tl.where(in_second, fixed + 1, tl.where(second_token >= 0, slot - second_keep, slot))
        text = tl.where(in_second, tl.load(steps + SECOND_TEXT), tl.load(steps + FIRST_TEXT))
        skip = tl.where(in_second, tl.load(steps + SECOND_SKIP), tl.load(steps + FIRST_SKIP))
        token, in_text = tl.where(in_second, second_token, token), in_text | in_second
    slot = tl.where(attended, slot, fixed + 2)
    if KIND == IDS:
        source = tl.load(header + SOURCES * texts + text) + skip
        is_direct = tl.load(header + STATES * texts + text) == DIRECT
        byte = tl.load(data + source + token, provided(in_text, is_direct), other=0)
        # One load serves all three kinds of cell.
        origin = tl.where(is_direct, direct_ids + byte.to(tl.int32), stored + source + token)
        value = tl.load(tl.where(in_text, origin, values + slot))
    elif KIND == OFFSETS:
        value = tl.where(in_text, tl.load(header + SOURCES * texts + text) + skip + token, -1)
    elif KIND == POSITIONS:
        value = tl.where(attended, column, 0)
    else:
        value = tl.load(values + slot)
    return value, attended


@kernel(1024, warps=4, interpreted_size=8192, aligned=("out", "mask"))
def place(
    out: tl.tensor,
    mask: tl.tensor,
    header: tl.tensor,
    data: tl.tensor,
    stored: tl.tensor,  # ids, or, for OFFSETS, offsets
    direct_ids: tl.tensor,
    values: tl.tensor,
    plan: tl.tensor,
    texts: tl.int64,
    rows: tl.int64,
    cells: tl.int64,
    width: tl.int64,
    budget: tl.int64,
    keep_tail: tl.int64,
    pad_left: tl.int64,
    before: tl.int64,
    between: tl.int64,
    after: tl.int64,
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    WITH_MASK: tl.constexpr,
    IS_WIDE: tl.constexpr,  # whether columns need 64 bits
    TILE: tl.constexpr,
) -> None:
    INDEX: tl.constexpr = tl.int64 if IS_WIDE else tl.int32
    tensors = (header, data, stored, direct_ids, values, plan)
    sizes = (texts, width, budget, keep_tail, pad_left, before, between, after)
    first = tl.program_id(0).to(tl.int64) * TILE
    lane = tl.arange(0, TILE)
    # Cells past the end repeat the last one, so that no load needs a mask for them.
    last_lane = tl.minimum(cells - first, TILE).to(tl.int32) - 1
    if ROWS == PACKED:
        first_row = packed_row(plan, first, tl.zeros_like(first), rows.to(tl.int64))
        first_column = first.to(INDEX)
        is_one_row = first + last_lane < tl.load(plan + first_row * PLAN_COLUMNS + ROW_END)
    else:
        first_row = first // width
        first_column = (first - first_row * width).to(INDEX)
        is_one_row = first_column + last_lane < width
    column = first_column + tl.minimum(lane, last_lane)
    if is_one_row:
        value, attended = cell_values(first_row, column, tensors, sizes, KIND, ROWS, INDEX)
    else:
        if ROWS == PACKED:
            last_row = packed_row(plan, first + last_lane, first_row, rows - first_row)
            row = packed_row(plan, column.to(tl.int64), first_row, last_row - first_row + 1)
        else:
            later = column // width.to(INDEX)
            row, column = first_row + later, column - later * width.to(INDEX)
        value, attended = cell_values(row, column, tensors, sizes, KIND, ROWS, INDEX)

    if KIND == OFFSETS:
        end = tl.arange(0, 2)[None, :]
        spans = tl.load(stored + value[:, None] * 2 + end, value[:, None] >= 0, other=0)
        tl.store(out + (first + lane[:, None]) * 2 + end, spans, lane[:, None] <= last_lane)
    elif last_lane == TILE - 1:
        # A mask would make these stores scalar.
        tl.store(out + first + lane, value.to(out.dtype.element_ty))
        if WITH_MASK:
            tl.store(mask + first + lane, attended.to(out.dtype.element_ty))
    else:
        tl.store(out + first + lane, value.to(out.dtype.element_ty), lane <= last_lane)
        if WITH_MASK:
            tl.store(mask + first + lane, attended.to(out.dtype.element_ty), lane <= last_lane)
