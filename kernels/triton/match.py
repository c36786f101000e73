"""join, second step: for every position, the token that would start there and its length.

These go to `candidates` (int32) and `steps` (int16), which lie parallel to the stream of words.py.
"""

import triton.language as tl

from gputok.kernels.triton.common import INERT, SYMBOL, WORD_START, any_of, tile_positions, trie_step
from gputok.kernels.triton.launch import device_function, kernel


@device_function
def longest_match(
    letters: tl.tensor,
    alive: tl.tensor,
    trie: tl.tensor,
    root: tl.tensor,
    jumps: tl.tensor,
    JUMP_BITS: tl.constexpr,
    JUMP_DEPTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The value (or -1) and the length of the longest token at each pointer, within its word."""
    depth = tl.zeros(alive.shape, tl.int32)
    node, best, length = depth + root, depth - 1, depth
    if JUMP_DEPTH > 0:
        code, every = depth, depth
        for index in tl.static_range(JUMP_DEPTH):
            letter = tl.load(letters + index) & (SYMBOL if index == 0 else -1)
            code, every = code | letter << (index * JUMP_BITS), every | letter
        jumped = alive & (every >> JUMP_BITS == 0)
        jump = tl.load(jumps + code, jumped, other=0)
        node, best, length = (jump >> 32).to(tl.int32), (jump.to(tl.int32) >> 8) - 1, jump.to(tl.int32) & 255
        alive, depth = tl.where(jumped, node != 0, alive), tl.where(jumped, JUMP_DEPTH, 0)
    while any_of(alive):
        letter = tl.load(letters + depth, alive, other=0)
        node, alive, value = trie_step(trie, node, tl.where(depth == 0, letter & SYMBOL, letter), alive)
        depth += 1
        best, length = tl.where(value >= 0, value, best), tl.where(value >= 0, depth, length)
    return best, length


@device_function
def ends_word(letters: tl.tensor, length: tl.tensor) -> tl.tensor:
    return tl.load(letters + length, length > 0, other=0) & WORD_START != 0


@kernel(256, warps=2, interpreted_size=4096)
def match_longest(
    symbols: tl.tensor,
    candidates: tl.tensor,
    steps: tl.tensor,
    trie: tl.tensor,
    jumps: tl.tensor,
    JUMP_BITS: tl.constexpr,
    JUMP_DEPTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    at = tile_positions(TILE)
    is_letter = tl.load(symbols + at) & INERT == 0
    token, length = longest_match(symbols + at, is_letter, trie, 0, jumps, JUMP_BITS, JUMP_DEPTH)
    tl.store(candidates + at, token, token >= 0)
    tl.store(steps + at, length.to(tl.int16), token >= 0)


@kernel(256, warps=2, interpreted_size=4096)
def match_whole_words(
    symbols: tl.tensor,
    candidates: tl.tensor,
    steps: tl.tensor,
    trie: tl.tensor,
    root: tl.int64,
    TILE: tl.constexpr,
) -> None:
    at = tile_positions(TILE)
    starts_word = tl.load(symbols + at) & (WORD_START | INERT) == WORD_START
    token, length = longest_match(symbols + at, starts_word, trie, root.to(tl.int32), trie, 0, 0)
    is_whole = ends_word(symbols + at, length)
    tl.store(candidates + at, token, is_whole)
    tl.store(steps + at, length.to(tl.int16), is_whole)


@kernel(256, warps=2, interpreted_size=4096)
def match_word_pieces(
    symbols: tl.tensor,
    candidates: tl.tensor,
    steps: tl.tensor,
    trie: tl.tensor,
    jumps: tl.tensor,
    second_root: tl.int64,
    longest_word: tl.int64,
    CONTINUES: tl.constexpr,
    JUMP_BITS: tl.constexpr,
    JUMP_DEPTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A word's first letter does the whole word. One that fails is left as a run of unknown letters."""
    at = tile_positions(TILE)
    starts_word = tl.load(symbols + at) & (WORD_START | INERT) == WORD_START
    first_token, first_length = longest_match(
        symbols + at, starts_word, trie, 0, jumps, JUMP_BITS, JUMP_DEPTH
    )
    succeeds = ends_word(symbols + at, first_length) & (first_length <= longest_word)
    if CONTINUES:
        # Twice: first to learn which words succeed, then to write those.
        going = (first_length > 0) & ~ends_word(symbols + at, first_length)
        for writes in tl.static_range(2):
            rest, done = going, first_length
            while any_of(rest):
                token, length = longest_match(
                    symbols + at + done, rest, trie, second_root.to(tl.int32), jumps, 0, 0
                )
                if writes:
                    tl.store(candidates + at + done, token, rest)
                    tl.store(steps + at + done, length.to(tl.int16), rest)
                is_last = ends_word(symbols + at + done, length)
                done += length
                rest = (length > 0) & (done <= longest_word)
                succeeds |= rest & is_last
                rest &= ~is_last
            going &= succeeds
    tl.store(candidates + at, first_token, succeeds)
    tl.store(steps + at, first_length.to(tl.int16), succeeds)
