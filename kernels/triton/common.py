"""Constants in the form that kernels can read, and the device functions that several stages use."""

import triton.language as tl

from gputok.kernels import contract, tables, tensor_backend
from gputok.kernels.triton.launch import device_function

SYMBOL = tl.constexpr(tables.SYMBOL)
SILENT = tl.constexpr(tables.SILENT)
SEQUENTIAL = tl.constexpr(tables.SEQUENTIAL)
CONTEXT = tl.constexpr(tables.CONTEXT)
BYTEWISE = tl.constexpr(tables.BYTEWISE)
STARTS_ADDED = tl.constexpr(tables.STARTS_ADDED)
IN_RUN = tl.constexpr(tables.IN_RUN)
WORD_CHARACTER = tl.constexpr(tables.WORD_CHARACTER)
SPACE_CHARACTER = tl.constexpr(tables.SPACE_CHARACTER)
SINGLE_WORD = tl.constexpr(tables.SINGLE_WORD)
STRIPS_LEFT = tl.constexpr(tables.STRIPS_LEFT)
STRIPS_RIGHT = tl.constexpr(tables.STRIPS_RIGHT)

IDS = tl.constexpr(contract.IDS)
OFFSETS = tl.constexpr(contract.OFFSETS)
FIRST_TEXT = tl.constexpr(contract.FIRST_TEXT)
FIRST_SKIP = tl.constexpr(contract.FIRST_SKIP)
FIRST_KEEP = tl.constexpr(contract.FIRST_KEEP)
SECOND_TEXT = tl.constexpr(contract.SECOND_TEXT)
SECOND_SKIP = tl.constexpr(contract.SECOND_SKIP)
SECOND_KEEP = tl.constexpr(contract.SECOND_KEEP)
ROW_END = tl.constexpr(contract.ROW_END)
PLAN_COLUMNS = tl.constexpr(contract.PLAN_COLUMNS)

SOURCES = tl.constexpr(tensor_backend.SOURCES)
STATES = tl.constexpr(tensor_backend.STATES)
REVERSED = tl.constexpr(tensor_backend.REVERSED)
DIRECT = tl.constexpr(tensor_backend.DIRECT)
STORED = tl.constexpr(tensor_backend.STORED)
FLAGGED = tl.constexpr(tensor_backend.FLAGGED)


@device_function
def any_of(condition: tl.tensor) -> tl.tensor:
    return tl.max(condition.to(tl.int32)) != 0


@device_function
def tile_positions(TILE: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)


@device_function
def trie_step(
    trie: tl.tensor, node: tl.tensor, key: tl.tensor, alive: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The child for `key`, whether there is one, and its value or -1."""
    fields = trie + node * 4
    low, high = tl.load(fields + 1, alive, other=1), tl.load(fields + 2, alive, other=0)
    child = tl.load(fields, alive, other=0) + key
    alive = alive & (low <= key) & (key <= high)
    child = tl.where(alive, child, 0)
    return child, alive, tl.load(trie + child * 4 + 3, alive, other=-1)


@device_function
def provided(mask: tl.tensor, condition: tl.tensor) -> tl.tensor:
    """`mask & condition`. The interpreter gets the type of that wrong if the condition is a scalar."""
    return tl.where(condition, mask, False)
