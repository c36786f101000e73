"""A compiled tokenizer: the arrays and integers that every back end reads.

`native/tables.h` repeats these constants, and a test keeps the two equal.

scan gives each byte an *entry*: a symbol in the low bits and flags above. A symbol below `letter_count` is
a letter, which join still has to combine; any other is the id `symbol - letter_count`. A vocabulary of single
characters has no letters and no join.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]

SYMBOL: Final = (1 << 23) - 1
SILENT: Final = 1 << 23  # The byte gives no symbol.
# A caller can watch for the next six flags, and learns which texts raised them.
UNKNOWN: Final = 1 << 24  # Not whitespace, and not in the vocabulary.
LOST: Final = 1 << 25  # Not whitespace, and dropped.
MISCASED: Final = 1 << 26  # Unknown, but known in the other case.
HOST_RULE: Final = 1 << 27  # The tables may give wrong ids for this text.
HOST_OFFSETS: Final = 1 << 28  # The ids are right, but the offsets may not be.
SEQUENTIAL: Final = 1 << 29  # Only a left-to-right pass is right for this text.
# In `byte_entries` only: the neighbours decide (UTF-8, an added token, or a run).
CONTEXT: Final = 1 << 30
# In `range_entries` only: each byte of the character takes its own entry from `byte_entries`.
BYTEWISE: Final = -1

# `byte_roles`
STARTS_ADDED: Final = 1
IN_RUN: Final = 2

# `range_kinds`
WORD_CHARACTER: Final = 1
SPACE_CHARACTER: Final = 2

# `added_rules`
SINGLE_WORD: Final = 1
STRIPS_LEFT: Final = 2
STRIPS_RIGHT: Final = 4

# `traits`. Two neighbours are one word if neither breaks towards the other and their groups are equal.
BREAK_BEFORE: Final = 1
BREAK_AFTER: Final = 2
SEPARATOR: Final = 4  # Belongs to no word.
STRIPPABLE: Final = 8
DROPPED: Final = 16  # BPE has no token for it and no unknown token.
GAP_EDGE: Final = 32  # An added token, or the end of a text.
GROUP_SHIFT: Final = 8

# `ModelTables.kind`
CHARACTERS: Final = 0
GREEDY: Final = 1
WORD_PIECE: Final = 2
BPE: Final = 3

# `frame_tail`
TAIL_WORD: Final = 0
TAIL_LETTERS: Final = 1
TAIL_NONE: Final = 2

# A pair of pieces hashes to two slots, by the high bits of its product with each of these.
PAIR_MULTIPLIERS: Final = (0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F)
PIECE_BITS: Final = 21


@dataclass(frozen=True, eq=False)
class ScanTables:
    """From bytes to symbols.

    A trie is an [N, 4] array of nodes (base, low, high, value): the child for a key from `low` to
    `high` is node `base + key`, and `value` is -1 where no token ends. Node 0 is the root.
    """

    byte_entries: Int32s  # [256]; from 128 up, for a byte that is not part of valid UTF-8
    byte_roles: Int32s  # [256]
    direct_ids: Int32s  # [256]; a text whose bytes all have one here is those ids, and the rest are -1
    range_starts: Int32s  # [R]; ascending code points, from 0
    range_entries: Int32s  # [R, 4]; an entry for each byte of a character in the range
    range_kinds: Int32s  # [R]

    added_trie: Int32s  # over bytes; the values index the next two
    added_entries: Int32s
    added_rules: Int32s
    longest_added: int
    # The flag raised when a token that strips stands beside whitespace.
    stripping_flag: int

    # `shortest_run` or more IN_RUN bytes in a row give only `run_entry`, at the last of them.
    shortest_run: int
    run_entry: int

    # Whether a character of two or three bytes may give one more symbol: its range's next entry.
    expands: bool = False


@dataclass(frozen=True, eq=False)
class SplitTables:
    """From symbols to words."""

    # [letter_count + 1]. The last letter is a GAP_EDGE, the one before it a SEPARATOR; the extra slot
    # holds the traits of every finished id.
    traits: Int32s
    plain_letters: int  # Letters below this never end a word among themselves.
    strip_left: int
    strip_right: int
    frame_size: int  # 0 without frames
    frame_stride: int
    frame_tail: int

    @property
    def frame_overlap(self) -> int:
        """The most frames that one letter can stand in."""
        return -(-self.frame_size // self.frame_stride) if self.frame_size else 1


@dataclass(frozen=True, eq=False)
class ModelTables:
    """From words to ids."""

    kind: int
    trie: Int32s  # over letters; the values are ids, or piece numbers under BPE
    # A second root, or -1: continuations under WORD_PIECE, otherwise whole words that bypass the model.
    second_root: int
    # The first `jump_depth` steps from the root at once, for letters below 2**jump_bits, first letter in the
    # low bits. Each holds (node to go on from, or 0) << 32 | (best value + 1) << 8 | its length.
    jumps: Int64s
    jump_bits: int
    jump_depth: int
    longest_token: int  # in letters
    longest_word: int  # WORD_PIECE gives up on a longer one
    unk_id: int  # -1 drops unknown letters
    fuse_unk: int

    # BPE numbers its pieces: the letters, then the merges in the order in which they apply.
    pieces: Int32s  # [P, 4]: length, longest piece that is a proper prefix (or -1), left part, right part
    piece_ids: Int32s  # [P]
    # A cuckoo table of 2**pair_bits slots: (left << PIECE_BITS | right) << PIECE_BITS | merged, or -1.
    pairs: Int64s
    pair_bits: int

    @property
    def merged_ids(self) -> Int32s:
        """The ids of the tokens that BPE merges make."""
        return self.piece_ids[self.pieces[:, 0] > 1]


@dataclass(frozen=True, eq=False)
class Tables:
    scan: ScanTables
    split: SplitTables
    model: ModelTables
    letter_count: int
    # Every watchable flag that some text can raise.
    possible_flags: int

    @property
    def scan_gives_ids(self) -> bool:
        """Whether the vocabulary is one of single characters, so that split and model do not run."""
        return self.model.kind == CHARACTERS
