"""The greedy model: the candidate at each position is the longest token there."""

import torch
import triton.language as tl

from gputok.kernels.tables import GreedyTables
from gputok.kernels.triton.common import tile_positions
from gputok.kernels.triton.launch import kernel
from gputok.kernels.triton.models.trie import DeviceTrie, longest_match, upload_trie
from gputok.kernels.triton.stream import INERT, Candidates, Stream, empty_candidates, unmatched_candidate


class Greedy:
    def __init__(self, model: GreedyTables, letter_count: int, device: torch.device) -> None:
        self._trie, self._letter_count = upload_trie(model.id_trie, device), letter_count

    def candidates(self, stream: Stream) -> Candidates:
        return match_longest(stream, self._trie, self._letter_count)


def match_longest(stream: Stream, trie: DeviceTrie, letter_count: int, unknown_value: int = -1) -> Candidates:
    """A token whose value is `unknown_value` counts as an unknown letter of its own length."""
    candidates = empty_candidates(stream)
    match_longest_kernel(
        stream.size,
        symbols=stream.symbols,
        values=candidates.ids,
        lengths=candidates.lengths,
        nodes=trie.nodes,
        jumps=trie.jumps,
        letter_count=letter_count,
        unknown_value=unknown_value,
        JUMP_BITS=trie.jump_bits,
        JUMP_DEPTH=trie.jump_depth,
    )
    return candidates


@kernel(256, warps=2, interpreted_size=4096, registers=64)
def match_longest_kernel(
    symbols: tl.tensor,
    values: tl.tensor,
    lengths: tl.tensor,
    nodes: tl.tensor,
    jumps: tl.tensor,
    letter_count: tl.int64,
    unknown_value: tl.int64,
    JUMP_BITS: tl.constexpr,
    JUMP_DEPTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Writes every position's candidate: the trie's value for the longest token there, and its length."""
    at = tile_positions(TILE)
    symbol = tl.load(symbols + at)
    value, length = longest_match(symbols + at, symbol & INERT == 0, nodes, jumps, JUMP_BITS, JUMP_DEPTH)
    is_known = (value >= 0) & (value != unknown_value.to(tl.int32))
    tl.store(values + at, tl.where(is_known, value, unmatched_candidate(symbol, letter_count)))
    tl.store(lengths + at, tl.maximum(length, 1).to(tl.int16))
