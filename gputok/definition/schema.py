"""Which JSON `tokenizers` reads as a tokenizer, and as which components.

A file that it rejects has no ids to match, so gputok rejects it too. A *shape* below is a type, a set of
allowed strings, a dict of fields (others are ignored), a list of one item's shape, a tuple, or one of the
classes here.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from gputok.definition.fields import JSON_NAMES, Node, checked
from gputok.errors import UnsupportedTokenizerError

Stage = Literal["normalizer", "pre_tokenizer", "post_processor", "decoder", "model"]


@dataclass(frozen=True)
class Optional:
    """A field that may be absent, and also null if it is `nullable`."""

    shape: Any
    nullable: bool = True


@dataclass(frozen=True)
class Choice:
    """An object with exactly one of these keys, or one of the bare `names`."""

    shapes: dict[str, Any]
    names: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Values:
    """An object whose values all have one shape."""

    shape: Any


# Ranges of integers.
_ID, _SIZE = range(2**32), range(2**64)
_CHARACTER = object()
_SIDES = {"Left", "Right"}
_BEHAVIORS = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"}
_PATTERN = Choice({"String": str, "Regex": str})
_FLAG = Optional(bool)
_BYTE_LEVEL = {"add_prefix_space": bool, "trim_offsets": bool, "use_regex": Optional(bool, nullable=False)}
_METASPACE = {
    "replacement": _CHARACTER,
    "add_prefix_space": _FLAG,
    "prepend_scheme": Optional({"always", "first", "never"}, nullable=False),
    "split": _FLAG,
}
_REPLACE = {"pattern": _PATTERN, "content": str}
_BERT_PROCESSING = {"sep": (str, _ID), "cls": (str, _ID)}
_TEMPLATE = [
    Choice({"Sequence": {"id": {"A", "B"}, "type_id": _ID}, "SpecialToken": {"id": str, "type_id": _ID}})
]

# The components that have fields.
_COMPONENTS: dict[Stage, dict[str, Node]] = {
    "normalizer": {
        "BertNormalizer": dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], bool)
        | {"strip_accents": _FLAG},
        "Strip": {"strip_left": bool, "strip_right": bool},
        "Sequence": {"normalizers": list},
        "Precompiled": {"precompiled_charsmap": str},
        "Replace": _REPLACE,
        "Prepend": {"prepend": str},
    },
    "pre_tokenizer": {
        "ByteLevel": _BYTE_LEVEL,
        "CharDelimiterSplit": {"delimiter": _CHARACTER},
        "Metaspace": _METASPACE,
        "Sequence": {"pretokenizers": list},
        "Split": {"pattern": _PATTERN, "behavior": _BEHAVIORS, "invert": bool},
        "Punctuation": {"behavior": Optional(_BEHAVIORS, nullable=False)},
        "Digits": {"individual_digits": bool},
        "FixedLength": {"length": Optional(_SIZE, nullable=False)},
    },
    "post_processor": {
        "RobertaProcessing": _BERT_PROCESSING | {"trim_offsets": bool, "add_prefix_space": bool},
        "BertProcessing": _BERT_PROCESSING,
        "ByteLevel": _BYTE_LEVEL,
        "TemplateProcessing": {
            "single": _TEMPLATE,
            "pair": _TEMPLATE,
            "special_tokens": Values({"id": str, "ids": [_ID], "tokens": [str]}),
        },
        "Sequence": {"processors": list},
    },
    "decoder": {
        "BPEDecoder": {"suffix": str},
        "ByteLevel": _BYTE_LEVEL,
        "WordPiece": {"prefix": str, "cleanup": bool},
        "Metaspace": _METASPACE,
        "CTC": {"pad_token": str, "word_delimiter_token": str, "cleanup": bool},
        "Sequence": {"decoders": list},
        "Replace": _REPLACE,
        "Strip": {"content": _CHARACTER, "start": _SIZE, "stop": _SIZE},
    },
    # Each model's parser checks its vocabulary and merges, which are too large to walk twice.
    "model": {
        "BPE": {"vocab": dict, "merges": list, "dropout": Optional(float)}
        | dict.fromkeys(["unk_token", "continuing_subword_prefix", "end_of_word_suffix"], Optional(str))
        | dict.fromkeys(["fuse_unk", "byte_fallback", "ignore_merges"], _FLAG),
        "WordPiece": {
            "vocab": dict,
            "unk_token": str,
            "continuing_subword_prefix": str,
            "max_input_chars_per_word": _SIZE,
        },
        "WordLevel": {"vocab": dict, "unk_token": str},
        "Unigram": {
            "vocab": list,
            "unk_id": Optional(_SIZE),
            "byte_fallback": Optional(bool, nullable=False),
        },
    },
}
# Old files name these wrongly or not at all. `tokenizers` then takes the first whose fields are there.
_KNOWN_BY_FIELDS: dict[Stage, tuple[str, ...]] = {
    "normalizer": tuple(_COMPONENTS["normalizer"]),
    "pre_tokenizer": (),
    "post_processor": ("RobertaProcessing", "BertProcessing", "TemplateProcessing"),
    "decoder": ("BPEDecoder", "WordPiece", "CTC", "Replace", "Strip"),
    "model": tuple(_COMPONENTS["model"]),
}
_WITHOUT_FIELDS: dict[Stage, set[str]] = {
    "normalizer": {"StripAccents", "NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Nmt", "ByteLevel"},
    "decoder": {"Fuse", "ByteFallback"},
}
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_DOCUMENT = {
    "version": Optional({"1.0"}, nullable=False),
    "truncation": Optional(
        {
            "direction": Optional(_SIDES, nullable=False),
            "max_length": _SIZE,
            "strategy": {"LongestFirst", "OnlyFirst", "OnlySecond"},
            "stride": _SIZE,
        }
    ),
    "padding": Optional(
        {
            "strategy": Choice({"Fixed": _SIZE}, frozenset({"BatchLongest"})),
            "direction": _SIDES,
            "pad_to_multiple_of": Optional(_SIZE),
            "pad_id": _ID,
            "pad_type_id": _ID,
            "pad_token": str,
        }
    ),
    "added_tokens": Optional(
        [{"id": _ID, "content": str} | dict.fromkeys(TOKEN_FLAGS, bool)], nullable=False
    ),
    "model": dict,
}


def checked_root(document: object) -> Node:
    """The document, checked apart from its components."""
    root = checked(document, dict, "a tokenizer file")
    if extra := [key for key in root if key not in _DOCUMENT and key not in _COMPONENTS]:
        raise UnsupportedTokenizerError(
            f"the tokenizer file has the top-level keys {extra!a:.200}, so `tokenizers` rejects it. They are "
            "meant for the model's own code, which may cut text in another way: use Tokenizer.from_vocab"
        )
    _require(root, _DOCUMENT, "the tokenizer")
    return root


def checked_steps(component: object, stage: Stage) -> Iterator[Node]:
    """The checked steps of a component, with each Sequence opened and each "type" spelled as it is today."""
    pending = [] if component is None else [component]
    while pending:
        node = recognised(checked(pending.pop(), dict, f'a step of "{stage}"'), stage)
        if node["type"] == "Sequence":
            pending += reversed(node[next(iter(_COMPONENTS[stage]["Sequence"]))])
        else:
            yield node


def recognised(node: Node, stage: Stage) -> Node:
    """The node with its proper "type". A name that nobody knows is left for the caller to refuse."""
    name, shapes = node.get("type"), _COMPONENTS[stage]
    is_known = isinstance(name, str) and (name in shapes or name in _WITHOUT_FIELDS.get(stage, ()))
    # A post-processor's fields count for more than its name, and a model's name for more than its fields.
    if stage == "post_processor" or not (is_known or (stage == "model" and "type" in node)):
        for candidate in _KNOWN_BY_FIELDS[stage]:
            if not _problem(node, shapes[candidate], ""):
                return node | {"type": candidate}
    name = checked(name, str, f'the "type" of a step of "{stage}"')
    _require(node, shapes.get(name, {}), f"the {stage} {name:.60}")
    return node


def _require(value: object, shape: Any, what: str) -> None:
    if problem := _problem(value, shape, what):
        raise UnsupportedTokenizerError(f"{problem}; `tokenizers` rejects this file too")


def _problem(value: Any, shape: Any, what: str) -> str | None:
    """The first way in which the value departs from the shape."""
    parts: list[tuple[Any, Any, str]] = []
    match shape:
        case Optional(inner, nullable):
            return None if value is None and nullable else _problem(value, inner, what)
        case dict() if isinstance(value, dict):
            for key, inner in shape.items():
                if key in value:
                    parts.append((value[key], inner, f'"{key}" of {what}'))
                elif not isinstance(inner, Optional):
                    return f'{what} needs "{key}"'
        case Values(inner) if isinstance(value, dict):
            parts = [(item, inner, f"{key!a:.60} in {what}") for key, item in value.items()]
        case Choice(shapes) if isinstance(value, dict) and len(value) == 1 and value.keys() <= shapes.keys():
            parts = [(item, shapes[key], f'"{key}" of {what}') for key, item in value.items()]
        case list([inner]) if isinstance(value, list):
            parts = [(item, inner, f"an item of {what}") for item in value]
        case tuple() if isinstance(value, list) and len(value) == len(shape):
            parts = [(item, inner, f"an item of {what}") for item, inner in zip(value, shape, strict=True)]
        case _ if not _fits(value, shape):
            return f"{what} must be {_described(shape)}, not {value!a:.60}"
    return next(filter(None, (_problem(*part) for part in parts)), None)


def _fits(value: object, shape: Any) -> bool:
    """For the shapes without parts."""
    match shape:
        case range():
            return type(value) is int and value in shape
        case set(names) | Choice(names=names):
            return isinstance(value, str) and value in names
        case type():
            return type(value) in (int, float) if shape is float else isinstance(value, shape)
    return shape is _CHARACTER and isinstance(value, str) and len(value) == 1


def _described(shape: Any) -> str:
    match shape:
        case range():
            return f"an integer from 0 to {shape.stop - 1:,}"
        case set():
            return " or ".join(map(repr, sorted(shape)))
        case Choice(shapes, names):
            return " or ".join([*map(repr, names), *(f'{{"{key}": ...}}' for key in shapes)])
        case tuple():
            return f"a list of {len(shape)} items"
        case list() | dict() | Values():
            return "a list" if isinstance(shape, list) else "an object"
    return JSON_NAMES.get(shape, "one character")
