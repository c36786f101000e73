"""What goes where: truncation, windows, padding and packing, as arithmetic on the token counts."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from gputok.encoding.options import Request
from gputok.encoding.sizes import MANY_CELLS, require_host_memory, require_mostly_filled
from gputok.kernels import contract as c
from gputok.kernels.contract import Layout, Tokens
from gputok.kernels.tables import Int64s

# Odd, and with random bits in both halves, so that its multiples change all of a key.
_KEY_STEP = 0x2545F4914F6CDD1D


def plan_layout(
    request: Request, tokens: Tokens, texts: int, keys: Int64s | None = None, plan: Int64s | None = None
) -> Layout:
    """Asks `tokens` at most one question, except before an output of gigabytes.

    `plan` is that of `plan_rows`, if the caller has it already.
    """
    if not request.needs_counts:
        return fixed_layout(request, texts)
    rows = texts
    if request.needs_plan:
        plan = plan_rows(request, tokens.counts(), keys) if plan is None else plan
        if not (rows := len(plan)):
            width = request.width if request.shape in ("longest", "max_length") else 0
        elif request.shape in ("ragged", "packed"):
            multiple = request.multiple if request.shape == "packed" else 1
            width = -(-plan.item(-1, c.ROW_END) // multiple) * multiple
        else:
            lengths = row_lengths(plan)
            width = _width(request, int(lengths.min()), int(lengths.max()))
    elif not texts:
        width = request.width
    else:
        fewest, most = tokens.extremes()
        if most > request.budget:
            _require_cuttable(request)
            fewest, most = min(fewest, request.budget), request.budget
        width = _width(request, request.fixed + fewest, request.fixed + most)
    packed = request.shape in ("ragged", "packed")
    if not packed and request.shape == "longest" and rows * width > MANY_CELLS:
        used = plan[-1, c.ROW_END] if plan is not None else np.minimum(tokens.counts(), width).sum()
        advice = "pass packed=True or truncation, or use Loader's max_tokens"
        require_mostly_filled(rows, width, int(used) + rows * request.fixed, advice)
    sides = (request.keep_tail, request.pad_left and not packed)
    return Layout(rows, width, request.budget, *sides, *request.template_sizes, plan, packed)


def fixed_layout(request: Request, rows: int) -> Layout:
    """For a request that needs no counts."""
    return Layout(
        rows, request.width, request.budget, request.keep_tail, request.pad_left, *request.template_sizes
    )


def row_lengths(plan: Int64s) -> Int64s:
    lengths = plan[:, c.ROW_END].copy()
    lengths[1:] -= plan[:-1, c.ROW_END]
    return lengths


def longest_row(request: Request, tokens: Tokens, layout: Layout) -> int:
    """Without its padding, where nothing is cut."""
    if layout.plan is None:
        return request.fixed + tokens.extremes()[1]
    return int(row_lengths(layout.plan).max(initial=0))


def row_keys(layout: Layout, keys: Int64s, overflow: bool) -> Int64s:
    """Each row's key for its draws, from the samples' keys. The rows of one long text get different ones."""
    if not overflow:
        return keys
    assert layout.plan is not None
    row_keys: Int64s = keys[layout.plan[:, c.FIRST_TEXT]] + layout.plan[:, c.FIRST_SKIP] * _KEY_STEP
    return row_keys


def require_room_on_host(request: Request, layout: Layout) -> None:
    cells = layout.width if layout.packed else layout.rows * layout.width
    if cells > MANY_CELLS:
        outputs = 1 + request.mask + len(request.extras)
        wide_outputs = (request.shape == "packed") + (request.objective is not None) + 2 * request.offsets
        require_host_memory(
            cells * (outputs * request.ids.dtype.itemsize + 8 * wide_outputs),
            "pass fewer texts, a smaller max_length, a narrower dtype or packed=True, or use Loader's "
            "max_tokens",
        )


def _width(request: Request, shortest: int, longest: int) -> int:
    width = (
        request.width if request.shape == "max_length" else -(-longest // request.multiple) * request.multiple
    )
    if longest > width:
        raise ValueError(
            f"a row has {longest} tokens, more than max_length; pass truncation=True or a larger one"
        )
    if shortest < width and not request.can_pad:
        raise ValueError(
            "these rows need padding, and the tokenizer has no pad token; load it with pad_token=..., "
            "or pass padding=False or packed=True"
        )
    return width


def _require_cuttable(request: Request) -> None:
    if request.strategy == "only_second" and request.budget:
        raise ValueError(
            "a text is too long, and truncation='only_second' cuts only pairs; pass truncation=True"
        )


def plan_rows(request: Request, counts: Int64s, keys: Int64s | None) -> Int64s:
    """`Layout.plan`, from each text's number of tokens."""
    if request.is_pair:
        plan = _pair_plan(request, counts)
    else:
        if (counts > request.budget).any():
            _require_cuttable(request)
        plan = _single_plan(request, counts)
    if request.cuts_at_random and keys is not None:
        for column in (c.FIRST_TEXT, c.SECOND_TEXT)[: 1 + request.is_pair]:
            spare = counts[plan[:, column]] - plan[:, column + c.FIRST_KEEP]
            # The masks use the same keys, so these bits are mixed anew.
            bits = (keys ^ keys >> 29 + column) * _KEY_STEP >> 24 & 2**39 - 1
            plan[:, column + c.FIRST_SKIP] = bits % (spare + 1)
    plan[:, c.ROW_END] = np.cumsum(request.fixed + plan[:, c.FIRST_KEEP] + plan[:, c.SECOND_KEEP])
    return plan


def plan_each(request: Request, counts: Int64s, keys: Int64s, bounds: list[int]) -> list[Int64s]:
    """`plan_rows` for the texts between each two bounds, where each text is one row."""
    plan, firsts, sizes = plan_rows(request, counts, keys), bounds[:-1], np.diff(bounds)
    plan[:, c.FIRST_TEXT] -= np.repeat(firsts, sizes)
    plan[:, c.ROW_END] -= np.append(0, plan[:, c.ROW_END])[firsts].repeat(sizes)
    return [plan[first:end] for first, end in pairwise(bounds)]


def _single_plan(request: Request, counts: Int64s) -> Int64s:
    texts = np.arange(len(counts))
    passed = np.zeros_like(texts)
    if request.overflow and (counts > request.budget).any():
        step = request.budget - request.stride
        if step < 1:
            raise ValueError(
                f"stride={request.stride} must be below the {request.budget} tokens of text that max_length "
                "leaves"
            )
        windows = 1 - np.minimum(request.budget - counts, 0) // step
        # Each further window takes a full row, and its line of the plan is held about twice.
        row_bytes = request.budget * request.ids.dtype.itemsize + 16 * c.PLAN_COLUMNS
        require_host_memory(int((windows - 1).sum()) * row_bytes, "pass fewer texts or a smaller stride")
        texts, counts = np.repeat(texts, windows), np.repeat(counts, windows)
        passed = (np.arange(len(texts)) - np.repeat(np.cumsum(windows) - windows, windows)) * step
    plan = np.zeros((len(texts), c.PLAN_COLUMNS), np.int64)
    plan[:, c.FIRST_TEXT] = texts
    plan[:, c.FIRST_KEEP] = np.minimum(counts - passed, request.budget)
    plan[:, c.FIRST_SKIP] = counts - passed - plan[:, c.FIRST_KEEP] if request.keep_tail else passed
    return plan


def _pair_plan(request: Request, counts: Int64s) -> Int64s:
    """The second texts follow all the first ones."""
    rows = len(counts) // 2
    sides = counts.reshape(2, rows)
    columns = [c.FIRST_TEXT, c.SECOND_TEXT][:: -1 if request.template.second_text_leads else 1]
    plan = np.zeros((rows, c.PLAN_COLUMNS), np.int64)
    for side, (column, kept) in enumerate(zip(columns, _kept_of_pairs(request, *sides), strict=True)):
        plan[:, column] = side * rows + np.arange(rows)
        plan[:, column + c.FIRST_SKIP] = (sides[side] - kept) * request.keep_tail
        plan[:, column + c.FIRST_KEEP] = kept
    return plan


def _kept_of_pairs(request: Request, first: Int64s, second: Int64s) -> tuple[Int64s, Int64s]:
    budget = request.budget
    if request.strategy in (None, "longest_first") or not budget:
        # A text keeps its half of the budget, and whatever the other leaves of its own.
        odd_to_first = (first > second) | request.favors_first
        kept = np.minimum(first, np.maximum(budget - second, (budget + odd_to_first) // 2))
        return kept, np.minimum(second, budget - kept)
    excess = np.maximum(first + second - budget, 0)
    cut = first if request.strategy == "only_first" else second
    for row in np.flatnonzero((excess > 0) & (excess >= cut))[:1]:
        raise ValueError(
            f"pair {row} is {excess[row]} tokens too long, and truncation={request.strategy!r} would leave "
            "nothing of that text; pass a larger max_length or truncation='longest_first'"
        )
    return (first - excess, second) if request.strategy == "only_first" else (first, second - excess)
