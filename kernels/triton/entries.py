"""The part of scan that all its kernels share: from a stretch of bytes to their entries (see tables.py)."""

from typing import NamedTuple

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from gputok.kernels.device import upload_for_good
from gputok.kernels.tables import ScanTables
from gputok.kernels.triton.common import BYTEWISE, CONTEXT, IN_RUN, SEQUENTIAL, SILENT, STARTS_ADDED, any_of
from gputok.kernels.triton.context import (
    character_around,
    judge_neighbours,
    longest_added,
    range_of,
    resolve_matches,
    run_around,
)
from gputok.kernels.triton.launch import device_function

# The places in `ScanTensors.numbers`.
RANGE_COUNT = tl.constexpr(0)
LOOK_BACK = tl.constexpr(1)  # how far before a byte an added token that holds it can start
STRIPPING_FLAG = tl.constexpr(2)
SHORTEST_RUN = tl.constexpr(3)
RUN_ENTRY = tl.constexpr(4)


class ScanTensors(NamedTuple):
    """`ScanTables` on a device."""

    byte_entries: Tensor
    byte_roles: Tensor
    range_starts: Tensor
    range_entries: Tensor
    range_kinds: Tensor
    added_trie: Tensor
    added_entries: Tensor
    added_rules: Tensor
    numbers: Tensor


def upload_scan_tables(scan: ScanTables, device: torch.device) -> ScanTensors:
    look_back = max(scan.longest_added - 1, 0)
    numbers = (len(scan.range_starts), look_back, scan.stripping_flag, scan.shortest_run, scan.run_entry)
    arrays = [*(getattr(scan, name) for name in ScanTensors._fields[:-1]), np.array(numbers, np.int32)]
    return ScanTensors(*(upload_for_good(array, device) for array in arrays))


@device_function
def span_of(
    text: tl.tensor,
    exists: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    longest: tl.tensor,
    data_size: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Where a text starts and how long it is, clamped to the data. The length is 0 unless it `exists`."""
    start = text * longest if starts is None else tl.load(starts + text, exists, other=0)
    start = tl.minimum(tl.maximum(start, 0), data_size)
    length = tl.minimum(tl.load(lengths + text, exists, other=0), tl.minimum(longest, data_size - start))
    return start, tl.maximum(length, 0)


@device_function
def entries_at(
    text: tl.tensor,
    at: tl.tensor,
    live: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    reach: tl.tensor,
    tables: tl.tuple,
    WITH_RULES: tl.constexpr,
    EXPANDS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The entries of the `live` bytes at `text + at`, a tile laid out as in context.py.

    `reach` carries the latest added token from one tile to the next (`resolve_matches`). Returns each byte's
    entry, its extra entry (SILENT unless EXPANDS), the flags that it raised, the first byte and the end of
    what it stands for, and the new `reach`.

    1. Look each byte up. For most tiles that is all.
    2. Give the bytes of a UTF-8 character the entries of its range.
    3. Replace runs.
    4. Find added tokens, and hide the bytes that they cover.
    """
    byte = tl.load(text + at, live, other=0).to(tl.int32)
    entry = tl.load(tables.byte_entries + byte, live, other=0)
    extra = tl.zeros_like(entry) + SILENT
    raised, first, last = entry & (CONTEXT | SILENT), at, at + 1
    if any_of((entry & CONTEXT != 0) | (at < reach >> 1)):
        range_count = tl.load(tables.numbers + RANGE_COUNT)
        if any_of(byte >= 128):
            point, width, slot = character_around(text, at, byte >= 128, low, high)
            shared = tables.range_entries + range_of(tables.range_starts, range_count, point) * 4 + slot
            of_range = tl.load(shared, width > 1, other=BYTEWISE)
            entry = tl.where(of_range == BYTEWISE, entry, of_range)
            if EXPANDS:
                extra = tl.load(shared + 1, (width > 1) & (width < 4) & (slot == width - 1), other=SILENT)
            first, last = at - slot, at - slot + width

        role = tl.load(tables.byte_roles + byte, live, other=0)
        if any_of(role & IN_RUN != 0):
            shortest = tl.load(tables.numbers + SHORTEST_RUN)
            replaced, is_last = run_around(
                text, at, role & IN_RUN != 0, low, high, tables.byte_roles, shortest
            )
            entry = tl.where(replaced, tl.where(is_last, tl.load(tables.numbers + RUN_ENTRY), SILENT), entry)

        number, matched = longest_added(text, at, role & STARTS_ADDED != 0, low, high, tables.added_trie)
        accepted = matched > 0
        added = tl.load(tables.added_entries + number, accepted, other=0)
        raised |= added & SEQUENTIAL
        if WITH_RULES:
            rules = tl.load(tables.added_rules + number, accepted, other=0)
            if any_of(rules != 0):
                rejected, strips = judge_neighbours(
                    text, at, matched, rules, low, high, tables.range_starts, tables.range_kinds, range_count
                )
                accepted &= ~rejected
                added |= tl.where(strips, tl.load(tables.numbers + STRIPPING_FLAG), 0)
        reach, accepted, hidden = resolve_matches(at, matched, accepted, reach)
        entry = tl.where(hidden, SILENT, tl.where(accepted, added, entry))
        extra = tl.where(hidden, SILENT, extra)
        last = tl.where(accepted, at + matched, last)
    return entry, extra, raised | entry, first, last, reach


@device_function
def gives_symbol(entry: tl.tensor, live: tl.tensor) -> tl.tensor:
    return (live & (entry & SILENT == 0)).to(tl.int32)
