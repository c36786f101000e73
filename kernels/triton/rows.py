"""scan and place in one kernel, for small batches of plain rows, whose time goes into launches.

A plain row has a fixed width, is cut and padded on the right, and holds one text of single characters.
"""

import triton.language as tl

from gputok.kernels.contract import Layout, Outputs, Placed, Spans
from gputok.kernels.device import constant
from gputok.kernels.triton.common import SYMBOL, tile_positions
from gputok.kernels.triton.context import NOWHERE
from gputok.kernels.triton.entries import entries_at, gives_symbol, span_of
from gputok.kernels.triton.launch import device_function, kernel
from gputok.kernels.triton.scan import STRIDE, Scanner, span_arguments


@device_function
def finish_rows(
    ids: tl.tensor,
    mask: tl.tensor,
    row_start: tl.tensor,
    exists: tl.tensor,
    width: tl.tensor,
    text_end: tl.tensor,
    values: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
) -> None:
    """Writes the template, the padding and the mask of rows whose text is in place up to `text_end`."""
    done = tl.full((), 0, tl.int32)
    while done < width:
        column = done + tl.arange(0, STRIDE)[None, :]
        inside, attended = exists & (column < width), column < text_end + after
        is_fixed = inside & ((column < before) | (column >= text_end))
        slot = tl.where(column < before, column, before + tl.where(attended, column - text_end, after + 2))
        value = tl.load(values + slot, is_fixed, other=0)
        tl.store(ids + row_start + column, value.to(ids.dtype.element_ty), is_fixed)
        if mask is not None:
            tl.store(mask + row_start + column, attended.to(mask.dtype.element_ty), inside)
        done += STRIDE


@kernel(4, warps=1, interpreted_size=16, registers=168)
def scan_into_rows(
    ids: tl.tensor,  # [B, width]
    mask: tl.tensor,  # the same, or None
    values: tl.tensor,  # those of `Channel`
    data: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    tables: tl.tuple,
    data_size: tl.int64,
    longest: tl.int64,
    texts: tl.int64,
    width: tl.int64,
    budget: tl.int64,
    before: tl.int64,
    after: tl.int64,
    WITH_RULES: tl.constexpr,
    EXPANDS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Reads spans of `data`, and writes whole rows. A program takes TILE rows, and walks along them in step.

    1. Store each text's ids, up to the budget, where they stand in its row.
    2. Write the rest of the row.
    """
    text = tile_positions(TILE)[:, None]
    start, length = span_of(text, text < texts, starts, lengths, longest, data_size)
    size, first_id = length.to(tl.int32), ids + text * width + before
    found, reach = tl.zeros_like(size), tl.zeros_like(size) - NOWHERE
    done, steps = tl.full((), 0, tl.int32), tl.max(size)
    while done < steps:
        at = done + tl.zeros_like(size) + tl.arange(0, STRIDE)[None, :]
        entry, extra, _raised, _first, _last, reach = entries_at(
            data + start, at, at < size, 0, size, reach, tables, WITH_RULES, EXPANDS
        )
        gives, gives_extra = gives_symbol(entry, at < size), gives_symbol(extra, at < size)
        rank = found + tl.cumsum(gives + gives_extra, 1) - gives_extra - 1
        tl.store(first_id + rank, (entry & SYMBOL).to(ids.dtype.element_ty), (gives != 0) & (rank < budget))
        if EXPANDS:
            wanted = (gives_extra != 0) & (rank + 1 < budget)
            tl.store(first_id + rank + 1, (extra & SYMBOL).to(ids.dtype.element_ty), wanted)
        found += tl.sum(gives + gives_extra, 1, keep_dims=True)
        done += STRIDE
    text_end = before + tl.minimum(found, budget)
    finish_rows(ids, mask, text * width, text < texts, width, text_end, values, before, after)


def write_plain_rows(scanner: Scanner, spans: Spans, layout: Layout, outputs: Outputs) -> Placed:
    ids = spans.data.new_empty((layout.rows, layout.width), dtype=outputs.channel.dtype)
    mask = ids.new_empty(ids.shape) if outputs.mask else None
    scan_into_rows(
        layout.rows,
        ids=ids,
        mask=mask,
        values=constant(outputs.channel.values, ids.device),
        width=layout.width,
        budget=layout.budget,
        before=layout.before,
        after=layout.after,
        **span_arguments(spans),
        **scanner.tokenizer_arguments,
    )
    return Placed(ids, mask)
