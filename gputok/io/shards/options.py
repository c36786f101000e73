"""Everything, the tokenizer aside, that decides the bytes of a corpus."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gputok.tokenizer import Tokenizer, compiled_of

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


def narrowest_type(tok: Tokenizer) -> str:
    """The smallest of Megatron's integer types that holds every id."""
    definition = compiled_of(tok).definition
    # A template may name an id that the vocabulary lacks.
    largest = max([definition.largest_id, *(token for token, _ in definition.post_processor.single.fixed)])
    return next(name for name, bits in TYPE_BITS.items() if largest < 1 << bits)


def template_ends(tok: Tokenizer, options: ShardOptions) -> tuple[list[int], list[int]]:
    """The ids that stand before and after the text in every row."""
    template = compiled_of(tok).definition.post_processor.single
    before, after = (template.before, template.between + template.after)
    if not options.add_special_tokens:
        before = after = ()
    eod = [] if options.eod_id is None else [options.eod_id]
    return [token for token, _ in before], [token for token, _ in after] + eod
