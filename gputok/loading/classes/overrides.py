"""Whether a live object runs the code of the class that gputok knows, or its subclass's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gputok.errors import UnsupportedTokenizerError

# A subclass that replaces one of these may give other ids than its base class.
FAST_METHODS = ("__call__", "encode", "_encode_plus", "_batch_encode_plus", "_switch_to_input_mode")
PYTHON_METHODS = (
    *FAST_METHODS,
    "tokenize",
    "_tokenize",
    "prepare_for_tokenization",
    "prepare_for_model",
    "convert_tokens_to_ids",
    "_convert_token_to_id",
    "build_inputs_with_special_tokens",
)
# In transformers 4 these replace the encoding methods only to check an argument first.
_ONLY_CHECKING = ("GPT2TokenizerFast", "RobertaTokenizerFast", "BartTokenizerFast", "LongformerTokenizerFast")


def base_named(tokenizer: Any, names: Sequence[str], package: str) -> type | None:
    """The nearest class of the object that has one of the names and comes from that package."""
    bases = (base for base in type(tokenizer).__mro__ if base.__module__.partition(".")[0] == package)
    return next((base for base in bases if base.__name__ in names), None)


def fast_base(tokenizer: Any) -> type | None:
    """None unless the object runs on `tokenizers`."""
    names = (*_ONLY_CHECKING, "TokenizersBackend", "PreTrainedTokenizerFast")
    return base_named(tokenizer, names, "transformers")


def require_not_overridden(tokenizer: Any, base: type, methods: tuple[str, ...]) -> None:
    for method in methods:
        if getattr(type(tokenizer), method, None) is not getattr(base, method, None):
            raise UnsupportedTokenizerError(
                f"{type(tokenizer).__name__} has its own {method}, so gputok cannot tell which ids it gives"
            )
