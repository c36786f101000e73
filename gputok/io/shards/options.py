"""Everything, the tokenizer aside, that decides the bytes of a corpus."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

FormatName = Literal["megatron", "parquet", "jsonl"]
TYPE_BITS = {"uint8": 8, "uint16": 16, "int32": 31, "int64": 63}


@dataclass(frozen=True)
class ShardOptions:
    format: FormatName = "jsonl"
    # The type of the stored ids.
    dtype: str = "int64"
    # Records are cut into windows of this many characters, which start `stride` apart.
    window: int | None = None
    stride: int | None = None
    drop_short: bool = False
    add_special_tokens: bool = True
    # Appended to every row.
    eod_id: int | None = None
    # An unknown or dropped character, whitespace aside, is an error.
    strict: bool = False

    def row_ends(self, template_ends: tuple[list[int], list[int]]) -> tuple[list[int], list[int]]:
        """The ids that stand before and after the text in every row, given those of the template."""
        before, after = template_ends if self.add_special_tokens else ([], [])
        return before, after + ([] if self.eod_id is None else [self.eod_id])


def narrowest_type(largest_id: int) -> str:
    """The smallest of Megatron's integer types that holds every id."""
    return next(name for name, bits in TYPE_BITS.items() if largest_id < 1 << bits)
