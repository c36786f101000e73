"""Runs join's kernels in turn. No size depends on the data, so nothing here waits for the device."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from gputok.kernels import tables as t
from gputok.kernels.tables import Tables
from gputok.kernels.triton import chain, match, merges, words
from gputok.kernels.triton.common import END_OF_FIRST_TEXT, INERT, WORD_START
from gputok.kernels.triton.launch import INTERPRETED

# Every tile size of join's kernels divides this.
_ROUNDING = 4096
_MERGE_ROUNDS = 3
# The interpreter's time goes by the steps of the longest walk.
_BLOCK = 8 if INTERPRETED else 128


class Stream(NamedTuple):
    """Symbols as words.py describes them. The tensors go on past `size`, with edges."""

    size: int
    symbols: Tensor
    offsets: Tensor | None


class Joiner:
    def __init__(self, tables: Tables, arrays: dict[str, Tensor]) -> None:
        self._tables, self._arrays = tables, arrays

    def empty_stream(self, capacity: int, with_offsets: bool) -> Stream:
        size = -(-capacity // _ROUNDING) * _ROUNDING
        edge = self._tables.letter_count - 1 | WORD_START.value | INERT.value
        symbols = self._arrays["traits"].new_full((size + _ROUNDING,), edge)
        return Stream(
            size, symbols, symbols.new_empty((size, 2), dtype=torch.int64) if with_offsets else None
        )

    def join(self, stream: Stream, text_edges: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """Ids, offsets, and the number of ids up to each of `text_edges`, which are places in the stream."""
        tables, traits = self._tables, self._arrays["traits"]
        for direction, strips in ((1, tables.split.strip_left), (-1, tables.split.strip_right)):
            if strips:
                words.strip_gaps(stream.size, stream.symbols, traits, tables.letter_count, direction)
        if tables.split.frame_size:
            stream, text_edges = self._cut_frames(stream), text_edges * tables.split.frame_overlap
        candidates = stream.symbols.new_empty(stream.size)
        steps = stream.symbols.new_empty(stream.size, dtype=torch.int16)
        words.mark_words(stream.size, stream.symbols, candidates, steps, traits, tables.letter_count)
        self._match(stream, candidates, steps)
        first, count = END_OF_FIRST_TEXT.value, len(text_edges)
        candidates.scatter_(
            0, text_edges, torch.arange(first, first - count, -1, dtype=torch.int32, device=steps.device)
        )
        return self._collect(stream, candidates, steps, count)

    def _cut_frames(self, stream: Stream) -> Stream:
        tables = self._tables
        assert words.find_last_edges.tile.size == words.cut_frames.tile.size
        last_edges = stream.symbols.new_zeros(
            stream.size // words.cut_frames.tile.size + 1, dtype=torch.int64
        )
        words.find_last_edges(stream.size, stream.symbols, last_edges, tables.letter_count)
        framed = self.empty_stream(stream.size * tables.split.frame_overlap, stream.offsets is not None)
        offsets, framed_offsets = (last_edges if s.offsets is None else s.offsets for s in (stream, framed))
        words.cut_frames(
            stream.size,
            *(stream.symbols, offsets, last_edges.cummax(0).values, framed.symbols, framed_offsets),
            *(tables.letter_count, stream.offsets is not None),
            *(tables.split.frame_size, tables.split.frame_stride, tables.split.frame_tail),
        )
        return framed

    def _match(self, stream: Stream, candidates: Tensor, steps: Tensor) -> None:
        tables, jumps = self._tables, self._arrays["jumps"]
        common = (stream.size, stream.symbols, candidates, steps, self._arrays["trie"])
        jump_shape = (tables.model.jump_bits, tables.model.jump_depth)
        if tables.model.kind == t.WORD_PIECE:
            limits = (tables.model.second_root, tables.model.longest_word, tables.model.second_root >= 0)
            match.match_word_pieces(*common, jumps, *limits, *jump_shape)
            return
        match.match_longest(*common, jumps, *jump_shape)
        if tables.model.kind == t.BPE:
            self._merge(stream, candidates, steps)
        if tables.model.second_root >= 0:
            match.match_whole_words(*common, tables.model.second_root)

    def _merge(self, stream: Stream, candidates: Tensor, steps: Tensor) -> None:
        tables, pieces = self._tables, self._arrays["pieces"]
        firsts = torch.empty_like(candidates)
        merges.guess_firsts(stream.size, stream.symbols, candidates, firsts)
        tiles = stream.size // merges.settle.tile.size
        stale = steps.new_zeros((_MERGE_ROUNDS + 1, tiles), dtype=torch.int8)
        stale[0].fill_(1)
        model = (
            pieces,
            self._arrays["pairs"],
            tables.model.pair_bits,
            tables.letter_count,
            tables.model.longest_token,
            tiles,
        )
        for turn in range(_MERGE_ROUNDS):
            merges.settle(stream.size, candidates, firsts, stale[turn], stale[turn + 1], *model, False)
        merges.settle(1, candidates, firsts, stale[-1], stale[-1], *model, True)
        merges.name_pieces(stream.size, candidates, steps, firsts, pieces, self._arrays["piece_ids"])

    def _collect(
        self, stream: Stream, candidates: Tensor, steps: Tensor, texts: int
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        tables = self._tables
        # Larger blocks keep the table of exits small where tokens are very long.
        block_size = _BLOCK if tables.model.longest_token <= 512 else 8 * _BLOCK
        blocks = stream.size // block_size
        exits = steps.new_empty((blocks, tables.model.longest_token))
        chain.find_block_exits(exits.numel(), exits, steps, blocks, block_size, tables.model.longest_token)
        entries = _entries(exits)
        tallies, text_ends = (steps.new_empty(size, dtype=torch.int64) for size in (blocks, texts))
        ids = torch.empty_like(candidates)
        offsets = None if stream.offsets is None else torch.full_like(stream.offsets, 2**62)
        arguments = (
            *(
                entries,
                stream.symbols,
                tallies if stream.offsets is None else stream.offsets,
                candidates,
                steps,
            ),
            *(ids, tallies if offsets is None else offsets, text_ends),
            *(blocks, block_size, tables.model.unk_id, int(tables.model.fuse_unk)),
        )
        chain.collect(blocks, tallies, *arguments, False, False)
        chain.collect(blocks, tallies.cumsum(0), *arguments, True, offsets is not None)
        return ids, offsets, text_ends


def _entries(exits: Tensor) -> Tensor:
    """Where the walk from the start of the stream enters each of the members whose exits are given."""
    members, reach = exits.shape
    groups = -(-members // chain.GROUP.value)
    entries = group_entries = exits.new_empty(members)
    if groups > 1:
        group_exits = exits.new_empty((groups, reach))
        chain.find_group_exits(groups * reach, group_exits, exits, members, reach)
        group_entries = _entries(group_exits)
    chain.hand_down_entries(groups, entries, group_entries, exits, members, reach)
    return entries
