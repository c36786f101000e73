"""place: tokens to rows.

The output is tiled flat, whatever its width, so every store is contiguous and aligned, and each cell works
out what belongs in it (cells.py). A DIRECT text is read as bytes and looked up on the way, which fuses scan
into this pass.
"""

import torch
import triton.language as tl
from torch import Tensor

from gputok.kernels import contract
from gputok.kernels.contract import Layout, Outputs, Placed, output_shape
from gputok.kernels.device import constant, upload_together
from gputok.kernels.tables import Int64s
from gputok.kernels.triton.cells import id_at, is_attended, locate, packed_row, source_of
from gputok.kernels.triton.common import IDS, OFFSETS, PLAN_COLUMNS, ROW_END, provided
from gputok.kernels.triton.launch import device_function, kernel


@device_function
def store_tile(out: tl.tensor, first: tl.tensor, value: tl.tensor, last_lane: tl.tensor) -> None:
    if out is not None:
        lane = tl.arange(0, value.shape[0])
        if last_lane == value.shape[0] - 1:
            # A mask would make these stores scalar.
            tl.store(out + first + lane, value.to(out.dtype.element_ty))
        else:
            tl.store(out + first + lane, value.to(out.dtype.element_ty), lane <= last_lane)


@device_function
def store_offsets(
    out: tl.tensor,
    first: tl.tensor,
    last_lane: tl.tensor,
    cell: tl.tuple,
    header: tl.tensor,
    texts: tl.tensor,
    offsets: tl.tensor,
) -> None:
    """A token of a DIRECT text spans its own byte, and any other the bytes that `offsets` gives."""
    _position, _length, _slot, in_text, text, skip, token = cell
    source, is_direct = source_of(header, texts, text)
    lane, end = tl.arange(0, token.shape[0])[:, None], tl.arange(0, 2)[None, :]
    spans = tl.where(in_text[:, None], (skip + token)[:, None] + end, 0)
    if offsets is not None:
        is_stored = provided(in_text, ~is_direct)[:, None]
        stored = tl.load(offsets + (source + skip + token)[:, None] * 2 + end, is_stored, other=0)
        spans = tl.where(is_stored, stored, spans)
    tl.store(out + (first + lane) * 2 + end, spans, lane <= last_lane)


@device_function
def write_cells(
    row: tl.tensor,
    column: tl.tensor,
    first: tl.tensor,
    last_lane: tl.tensor,
    out: tl.tensor,
    mask: tl.tensor,
    positions: tl.tensor,
    header: tl.tensor,
    plan: tl.tensor,
    data: tl.tensor,
    direct_ids: tl.tensor,
    stored: tl.tensor,
    offsets: tl.tensor,
    values: tl.tensor,
    shape: tl.tuple,
    KIND: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    cell = locate(row, column, header, plan, shape, PACKED)
    position, length, slot, texts = cell[0], cell[1], cell[2], shape[0]
    attended = is_attended(position, length)
    if KIND == OFFSETS:
        store_offsets(out, first, last_lane, cell, header, texts, offsets)
    elif KIND == IDS:
        store_tile(out, first, id_at(cell, header, texts, data, direct_ids, stored, values), last_lane)
    else:
        store_tile(out, first, tl.load(values + slot), last_lane)
    store_tile(mask, first, attended, last_lane)
    store_tile(positions, first, tl.where(attended, position, position - length if PACKED else 0), last_lane)


@kernel(1024, warps=4, interpreted_size=8192, aligned=("out", "mask", "positions"))
def place(
    out: tl.tensor,
    mask: tl.tensor,
    positions: tl.tensor,
    header: tl.tensor,
    plan: tl.tensor,
    data: tl.tensor,
    direct_ids: tl.tensor,
    stored: tl.tensor,
    offsets: tl.tensor,
    values: tl.tensor,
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
    PACKED: tl.constexpr,
    IS_WIDE: tl.constexpr,  # whether columns need 64 bits
    TILE: tl.constexpr,
) -> None:
    """Reads tokens as `header` says. Writes TILE cells of each output that is not None.

    1. Find the row and the column of the tile's first cell.
    2. If the tile lies within that row, as most do, all its cells share what is known about the row.
    3. Otherwise each cell finds its own row.
    """
    INDEX: tl.constexpr = tl.int64 if IS_WIDE else tl.int32
    shape = (texts, width, budget, keep_tail, pad_left, before, between, after)
    first = tl.program_id(0).to(tl.int64) * TILE
    # Cells past the end repeat the last one, so that no load needs a mask for them.
    last_lane = tl.minimum(cells - first, TILE).to(tl.int32) - 1
    if PACKED:
        first_row = packed_row(plan, first, tl.zeros_like(first), rows.to(tl.int64))
        first_column = first.to(INDEX)
        is_one_row = first + last_lane < tl.load(plan + first_row * PLAN_COLUMNS + ROW_END)
    else:
        first_row = first // width
        first_column = (first - first_row * width).to(INDEX)
        is_one_row = first_column + last_lane < width
    column = first_column + tl.minimum(tl.arange(0, TILE), last_lane)

    if is_one_row:
        write_cells(
            first_row,
            column,
            first,
            last_lane,
            out,
            mask,
            positions,
            header,
            plan,
            data,
            direct_ids,
            stored,
            offsets,
            values,
            shape,
            KIND,
            PACKED,
        )
    else:
        if PACKED:
            last_row = packed_row(plan, first + last_lane, first_row, rows - first_row)
            row = packed_row(plan, column.to(tl.int64), first_row, last_row - first_row + 1)
        else:
            later = column // width.to(INDEX)
            row, column = first_row + later, column - later * width.to(INDEX)
        write_cells(
            row,
            column,
            first,
            last_lane,
            out,
            mask,
            positions,
            header,
            plan,
            data,
            direct_ids,
            stored,
            offsets,
            values,
            shape,
            KIND,
            PACKED,
        )


def place_tokens(
    layout: Layout,
    outputs: Outputs,
    *,
    header: Tensor | Int64s,
    data: Tensor | None,
    direct_ids: Tensor,
    stored: Tensor | None,
    offsets: Tensor | None,
) -> Placed:
    """`data` holds the bytes of the DIRECT texts, and `stored` and `offsets` the tokens of the others."""
    channel, device = outputs.channel, direct_ids.device
    shape = output_shape(layout, channel)
    out = direct_ids.new_empty(shape, dtype=channel.dtype)
    mask = torch.empty_like(out) if outputs.mask else None
    positions = out.new_empty(shape[:2], dtype=torch.int64) if outputs.positions else None
    sent_header, plan = upload_together((header, layout.plan), device)
    # What a kind does not read is left out, so that it compiles once.
    reads_ids = channel.kind == contract.IDS
    place(
        shape[0] * shape[1],
        out=out,
        mask=mask,
        positions=positions,
        header=sent_header,
        plan=plan,
        data=data if reads_ids else None,
        direct_ids=direct_ids,
        stored=stored if reads_ids else None,
        offsets=offsets if channel.kind == contract.OFFSETS else None,
        values=constant(channel.values, device),
        texts=header.shape[1],
        rows=layout.rows,
        cells=shape[0] * shape[1],
        width=layout.width,
        budget=layout.budget,
        keep_tail=int(layout.keep_tail),
        pad_left=int(layout.pad_left),
        before=layout.before,
        between=layout.between,
        after=layout.after,
        KIND=channel.kind,
        PACKED=layout.packed,
        IS_WIDE=layout.width >= 2**30,
    )
    return Placed(out, mask, positions)
