"""What every way of loading produces, and all that a `Tokenizer` is made from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Side = Literal["left", "right"]
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


@dataclass(frozen=True)
class Source:
    """A tokenizer as plain data."""

    name: str
    # The content of a tokenizer.json, with `case`, `translate` and `split_every` already written into it.
    document: dict[str, Any]
    # From a name in ROLES to its token. A role that nothing fills is absent.
    roles: dict[str, str] = field(default_factory=dict)
    padding_side: Side = "right"
    truncation_side: Side = "right"
    model_max_length: int | None = None
    clean_up_tokenization_spaces: bool = False
    # When `longest_first` cuts two equally long texts to an odd total, the tokenizers that transformers
    # writes in Python give the odd slot to the first text, and `tokenizers` gives it to the second.
    ties_favor_first: bool = False
    strict: bool = False
