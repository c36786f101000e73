"""Reading a live `tokenizers` or `transformers` object, without importing either library."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from gputok.errors import UnsupportedTokenizerError
from gputok.loading import python_classes
from gputok.loading.config import FORCED_CLEAN_UP, Config, with_options
from gputok.loading.documents import TOKEN_FLAGS, Json, added_tokens, vocabulary
from gputok.loading.files import checked_document, source_of
from gputok.loading.source import ROLES, Source

_OPTIONS = (
    "padding_side",
    "truncation_side",
    "model_max_length",
    "model_input_names",
    "split_special_tokens",
    "clean_up_tokenization_spaces",
    FORCED_CLEAN_UP,
)
# A subclass that replaces one of these may give other ids than its base class.
_FAST_METHODS = ("__call__", "encode", "_encode_plus", "_batch_encode_plus", "_switch_to_input_mode")
_PYTHON_METHODS = (
    *_FAST_METHODS,
    "tokenize",
    "_tokenize",
    "prepare_for_tokenization",
    "prepare_for_model",
    "convert_tokens_to_ids",
    "_convert_token_to_id",
    "build_inputs_with_special_tokens",
)


def load_live(tokenizer: Any) -> Source:
    """A copy of the tokenizer as it is now. Later changes to the object do not reach it."""
    bases = {base.__name__: base for base in reversed(type(tokenizer).__mro__)}
    if "PreTrainedTokenizerBase" not in bases:
        if not hasattr(tokenizer, "to_str"):
            raise TypeError(
                f"from_hf takes a `tokenizers` or `transformers` tokenizer, not {type(tokenizer).__name__}. "
                "from_pretrained takes paths and names"
            )
        return source_of("tokenizers.Tokenizer", serialized(tokenizer))
    if "GputokTokenizer" in bases:
        own: Source = tokenizer.current_source()
        return own
    name = str(tokenizer.name_or_path) or type(tokenizer).__name__
    if fast_base := bases.get("TokenizersBackend") or bases.get("PreTrainedTokenizerFast"):
        _check_not_overridden(tokenizer, fast_base, _FAST_METHODS)
        # These two blocks only hold the options of the latest call.
        document = serialized(tokenizer.backend_tokenizer) | {"padding": None, "truncation": None}
        source = with_live_roles(Source(name, document), tokenizer)
    elif "EsmTokenizer" in bases and bases["EsmTokenizer"].__module__.startswith("transformers."):
        _check_not_overridden(tokenizer, bases["EsmTokenizer"], _PYTHON_METHODS)
        source = python_classes.esm_tokenizer(name, tokenizer.all_tokens, _python_config(tokenizer))
    else:
        source = _published_class(name, tokenizer)
    return with_live_options(source, tokenizer)


def with_live_options(source: Source, tokenizer: Any) -> Source:
    return with_options(source, {key: getattr(tokenizer, key, None) for key in _OPTIONS})


def with_live_roles(source: Source, tokenizer: Any) -> Source:
    roles = {role: token for role in ROLES if (token := tokenizer.special_tokens_map.get(role))}
    vocab = vocabulary(source.document)
    for role, token in roles.items():
        if token not in vocab:
            raise ValueError(
                f"the tokenizer's {role} {token!r} is not in its vocabulary: add it with add_special_tokens"
            )
    return replace(source, roles=roles, declared_special=tuple(tokenizer.all_special_tokens))


def serialized(backend: Any) -> Json:
    if getattr(backend, "encode_special_tokens", False):
        raise UnsupportedTokenizerError("split_special_tokens (encode_special_tokens) is not supported")
    try:
        text = backend.to_str()
    except Exception as error:  # `tokenizers` raises the bare class.
        raise UnsupportedTokenizerError(
            f"the tokenizer has a component written in Python: {error}"
        ) from error
    document = checked_document(json.loads(text), "the tokenizer")
    for token in added_tokens(document):
        # A special token that is added again as a plain one is still skipped, which the JSON does not say.
        kept, skipped = (backend.decode([token["id"]], skip_special_tokens=skip) for skip in (False, True))
        token["special"] |= kept != skipped
    return document


def _check_not_overridden(tokenizer: Any, base: type, methods: tuple[str, ...]) -> None:
    for method in methods:
        if getattr(type(tokenizer), method, None) is not getattr(base, method, None):
            raise UnsupportedTokenizerError(
                f"{type(tokenizer).__name__} has its own {method}, so gputok cannot tell which ids it gives"
            )


def _python_config(tokenizer: Any) -> Config:
    tokens = tokenizer.special_tokens_map
    return Config(
        options={},
        named={role: {"content": str(tokens[role])} if tokens.get(role) else None for role in ROLES},
        extra=[{"content": token} for token in tokenizer.all_special_tokens],
        added={
            index: {key: getattr(token, key) for key in ("content", *TOKEN_FLAGS)}
            for index, token in tokenizer.added_tokens_decoder.items()
        },
    )


def _published_class(name: str, tokenizer: Any) -> Source:
    """Forks keep these class names and change the ids, so the object is asked for a few."""
    class_name = type(tokenizer).__name__
    if class_name == "HyenaDNATokenizer":
        source = python_classes.hyenadna_tokenizer(name, _python_config(tokenizer))
        expected = [7, 8, 9, 10, 11, 6, 6, 1]
    elif class_name == "CaduceusTokenizer":
        source = python_classes.caduceus_tokenizer(name, _python_config(tokenizer))
        expected = [7, 8, 9, 10, 11, 7, 6, 1]
    else:
        raise UnsupportedTokenizerError(
            f"{class_name} is written in Python, and of such classes from_hf knows only transformers' "
            "EsmTokenizer, HyenaDNATokenizer and CaduceusTokenizer"
        )
    same_vocab = tokenizer.get_vocab().items() <= vocabulary(source.document).items()
    if not same_vocab or tokenizer.encode("ACGTNa ") != expected:
        raise UnsupportedTokenizerError(f"this {class_name} gives other ids than the published class")
    return source
