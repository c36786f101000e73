"""Many batches of single texts on the CPU: planned together, and each placed when it is taken."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import repeat
from operator import sub
from typing import Any

import numpy as np

from gputok.encoding.batch import Batch
from gputok.encoding.encoder import Encoder
from gputok.encoding.options import Request
from gputok.encoding.outputs import row_entries
from gputok.encoding.planning import plan_each
from gputok.encoding.sizes import MANY_CELLS
from gputok.kernels.contract import Spans, Strands
from gputok.kernels.device import CPU
from gputok.kernels.native.backend import NativePart, NativeTokens
from gputok.kernels.tables import Int64s

_MOST_LAYOUTS = 4096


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
    if not request.placer or (encoder.guard.proofreads and not item_size):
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
    readers: Iterable[object] = repeat(None),
) -> Iterator[Batch]:
    """Batch i has the texts from bounds[i] up to bounds[i + 1], in memory of its own.

    Tokens from `expect_all` need a reader for each batch, and a batch that is not as expected comes empty.
    """
    counts, firsts, rows = whole.counts(), bounds[:-1], list(map(slice, bounds, bounds[1:]))
    fewest, most = (kind.reduceat(counts, firsts).tolist() for kind in (np.minimum, np.maximum))
    plans = plan_each(request, counts, keys, bounds) if request.needs_plan and not request.overflow else None

    def part(at: int) -> NativePart:
        return NativePart(whole.core, firsts[at], counts[rows[at]], fewest[at], most[at])

    # Without a plan, a layout follows from these sizes. The shortest row matters only if it cannot be padded.
    sizes = zip(map(sub, bounds[1:], firsts), most, most if request.can_pad else fewest, strict=True)
    # Writing a batch empties the caches, and Python then runs several times slower. So plan all first.
    layouts, known = [], request.layouts
    for at, own in enumerate(sizes):
        if (layout := known.get(own)) is None:
            plan = plans[at] if plans else None
            layout = encoder.plan(encoder.host, part(at), own[0], request, keys[rows[at]], plan)
            # A huge one is checked for being mostly padding.
            if (
                layout.plan is None
                and len(known) < _MOST_LAYOUTS
                and layout.rows * layout.width <= MANY_CELLS
            ):
                known[own] = layout
        layouts.append(layout)
    if not request.placer:
        return (
            encoder.assemble(part(at), layout, (), request, keys[rows[at]])
            for at, layout in enumerate(layouts)
        )
    own_keys = map(keys.data.__getitem__, rows)
    batches = map(request.placer.place, repeat(whole.core), layouts, own_keys, firsts, readers)
    if not (request.lengths or request.shape == "packed"):
        return batches
    return map(_completed, batches, [row_entries(request, layout, CPU) for layout in layouts])


def _completed(batch: Batch, entries: dict[str, Any]) -> Batch:
    if batch:
        batch.update(entries)
    return batch
