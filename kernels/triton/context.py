"""The bytes whose entries depend on their neighbours: UTF-8, runs and added tokens.

Everything here is a [chunks, bytes] tile. `text` points at each chunk's first byte, `at` counts from there,
and the bytes from `low` up to `high` belong to the same text.
"""

import triton.language as tl

from gputok.kernels.triton.common import (
    IN_RUN,
    SINGLE_WORD,
    SPACE_CHARACTER,
    STRIPS_LEFT,
    STRIPS_RIGHT,
    WORD_CHARACTER,
    any_of,
    trie_step,
)
from gputok.kernels.triton.launch import device_function

NOWHERE = tl.constexpr(1 << 30)


@device_function
def byte_at(text: tl.tensor, at: tl.tensor, wanted: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """-1 outside the text."""
    inside = wanted & (low <= at) & (at < high)
    return tl.where(inside, tl.load(text + at, inside, other=0).to(tl.int32), -1)


@device_function
def character_around(
    text: tl.tensor, at: tl.tensor, wanted: tl.tensor, low: tl.tensor, high: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The code point that a byte is part of (-1 if none), its size, and which byte of it this is."""
    slot = tl.zeros_like(at)
    lead = byte_at(text, at, wanted, low, high)
    for _ in tl.static_range(3):
        continues = lead >> 6 == 2
        slot += continues.to(tl.int32)
        lead = tl.where(continues, byte_at(text, at - slot, continues, low, high), lead)
    size = 1 + (lead >= 0xC0).to(tl.int32) + (lead >= 0xE0).to(tl.int32) + (lead >= 0xF0).to(tl.int32)
    valid = (lead >= 0) & (lead >> 6 != 2) & (lead <= 0xF4) & (slot < size)
    point = tl.where(size == 1, lead, lead & (0x7F >> size))
    for extra in tl.static_range(1, 4):
        following = byte_at(text, at - slot + extra, valid & (extra < size), low, high)
        valid &= (size <= extra) | (following >> 6 == 2)
        point = tl.where(size <= extra, point, point << 6 | following & 0x3F)
    smallest = tl.where(size == 4, 0x10000, tl.where(size == 3, 0x800, (size - 1) * 0x80))
    valid &= (smallest <= point) & (point <= 0x10FFFF) & (point >> 11 != 0xD800 >> 11)
    return tl.where(valid, point, -1), tl.where(valid, size, 1), tl.where(valid, slot, 0)


@device_function
def range_of(range_starts: tl.tensor, range_count: tl.tensor, point: tl.tensor) -> tl.tensor:
    found = tl.zeros_like(point)
    width = range_count.to(tl.int32)
    while width > 1:
        half = width // 2
        found += tl.where(tl.load(range_starts + found + half) <= point, half, 0)
        width -= half
    return found


@device_function
def run_around(
    text: tl.tensor,
    at: tl.tensor,
    in_run: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    byte_roles: tl.tensor,
    shortest: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Whether a byte lies in a run that is long enough, and whether it is the last of its run."""
    behind, ahead = tl.zeros_like(at), tl.zeros_like(at)
    backwards, forwards = in_run, in_run
    distance = tl.full((), 1, tl.int32)
    while distance <= shortest:
        byte = byte_at(text, at - distance, backwards, low, high)
        backwards = tl.load(byte_roles + byte, byte >= 0, other=0) & IN_RUN != 0
        byte = byte_at(text, at + distance, forwards, low, high)
        forwards = tl.load(byte_roles + byte, byte >= 0, other=0) & IN_RUN != 0
        behind += backwards.to(tl.int32)
        ahead += forwards.to(tl.int32)
        distance += 1
    return in_run & (behind + 1 + ahead >= shortest), ahead == 0


@device_function
def longest_added(
    text: tl.tensor, at: tl.tensor, alive: tl.tensor, low: tl.tensor, high: tl.tensor, trie: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The number and the length of the longest added token that starts at each byte."""
    node, number, length = tl.zeros_like(at), tl.zeros_like(at), tl.zeros_like(at)
    depth = tl.full((), 0, tl.int32)
    while any_of(alive):
        node, alive, value = trie_step(trie, node, byte_at(text, at + depth, alive, low, high), alive)
        depth += 1
        number, length = tl.where(value >= 0, value, number), tl.where(value >= 0, depth, length)
    return number, length


@device_function
def judge_neighbours(
    text: tl.tensor,
    at: tl.tensor,
    length: tl.tensor,
    rules: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    range_starts: tl.tensor,
    range_kinds: tl.tensor,
    range_count: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Whether a token's neighbours reject it, and whether it strips one of them."""
    touching, stripped = tl.zeros_like(at), tl.zeros_like(at)
    side = tl.full((), 0, tl.int32)
    while side < 2:
        point, _, _ = character_around(text, tl.where(side == 0, at - 1, at + length), rules != 0, low, high)
        kind = tl.load(range_kinds + range_of(range_starts, range_count, point), point >= 0, other=0)
        touching |= kind
        stripped |= tl.where(rules & tl.where(side == 0, STRIPS_LEFT, STRIPS_RIGHT) != 0, kind, 0)
        side += 1
    return (rules & SINGLE_WORD != 0) & (touching & WORD_CHARACTER != 0), stripped & SPACE_CHARACTER != 0


@device_function
def resolve_matches(
    at: tl.tensor, length: tl.tensor, accepted: tl.tensor, reach: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Takes the matches from left to right, skipping those that start inside an earlier one.

    `reach` is twice the end of each chunk's latest match, plus 1 if it was accepted. Returns it moved on,
    the bytes at which an accepted token starts, and the other bytes of those tokens.
    """
    inside = at < reach >> 1
    hidden = inside & (reach & 1 != 0)
    start = tl.min(tl.where((length > 1) & ~inside, at, NOWHERE), 1, keep_dims=True)
    while any_of(start < NOWHERE):
        found = tl.where(at == start, (at + length) * 2 + accepted.to(tl.int32), -NOWHERE)
        reach = tl.maximum(reach, tl.max(found, 1, keep_dims=True))
        covered = (start < at) & (at < reach >> 1)
        inside |= covered
        hidden |= covered & (reach & 1 != 0)
        start = tl.min(tl.where((length > 1) & (at >= reach >> 1), at, NOWHERE), 1, keep_dims=True)
    return reach, accepted & ~inside, hidden
