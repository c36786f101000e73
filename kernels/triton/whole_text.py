"""scan, split and the model in one program for each text, for the vocabularies of kmers.py.

Where the general kernels take some twenty launches, these take one. A text's own part of a scratch tensor
holds first its symbols and then its ids. A barrier stands between each stage's stores and the next's loads.
"""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from gputok.kernels.triton.common import SOURCES, STATES, STORED, SYMBOL, any_of, provided, trie_step
from gputok.kernels.triton.context import NOWHERE
from gputok.kernels.triton.entries import entries_at, gives_symbol, span_of
from gputok.kernels.triton.frames import TAIL_LETTERS, TAIL_NONE
from gputok.kernels.triton.launch import INTERPRETED, device_function, kernel
from gputok.kernels.triton.split import BREAK_AFTER, BREAK_BEFORE, GROUP_SHIFT, SEPARATOR

# The bytes, tokens or cells that a program takes at a time.
LANES = tl.constexpr(1024 if INTERPRETED else 256)
# The places in `KmerTensors.numbers`.
LETTER_COUNT, UNK_ID, FUSE_UNK, FRAME_SIZE, FRAME_TAIL = map(tl.constexpr, range(5))


class KmerTensors(NamedTuple):
    """`Kmers` on a device, and what the model needs beside them. Characters have only the first."""

    of_bytes: Tensor
    ids: Tensor | None
    trie: Tensor | None
    traits: Tensor | None
    numbers: Tensor | None


@device_function
def scan_text(
    symbols: tl.tensor,
    room: tl.tensor,
    text: tl.tensor,
    size: tl.tensor,
    tables: tl.tuple,
    WITH_RULES: tl.constexpr,
    EXPANDS: tl.constexpr,
) -> tl.tensor:
    """Stores a text's symbols, as many as there is room for, and returns their number."""
    found, done = tl.full((), 0, tl.int32), tl.full((), 0, tl.int32)
    reach = tl.full((1, 1), -NOWHERE, tl.int32)
    while (done < size) & (found < room):
        at = done + tl.arange(0, LANES)[None, :]
        entry, extra, _raised, _first, _last, reach = entries_at(
            text, at, at < size, 0, size, reach, tables, WITH_RULES, EXPANDS
        )
        gives, gives_extra = gives_symbol(entry, at < size), gives_symbol(extra, at < size)
        rank = found + tl.cumsum(gives + gives_extra, 1) - gives_extra - 1
        tl.store(symbols + rank, entry & SYMBOL, (gives != 0) & (rank < room))
        if EXPANDS:
            tl.store(symbols + rank + 1, extra & SYMBOL, (gives_extra != 0) & (rank + 1 < room))
        found += tl.sum(gives + gives_extra)
        done += LANES
    return tl.minimum(found, room)


@device_function
def continues_word(
    kmers: tl.tuple, symbols: tl.tensor, count: tl.tensor, at: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    """Whether the symbol after the letter at `at` is a letter of the same word."""
    wanted &= at + 1 < count
    letter_count = tl.load(kmers.numbers + LETTER_COUNT)
    left = tl.load(kmers.traits + tl.load(symbols + at, wanted, other=0))
    right = tl.load(kmers.traits + tl.minimum(tl.load(symbols + at + 1, wanted, other=0), letter_count))
    return wanted & ((left & BREAK_AFTER) | (right & BREAK_BEFORE) | ((left ^ right) >> GROUP_SHIFT) == 0)


@device_function
def longest_token(
    kmers: tl.tuple, symbols: tl.tensor, count: tl.tensor, at: tl.tensor, alive: tl.tensor, most: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The id (or -1) and the length (or 0) of the longest token of up to `most` letters within a word."""
    node, id, length = tl.zeros_like(at), tl.zeros_like(at) - 1, tl.zeros_like(at)
    depth = tl.full((), 0, tl.int32)
    while any_of(alive):
        node, alive, value = trie_step(kmers.trie, node, tl.load(symbols + at + depth, alive, other=0), alive)
        alive = continues_word(kmers, symbols, count, at + depth, provided(alive, depth + 1 < most))
        depth += 1
        id, length = tl.where(value >= 0, value, id), tl.where(value >= 0, depth, length)
    return id, length


@device_function
def token_at(
    kmers: tl.tuple, symbols: tl.tensor, count: tl.tensor, at: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The id (or -1 for none) and the length of the token that would start at each position."""
    letter_count, unk_id = tl.load(kmers.numbers + LETTER_COUNT), tl.load(kmers.numbers + UNK_ID)
    frame, tail = tl.load(kmers.numbers + FRAME_SIZE), tl.load(kmers.numbers + FRAME_TAIL)
    symbol = tl.load(symbols + at, at < count, other=letter_count - 1)
    is_letter = symbol < letter_count
    is_letter &= tl.load(kmers.traits + symbol, is_letter, other=0) & SEPARATOR == 0
    if frame != 0:
        # A frame is one word, and its token is the whole of it or unknown.
        length, going = tl.zeros_like(at) + 1, is_letter
        for distance in range(1, frame):
            going = continues_word(kmers, symbols, count, at + distance - 1, going)
            length += going.to(tl.int32)
        is_letter &= (length == frame) | (tl.zeros_like(at) + tail != TAIL_NONE)
        length = tl.where(provided(length < frame, tail == TAIL_LETTERS), 1, length)
        id, matched = longest_token(kmers, symbols, count, at, is_letter, length)
        id = tl.where(matched == length, id, unk_id)
    else:
        id, length = longest_token(kmers, symbols, count, at, is_letter, count)
        # Of a run of unknown letters that fuses, the last gives the token.
        may_fuse = provided(is_letter & (id < 0), tl.load(kmers.numbers + FUSE_UNK) != 0)
        may_fuse = continues_word(kmers, symbols, count, at, may_fuse)
        fuses = may_fuse & (longest_token(kmers, symbols, count, at + 1, may_fuse, count)[0] < 0)
        id, length = tl.where((id >= 0) | fuses, id, unk_id), tl.maximum(length, 1)
    return tl.where(is_letter, id, tl.maximum(symbol - letter_count, -1)), length


@device_function
def join_text(kmers: tl.tuple, symbols: tl.tensor, count: tl.tensor, budget: tl.tensor) -> tl.tensor:
    """Replaces a text's symbols with its ids, at least `budget` if it has them, and returns their number.

    Each round guesses that the next tokens are all as long as the last one, and has a lane try each. The
    lanes up to the first that finds another length stood at true starts, and their tokens are kept. So
    each break in a run of k-mers costs about two rounds, and a text with one in every line is slow.
    """
    found, done, step = tl.full((), 0, tl.int32), tl.full((), 0, tl.int32), tl.full((), 1, tl.int32)
    lane = tl.arange(0, LANES)
    while (done < count) & (found < budget):
        id, length = token_at(kmers, symbols, count, done + lane * step)
        last = tl.min(tl.where(length != step, lane, LANES - 1))
        is_kept = ((lane <= last) & (id >= 0)).to(tl.int32)
        # An id goes no later than its token's first symbol, which every lane must have read by then.
        tl.debug_barrier()
        tl.store(symbols + found + tl.cumsum(is_kept, 0) - 1, id, is_kept != 0)
        found += tl.sum(is_kept)
        last_length = tl.max(tl.where(lane == last, length, 0))
        done, step = done + last * step + last_length, last_length
    return found


@kernel(1, warps=4, registers=168)
def tokenize_texts(
    header: tl.tensor,  # that of tensor_backend.py
    ids: tl.tensor,  # int32 [texts, longest]
    data: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    kmers: tl.tuple,
    tables: tl.tuple,
    data_size: tl.int64,
    longest: tl.int64,
    texts: tl.int64,
    WITH_RULES: tl.constexpr,
    EXPANDS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Reads a span of `data`, scans it and joins its symbols. Writes its ids and its column of `header`."""
    text = tl.program_id(0).to(tl.int64)
    start, length = span_of(text, text < texts, starts, lengths, longest, data_size)
    own, room = ids + text * longest, longest.to(tl.int32)
    count = scan_text(own, room, data + start, length.to(tl.int32), tables, WITH_RULES, EXPANDS)
    tl.debug_barrier()
    tl.store(header + text, join_text(kmers, own, count, room))
    tl.store(header + SOURCES * texts + text, text * longest)
    tl.store(header + STATES * texts + text, STORED)
