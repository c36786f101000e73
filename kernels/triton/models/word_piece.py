"""WordPiece and WordLevel. A word that no pieces cover stays a run of unknown letters, which fuses."""

import torch
import triton.language as tl

from gputok.kernels.tables import WordPieceTables
from gputok.kernels.triton.common import any_of, tile_positions
from gputok.kernels.triton.launch import kernel
from gputok.kernels.triton.models.trie import (
    DeviceTrie,
    ends_word,
    longest_match,
    match_whole_words,
    starts_word,
    upload_trie,
)
from gputok.kernels.triton.stream import Candidates, Stream, empty_candidates, unmatched_candidate


class WordPiece:
    def __init__(self, model: WordPieceTables, letter_count: int, device: torch.device) -> None:
        self._first = upload_trie(model.first_pieces, device)
        self._later = upload_trie(model.later_pieces, device) if model.later_pieces else None
        self._longest_word, self._letter_count = model.longest_word, letter_count

    def candidates(self, stream: Stream) -> Candidates:
        candidates = match_nothing(stream, self._letter_count)
        if self._later:
            match_pieces(stream, candidates, self._first, self._later, self._longest_word)
        else:
            match_whole_words(stream, candidates, self._first, self._longest_word)
        return candidates


def match_nothing(stream: Stream, letter_count: int) -> Candidates:
    candidates = empty_candidates(stream)
    match_nothing_kernel(
        stream.size,
        symbols=stream.symbols,
        ids=candidates.ids,
        lengths=candidates.lengths,
        letter_count=letter_count,
    )
    return candidates


@kernel(1024, warps=4, aligned=("symbols", "ids", "lengths"))
def match_nothing_kernel(
    symbols: tl.tensor, ids: tl.tensor, lengths: tl.tensor, letter_count: tl.int64, TILE: tl.constexpr
) -> None:
    """Writes every position's candidate as if the vocabulary were empty."""
    at = tile_positions(TILE)
    tl.store(ids + at, unmatched_candidate(tl.load(symbols + at), letter_count))
    tl.store(lengths + at, tl.full((TILE,), 1, tl.int16))


def match_pieces(
    stream: Stream, candidates: Candidates, first: DeviceTrie, later: DeviceTrie, longest_word: int
) -> None:
    match_pieces_kernel(
        stream.size,
        symbols=stream.symbols,
        ids=candidates.ids,
        lengths=candidates.lengths,
        first_nodes=first.nodes,
        first_jumps=first.jumps,
        later_nodes=later.nodes,
        longest_word=longest_word,
        JUMP_BITS=first.jump_bits,
        JUMP_DEPTH=first.jump_depth,
    )


@kernel(256, warps=2, interpreted_size=4096)
def match_pieces_kernel(
    symbols: tl.tensor,
    ids: tl.tensor,
    lengths: tl.tensor,
    first_nodes: tl.tensor,
    first_jumps: tl.tensor,
    later_nodes: tl.tensor,
    longest_word: tl.int64,
    JUMP_BITS: tl.constexpr,
    JUMP_DEPTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Replaces the candidates at the pieces of each word that its pieces cover.

    The lane at a word's first letter does the whole word:

    1. It matches the first piece.
    2. It matches the later pieces in turn, to learn whether they reach the end of the word.
    3. If so, it matches them again and writes them, and then writes the first.
    """
    at = tile_positions(TILE)
    letters = symbols + at
    first_id, first_length = longest_match(
        letters, starts_word(tl.load(letters)), first_nodes, first_jumps, JUMP_BITS, JUMP_DEPTH
    )
    is_one_piece = ends_word(letters, first_length)
    is_covered = is_one_piece & (first_length <= longest_word)
    has_more = (first_length > 0) & ~is_one_piece
    for writes in tl.static_range(2):
        going, done = has_more, first_length
        while any_of(going):
            id, length = longest_match(letters + done, going, later_nodes, None, 0, 0)
            if writes:
                tl.store(ids + at + done, id, going)
                tl.store(lengths + at + done, length.to(tl.int16), going)
            is_last = ends_word(letters + done, length)
            done += length
            going = (length > 0) & (done <= longest_word)
            is_covered |= going & is_last
            going &= ~is_last
        has_more &= is_covered
    tl.store(ids + at, first_id, is_covered)
    tl.store(lengths + at, first_length.to(tl.int16), is_covered)
