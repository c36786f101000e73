"""scan: bytes to symbols.

Each of B texts is cut into `parts` chunks of equal size, numbered text by text. A program takes TILE chunks
and walks along them in step, STRIDE bytes at a time, so reads of 150 bytes and a chromosome both fill the
device. A chunk starts reading early enough to see an added token that reaches into it.

The first pass counts each chunk's symbols. The second writes them, for the texts that need it, from the
running totals. A small batch, with one chunk a text, does both in one pass, and if its rows are of the
plainest kind that pass writes them whole: such a call's time goes into launches, not bytes.

`tallies` is int64 [3, B * parts], laid out like the header of `TensorTokens`, which it is when parts is 1.
"""

import triton.language as tl

from gputok.kernels.triton.common import (
    BYTEWISE,
    CONTEXT,
    DIRECT,
    FLAGGED,
    IN_RUN,
    SEQUENTIAL,
    SILENT,
    SOURCES,
    STARTS_ADDED,
    STATES,
    STORED,
    SYMBOL,
    any_of,
    provided,
    tile_positions,
)
from gputok.kernels.triton.context import (
    NOWHERE,
    character_around,
    judge_neighbours,
    longest_added,
    range_of,
    resolve_matches,
    run_around,
)
from gputok.kernels.triton.launch import INTERPRETED, device_function, kernel

# With 64, scan takes more registers and 1.7 times the code.
STRIDE = tl.constexpr(512 if INTERPRETED else 32)
CHECKED_WORDS = tl.constexpr(128 if INTERPRETED else 32)
SMALLEST_CHUNK = tl.constexpr(1024)
LARGEST_CHUNK = tl.constexpr(1 << 28)

# Which pass a launch is.
COUNT = tl.constexpr(1)
WRITE = tl.constexpr(2)
BOTH = tl.constexpr(3)
ROWS = tl.constexpr(4)  # `symbols` and `beside` are the ids and the mask, int64 [B, base_stride]


@device_function
def all_ordinary(
    data: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    data_size: tl.tensor,
    misalignment: tl.tensor,
    byte_entries: tl.tensor,
    ordinary_word: tl.tensor,
    unusual: tl.tensor,
) -> tl.tensor:
    """Whether no byte of any span has an entry with one of the `unusual` flags. Reads aligned words of 8.

    A word that sticks out of the data is not read, and counts as unusual.
    """
    lead = (begin + misalignment) & 7
    origin = begin - lead
    words = (data + origin).to(tl.pointer_type(tl.int64))
    lead, size = lead.to(tl.int32), tl.where(begin < end, end - origin, 0).to(tl.int32)
    strays = (size > 0) & ((origin < 0) | (origin + (size + 7) // 8 * 8 > data_size))
    size = tl.where(strays, 0, size)
    word = tl.arange(0, CHECKED_WORDS)[None, :]
    raised, ones = tl.zeros_like(word + size), tl.full((), -1, tl.int64).to(tl.uint64)
    done, longest = tl.full((), 0, tl.int32), tl.max(size)
    while done < longest:
        first = done + word * 8
        loaded = tl.load(words + (first >> 3), first < size, other=ordinary_word)
        # Swapping the bytes outside the span for ordinary ones spares the lookups their masks.
        behind, beyond = tl.maximum(lead - first, 0), tl.maximum(first + 8 - size, 0) & 7
        inside = (ones << (behind * 8).to(tl.uint64) & ones >> (beyond * 8).to(tl.uint64)).to(tl.int64)
        loaded = loaded & inside | ~inside & ordinary_word
        for index in tl.static_range(8):
            byte = (loaded >> (index // 4 * 32)).to(tl.int32) >> (index % 4 * 8) & 255
            raised |= tl.load(byte_entries + byte)
        done += CHECKED_WORDS * 8
    return ~any_of((raised & unusual != 0) | strays)


@device_function
def finish_rows(
    ids: tl.tensor,
    mask: tl.tensor,
    real: tl.tensor,
    width: tl.tensor,
    text_end: tl.tensor,
    values: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
) -> None:
    """Writes the template, the padding on the right and the mask. `values` are those of `Channel`."""
    done = tl.full((), 0, tl.int32)
    while done < width:
        column = done + tl.arange(0, STRIDE)[None, :]
        inside, attended = real & (column < width), column < text_end + after
        is_fixed = inside & ((column < before) | (column >= text_end))
        slot = tl.where(column < before, column, before + tl.where(attended, column - text_end, after + 2))
        tl.store(ids + column, tl.load(values + slot, is_fixed, other=0).to(tl.int64), is_fixed)
        tl.store(mask + column, attended.to(tl.int64), inside)
        done += STRIDE


@kernel(4, warps=1, interpreted_size=16, registers=168)
def scan(
    data: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    header: tl.tensor,
    tallies: tl.tensor,
    bases: tl.tensor,  # where each text's first kept symbol goes, unless `base_stride` says
    symbols: tl.tensor,
    beside: tl.tensor,  # the symbols' offsets
    values: tl.tensor,
    byte_entries: tl.tensor,
    byte_roles: tl.tensor,
    range_starts: tl.tensor,
    range_entries: tl.tensor,
    range_kinds: tl.tensor,
    added_trie: tl.tensor,
    added_entries: tl.tensor,
    added_rules: tl.tensor,
    range_count: tl.int64,
    look_back: tl.int64,
    stripping_flag: tl.int64,
    shortest_run: tl.int64,
    run_entry: tl.int64,
    ordinary_word: tl.int64,  # eight times a byte that is a symbol whatever is beside it
    watch: tl.int64,
    least_state: tl.int64,
    data_size: tl.int64,
    misalignment: tl.int64,
    has_starts: tl.int64,
    longest: tl.int64,
    texts: tl.int64,
    parts: tl.int64,
    base_stride: tl.int64,
    budget: tl.int64,  # only this many symbols of a text are written
    keep_tail: tl.int64,
    before: tl.int64,
    after: tl.int64,
    PASSES: tl.constexpr,
    WITH_OFFSETS: tl.constexpr,
    WITH_RULES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    chunk = tile_positions(TILE)[:, None]
    chunks = texts * parts
    real = chunk < chunks
    text = chunk // parts
    part = chunk - text * parts
    start = tl.where(
        has_starts != 0, tl.load(starts + text, provided(real, has_starts != 0), other=0), text * longest
    )
    start = tl.minimum(tl.maximum(start, 0), data_size)
    length = tl.maximum(
        tl.minimum(tl.load(lengths + text, real, other=0), tl.minimum(longest, data_size - start)), 0
    )
    chunk_size = tl.maximum((length + parts - 1) // parts, SMALLEST_CHUNK)
    begin = tl.minimum(part * chunk_size, length)
    size = tl.minimum(length - begin, chunk_size).to(tl.int32)

    # `rank` is the next symbol's number among those of its text that are kept.
    rank, kept = tl.zeros_like(length), length
    if PASSES == WRITE:
        count = tl.load(header + text, real, other=0)
        kept = tl.minimum(count, budget)
        skipped = tl.where(keep_tail != 0, count - kept, 0)
        rank = tl.load(tallies + SOURCES * chunks + chunk, real & (part > 0), other=0) - skipped
        real &= tl.load(header + STATES * texts + text, real, other=0) != DIRECT
        size = tl.where(real & (rank < kept) & (rank + size > 0), size, 0)
    if PASSES == ROWS:
        kept, base = tl.minimum(length, budget), text * base_stride + before
    elif PASSES != COUNT:
        base = tl.where(
            base_stride < 0,
            tl.load(bases + text, provided(real, base_stride < 0), other=0),
            text * base_stride,
        )
        tl.store(header + SOURCES * texts + text, base + rank, real & (part == 0))
    else:
        tl.store(header + SOURCES * texts + text, start, real & (part == 0))

    early = tl.where(size > 0, tl.minimum(begin, look_back), 0).to(tl.int32)
    steps = tl.max(size + early)
    found = tl.zeros_like(size)
    state = found + least_state.to(tl.int32)
    if PASSES == COUNT:
        origin, unusual = start + begin, watch.to(tl.int32) | CONTEXT | SILENT
        if all_ordinary(
            data,
            origin - early,
            origin + size,
            data_size,
            misalignment,
            byte_entries,
            ordinary_word.to(tl.int64),
            unusual,
        ):
            found, steps = size, tl.zeros_like(steps)

    bytes_here = data + start + begin
    low, high = -tl.minimum(begin, NOWHERE).to(tl.int32), tl.minimum(length - begin, NOWHERE).to(tl.int32)
    reach = tl.zeros_like(size) - NOWHERE
    done = tl.full((), 0, tl.int32)
    while done < steps:
        at = done - early + tl.arange(0, STRIDE)[None, :]
        live = at < size
        byte = tl.load(bytes_here + at, live, other=0).to(tl.int32)
        entry = tl.load(byte_entries + byte, live, other=0)
        raised, first, last = entry & (CONTEXT | SILENT), at, at + 1
        if any_of((entry & CONTEXT != 0) | (at < reach >> 1)):
            if any_of(byte >= 128):
                point, width, slot = character_around(bytes_here, at, byte >= 128, low, high)
                shared = range_entries + range_of(range_starts, range_count, point) * 4 + slot
                of_range = tl.load(shared, width > 1, other=BYTEWISE)
                entry = tl.where(of_range == BYTEWISE, entry, of_range)
                first, last = at - slot, at - slot + width
            role = tl.load(byte_roles + byte, live, other=0)
            if any_of(role & IN_RUN != 0):
                replaced, is_last = run_around(
                    bytes_here, at, role & IN_RUN != 0, low, high, byte_roles, shortest_run
                )
                entry = tl.where(replaced, tl.where(is_last, run_entry.to(tl.int32), SILENT), entry)
            number, matched = longest_added(bytes_here, at, role & STARTS_ADDED != 0, low, high, added_trie)
            accepted = matched > 0
            added = tl.load(added_entries + number, accepted, other=0)
            raised |= added & SEQUENTIAL
            if WITH_RULES:
                rules = tl.load(added_rules + number, accepted, other=0)
                if any_of(rules != 0):
                    rejected, strips = judge_neighbours(
                        bytes_here, at, matched, rules, low, high, range_starts, range_kinds, range_count
                    )
                    accepted &= ~rejected
                    added |= tl.where(strips, stripping_flag.to(tl.int32), 0)
            reach, accepted, hidden = resolve_matches(at, matched, accepted, reach)
            entry = tl.where(hidden, SILENT, tl.where(accepted, added, entry))
            last = tl.where(accepted, at + matched, last)
        live &= at >= 0
        emits = (live & (entry & SILENT == 0)).to(tl.int32)
        if PASSES != COUNT:
            ranks = rank + (found + tl.cumsum(emits, 1) - 1)
            writes = (emits != 0) & (ranks >= 0) & (ranks < kept)
            tl.store(symbols + base + ranks, (entry & SYMBOL).to(symbols.dtype.element_ty), writes)
            if WITH_OFFSETS:
                tl.store(beside + (base + ranks) * 2, begin + first, writes)
                tl.store(beside + (base + ranks) * 2 + 1, begin + last, writes)
        found += tl.sum(emits, 1, keep_dims=True)
        if PASSES != WRITE:
            raised |= entry
            states = tl.where(
                raised & watch.to(tl.int32) != 0, FLAGGED, (raised & (CONTEXT | SILENT) != 0) * STORED
            )
            state = tl.maximum(state, tl.max(tl.where(live, states, DIRECT), 1, keep_dims=True))
        done += STRIDE
    if PASSES == ROWS:
        row, text_end = text * base_stride, before + tl.minimum(found, kept)
        finish_rows(symbols + row, beside + row, real, base_stride, text_end, values, before, after)
    elif PASSES != WRITE:
        tl.store(tallies + chunk, found.to(tl.int64), real)
        tl.store(tallies + STATES * chunks + chunk, state.to(tl.int64), real)


@kernel(1, warps=4)
def total_chunks(
    header: tl.tensor, tallies: tl.tensor, texts: tl.int64, parts: tl.int64, TILE: tl.constexpr
) -> None:
    """A program a text. Each chunk's SOURCES tally becomes the number of its text's symbols before it."""
    text = tl.program_id(0).to(tl.int64)
    chunks = texts * parts
    total, state = tl.full((), 0, tl.int64), tl.full((), DIRECT, tl.int64)
    done = tl.full((), 0, tl.int64)
    while done < parts:
        part = done + tl.arange(0, 512)
        tally = tallies + text * parts + part
        counts = tl.load(tally, part < parts, other=0)
        tl.store(tally + SOURCES * chunks, total + tl.cumsum(counts, 0) - counts, part < parts)
        total += tl.sum(counts)
        state = tl.maximum(state, tl.max(tl.load(tally + STATES * chunks, part < parts, other=DIRECT)))
        done += 512
    tl.store(header + text, total)
    tl.store(header + STATES * texts + text, state)
