"""Part of split: the passes of regular expressions. `PatternTables` in tables.py has the layout.

Each automaton of a pass reads the whole stream as one text, which blocks.py cuts up: every block is first
walked from every state, and then again from the true one. So the work is the stream times the states.

An automaton's `inputs` are int16, parallel to the stream: the row of its table, and RESTART where it goes
back to state 0 before that letter, because an earlier pass has cut there.
"""

import torch
import triton.language as tl
from torch import Tensor

from gputok.kernels import tables
from gputok.kernels.device import upload_for_good
from gputok.kernels.triton.blocks import block_size_for, find_entries
from gputok.kernels.triton.common import SYMBOL, any_of, tile_positions
from gputok.kernels.triton.launch import device_function, kernel
from gputok.kernels.triton.stream import WORD_START, Stream, separator

LATER_BYTE = tl.constexpr(tables.LATER_BYTE)
BYTE_CLASSES = tl.constexpr(tables.BYTE_CLASSES)
CUTS = tl.constexpr(tables.CUTS)
REMOVES = tl.constexpr(tables.REMOVES)
STATE_SHIFT = tl.constexpr(tables.STATE_SHIFT)
RESTART = tl.constexpr(1 << 14)
# What stands for a first byte without its later ones.
INVALID_BYTE = tl.constexpr(0xDC80)


class Patterns:
    def __init__(self, patterns: tables.PatternTables, letter_count: int, device: torch.device) -> None:
        self._passes: list[list[int]] = patterns.passes.tolist()
        self._letter_count = letter_count
        self._letter_classes = upload_for_good(patterns.letter_classes, device)
        self._point_classes = upload_for_good(patterns.point_classes, device)
        self._transitions = upload_for_good(patterns.transitions, device)

    def apply(self, stream: Stream, passes: slice) -> None:
        """Sets WORD_START where the passes cut, and puts the separator where they remove."""
        for backward, backward_states, forward, forward_states in self._passes[passes]:
            inputs = stream.symbols.new_empty(stream.size, dtype=torch.int16)
            classify_kernel(
                stream.size,
                inputs=inputs,
                symbols=stream.symbols,
                letter_classes=self._letter_classes,
                point_classes=self._point_classes,
                letter_count=self._letter_count,
            )
            self._run(stream, inputs, self._transitions[backward:], backward_states, is_backward=True)
            self._run(stream, inputs, self._transitions[forward:], forward_states, is_backward=False)

    def _run(self, stream: Stream, inputs: Tensor, table: Tensor, states: int, is_backward: bool) -> None:
        block_size = block_size_for(states)
        blocks = stream.size // block_size
        walk = {
            "inputs": inputs,
            "table": table,
            "states": states,
            "blocks": blocks,
            "block_size": block_size,
            "BACKWARD": is_backward,
        }
        exits = inputs.new_empty((blocks, states))
        find_exit_states_kernel(exits.numel(), exits=exits, **walk)
        run_automaton_kernel(
            blocks,
            symbols=stream.symbols,
            entries=find_entries(exits),
            letter_count=self._letter_count,
            **walk,
        )


@device_function
def class_of(letter_classes: tl.tensor, symbol: tl.tensor, letter_count: tl.tensor) -> tl.tensor:
    return tl.load(letter_classes + tl.minimum(symbol & SYMBOL, letter_count.to(tl.int32)))


@kernel(1024, warps=4, aligned=("inputs", "symbols"), registers=64)
def classify_kernel(
    inputs: tl.tensor,
    symbols: tl.tensor,
    letter_classes: tl.tensor,
    point_classes: tl.tensor,
    letter_count: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """Writes the backward automaton's `inputs`. Under ByteLevel, a first byte gets its character's class."""
    at = tile_positions(TILE)
    kind = class_of(letter_classes, tl.load(symbols + at), letter_count)
    lead = kind - BYTE_CLASSES
    if any_of(lead >= 0):
        width = 2 + (lead >= 0xE0).to(tl.int32) + (lead >= 0xF0).to(tl.int32)
        point, is_valid = lead & (0x7F >> width), lead >= 0xC0
        for later in tl.static_range(1, 4):
            byte = class_of(letter_classes, tl.load(symbols + at + later), letter_count) - BYTE_CLASSES
            point = tl.where(later < width, point << 6 | byte & 0x3F, point)
            is_valid &= (later >= width) | (byte >> 6 == 2)
        point = tl.where(is_valid, tl.minimum(point, 0x10FFFF), INVALID_BYTE)
        of_point = tl.load(point_classes + point, lead >= 0xC0, other=LATER_BYTE).to(tl.int32)
        kind = tl.where(lead >= 0, of_point, kind)
    ends_word = tl.load(symbols + at + 1) & WORD_START != 0
    tl.store(inputs + at, (kind | tl.where(ends_word, RESTART, 0)).to(tl.int16))


@device_function
def first_position(
    block: tl.tensor, blocks: tl.tensor, block_size: tl.tensor, BACKWARD: tl.constexpr
) -> tl.tensor:
    """Blocks are numbered in the order in which the automaton reads them."""
    return (blocks - block) * block_size - 1 if BACKWARD else block * block_size


@device_function
def transition(
    inputs: tl.tensor, table: tl.tensor, states: tl.tensor, state: tl.tensor, real: tl.tensor
) -> tl.tensor:
    read = tl.load(inputs, real, other=0).to(tl.int32)
    row = (read & (RESTART - 1)) * states.to(tl.int32)
    return tl.load(table + row + tl.where(read & RESTART != 0, 0, state))


@kernel(128, warps=2, interpreted_size=32768)
def find_exit_states_kernel(
    exits: tl.tensor,
    inputs: tl.tensor,
    table: tl.tensor,
    states: tl.int64,
    blocks: tl.int64,
    block_size: tl.int64,
    BACKWARD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A lane for each `exits[block, state]` reads the block from that state, and writes the last state."""
    walk = tile_positions(TILE)
    real, state = walk < blocks * states, (walk % states).to(tl.int32)
    inputs += first_position(walk // states, blocks, block_size, BACKWARD)
    left = block_size.to(tl.int32)
    while left > 0:
        for step in tl.static_range(4):
            state = transition(inputs + (-step if BACKWARD else step), table, states, state, real)
            state = state if BACKWARD else state >> STATE_SHIFT
        inputs += -4 if BACKWARD else 4
        left -= 4
    tl.store(exits + walk, state.to(tl.int16), real)


@kernel(64, warps=2, interpreted_size=1024)
def run_automaton_kernel(
    symbols: tl.tensor,
    entries: tl.tensor,
    inputs: tl.tensor,
    table: tl.tensor,
    states: tl.int64,
    blocks: tl.int64,
    block_size: tl.int64,
    letter_count: tl.int64,
    BACKWARD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A lane for each block reads it from its entry.

    Going backward, it replaces `inputs` by the forward automaton's. Going forward, it changes `symbols`.
    """
    block = tile_positions(TILE)
    real = block < blocks
    state = tl.load(entries + block, real, other=0).to(tl.int32)
    at = first_position(block, blocks, block_size, BACKWARD)
    left = block_size.to(tl.int32)
    while left > 0:
        taken = transition(inputs + at, table, states, state, real)
        symbol = tl.load(symbols + at, real, other=0)
        if BACKWARD:
            state = taken
            tl.store(inputs + at, (state | tl.where(symbol & WORD_START != 0, RESTART, 0)).to(tl.int16), real)
        else:
            state = taken >> STATE_SHIFT
            symbol = tl.where(taken & REMOVES != 0, separator(letter_count), symbol | WORD_START)
            tl.store(symbols + at, symbol, real & (taken & (CUTS | REMOVES) != 0))
        at += -1 if BACKWARD else 1
        left -= 1
