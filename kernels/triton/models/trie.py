"""What the models share: walks down a trie along the letters of a word."""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from gputok.kernels.device import upload_for_good
from gputok.kernels.tables import Trie
from gputok.kernels.triton.common import SYMBOL, any_of, tile_positions, trie_step
from gputok.kernels.triton.launch import device_function, kernel
from gputok.kernels.triton.stream import INERT, WORD_START, Candidates, Stream


class DeviceTrie(NamedTuple):
    """A `Trie` on a device."""

    nodes: Tensor
    jumps: Tensor
    jump_bits: int
    jump_depth: int


def upload_trie(trie: Trie, device: torch.device) -> DeviceTrie:
    nodes, jumps = upload_for_good(trie.nodes, device), upload_for_good(trie.jumps, device)
    return DeviceTrie(nodes, jumps, trie.jump_bits, trie.jump_depth)


@device_function
def longest_match(
    letters: tl.tensor,
    alive: tl.tensor,
    nodes: tl.tensor,
    jumps: tl.tensor,
    JUMP_BITS: tl.constexpr,
    JUMP_DEPTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The value (or -1) and the length (or 0) of the longest token at each pointer, within its word.

    Only the lanes that are `alive` walk. With JUMP_DEPTH 0, `jumps` is not read.
    """
    depth = tl.zeros(alive.shape, tl.int32)
    node, best, length = depth, depth - 1, depth
    # 1. The first steps at once, where the letters are common ones.
    if JUMP_DEPTH > 0:
        code, every = depth, depth
        for index in tl.static_range(JUMP_DEPTH):
            letter = tl.load(letters + index) & (SYMBOL if index == 0 else -1)
            code, every = code | letter << (index * JUMP_BITS), every | letter
        jumped = alive & (every >> JUMP_BITS == 0)
        jump = tl.load(jumps + code, jumped, other=0)
        node, best, length = (jump >> 32).to(tl.int32), (jump.to(tl.int32) >> 8) - 1, jump.to(tl.int32) & 255
        alive, depth = tl.where(jumped, node != 0, alive), tl.where(jumped, JUMP_DEPTH, 0)
    # 2. The rest, one letter at a time.
    while any_of(alive):
        letter = tl.load(letters + depth, alive, other=0)
        node, alive, value = trie_step(nodes, node, tl.where(depth == 0, letter & SYMBOL, letter), alive)
        depth += 1
        best, length = tl.where(value >= 0, value, best), tl.where(value >= 0, depth, length)
    return best, length


@device_function
def ends_word(letters: tl.tensor, length: tl.tensor) -> tl.tensor:
    """Whether a token of this length, which is 0 for none, reaches the end of its word."""
    return tl.load(letters + length, length > 0, other=0) & WORD_START != 0


@device_function
def starts_word(symbol: tl.tensor) -> tl.tensor:
    return symbol & (WORD_START | INERT) == WORD_START


def match_whole_words(
    stream: Stream, candidates: Candidates, trie: DeviceTrie, longest_word: int = 2**31 - 1
) -> None:
    match_whole_words_kernel(
        stream.size,
        symbols=stream.symbols,
        ids=candidates.ids,
        lengths=candidates.lengths,
        nodes=trie.nodes,
        jumps=trie.jumps,
        longest_word=longest_word,
        JUMP_BITS=trie.jump_bits,
        JUMP_DEPTH=trie.jump_depth,
    )


@kernel(256, warps=2, interpreted_size=4096)
def match_whole_words_kernel(
    symbols: tl.tensor,
    ids: tl.tensor,
    lengths: tl.tensor,
    nodes: tl.tensor,
    jumps: tl.tensor,
    longest_word: tl.int64,
    JUMP_BITS: tl.constexpr,
    JUMP_DEPTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Replaces the candidate at the start of each word that is in the trie, and leaves all others."""
    at = tile_positions(TILE)
    token, length = longest_match(
        symbols + at, starts_word(tl.load(symbols + at)), nodes, jumps, JUMP_BITS, JUMP_DEPTH
    )
    is_whole = ends_word(symbols + at, length) & (length <= longest_word)
    tl.store(ids + at, token, is_whole)
    tl.store(lengths + at, length.to(tl.int16), is_whole)
