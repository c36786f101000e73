"""Many batches of single texts on the CPU: planned together, and each placed when it is taken."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from gputok.encoding.batch import Batch
from gputok.encoding.encoder import Encoder
from gputok.encoding.options import Request
from gputok.encoding.outputs import row_entries
from gputok.encoding.planning import plan_each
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
    if request.numpy or not request.placer or (encoder.guard.proofreads and not item_size):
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


def place_each(
    encoder: Encoder,
    whole: NativeTokens,
    request: Request,
    keys: Int64s,
    bounds: list[int],
    readers: Iterable[object] | None = None,
) -> Iterator[Batch]:
    """Batch i has the texts from bounds[i] up to bounds[i + 1], in memory of its own.

    Tokens from `expect_all` need a reader for each batch, and a batch that is not as expected comes empty.
    """
    placer, firsts, ends = None if request.numpy else request.placer, bounds[:-1], bounds[1:]
    counts, each_reader = cache(whole.counts), readers or repeat(None)

    def planned(first: int, end: int, plan: Int64s | None = None) -> tuple[NativePart, Layout]:
        part = NativePart(whole.core, first, counts()[first:end])
        return part, encoder.plan(encoder.host, part, end - first, request, keys[first:end], plan)

    def in_python(first: int, end: int, plan: Int64s | None = None) -> Batch:
        return Batch() if readers else encoder.assemble(*planned(first, end, plan), (), request, keys[first:end])

    if placer and request.rule:
        place, core, all_keys = placer.place, whole.core, keys.data
        return (
            place(core, end - first, all_keys, first, reader) or in_python(first, end)
            for first, end, reader in zip(firsts, ends, each_reader, strict=False)
        )
    has_plans = request.needs_plan and not request.overflow
    plans = plan_each(request, counts(), keys, bounds) if has_plans else repeat(None)
    if not placer:
        return map(in_python, firsts, ends, plans)
    # Writing a batch empties the caches, and Python then runs several times slower. So plan all first.
    layouts = [layout for _, layout in map(planned, firsts, ends, plans)]
    own_keys = map(keys.data.__getitem__, map(slice, firsts, ends))
    batches = map(placer.place, repeat(whole.core), layouts, own_keys, firsts, each_reader)
    return map(_completed, batches, [row_entries(request, layout, CPU) for layout in layouts])


def _completed(batch: Batch | None, entries: dict[str, Any]) -> Batch:
    if batch is None:
        return Batch()
    batch.update(entries)
    return batch
