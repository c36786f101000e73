"""Many batches of single texts on the CPU: tokenized together, and each placed when it is taken."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from gputok.encoding.batch import Batch
from gputok.encoding.encoder import Encoder
from gputok.encoding.options import Request
from gputok.encoding.outputs import row_entries
from gputok.encoding.planning import plan_each
from gputok.io.unread import Opener
from gputok.kernels.contract import Layout, Spans, Strands
from gputok.kernels.device import CPU
from gputok.kernels.native.backend import NativePart, NativeTokens
from gputok.kernels.tables import Int64s


def tokenize_all(encoder: Encoder, spans: Spans, are_ids: bool, request: Request) -> NativeTokens:
    tokens = encoder.host.adopt(spans) if are_ids else encoder.tokenize(encoder.host, spans, request)
    assert isinstance(tokens, NativeTokens)
    return tokens


def expect_all(
    encoder: Encoder, lengths: Int64s, item_size: int, strands: Strands | None, request: Request
) -> NativeTokens | None:
    """Unread rows, with the counts of tokens that their lengths suggest. None if they must be read first.

    `item_size` is that of stored ids, or 0 for text.
    """
    # What Python adds to a batch that it has planned are tensors.
    can_place = request.has_rule or (request.placer and not request.numpy)
    if not can_place or (encoder.guard.proofreads and not item_size):
        return None
    counts, longest = lengths, int(lengths.max())
    if not item_size and encoder.direct_ids[ord("A")] < 0:
        if lengths.min() < longest:
            return None
        # Under k-mers, any bases of this length give as many tokens.
        longest = encoder.host.tokenize(((b"ACG" * longest)[:longest],), 0, False).extremes()[0]
        counts = np.full_like(lengths, longest)
    # A guess is no ground for the warning of a long row.
    if request.fixed + longest > request.longest_expected:
        return None
    return encoder.host.expect(counts, item_size, strands, encoder.guard.byte_flags, request.needs_offsets)


def place_expected(
    encoder: Encoder,
    whole: NativeTokens,
    request: Request,
    keys: Int64s,
    bounds: list[int],
    open_rows: Opener,
) -> Iterator[Batch | None]:
    """`place_each` for the tokens of `expect_all`. A batch is None if its rows are not as expected."""
    assert request.placer
    place, core, rows = request.placer.place, whole.core, list(map(slice, bounds, bounds[1:]))
    if request.has_rule:
        all_keys = keys.data
        return (place(core, own.stop - own.start, all_keys, own.start, open_rows(own)) for own in rows)

    def placed(own: slice, layout: Layout) -> Batch | None:
        if batch := place(core, layout, keys[own], own.start, open_rows(own)):
            batch.update(row_entries(request, layout, CPU))
        return batch

    # Planning comes first, since it may fail, and the block is then read in the ordinary way.
    counts, layouts = whole.counts(), []
    for own, plan in zip(rows, plan_each(request, counts, keys, bounds), strict=True):
        part = NativePart(core, own.start, counts[own])
        layouts.append(encoder.plan(encoder.host, part, len(plan), request, keys[own], plan))
    return map(placed, rows, layouts)


def place_each(
    encoder: Encoder, whole: NativeTokens, request: Request, keys: Int64s, bounds: list[int]
) -> Iterator[Batch]:
    """Batch i has the texts from bounds[i] up to bounds[i + 1], in memory of its own."""
    firsts, ends, counts = bounds[:-1], bounds[1:], cache(whole.counts)

    def planned(first: int, end: int, plan: Int64s | None = None) -> Batch:
        part, own_keys = NativePart(whole.core, first, counts()[first:end]), keys[first:end]
        layout = encoder.plan(encoder.host, part, end - first, request, own_keys, plan)
        return encoder.assemble(part, layout, (), request, own_keys)

    if request.has_rule and request.placer:
        place, core, all_keys = request.placer.place, whole.core, keys.data
        return (
            place(core, end - first, all_keys, first, None) or planned(first, end)
            for first, end in pairwise(bounds)
        )
    if request.needs_plan and not request.overflow:
        return map(planned, firsts, ends, plan_each(request, counts(), keys, bounds))
    return map(planned, firsts, ends)
