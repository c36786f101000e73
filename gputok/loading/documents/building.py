"""Building and looking into the content of a tokenizer.json. No function changes its arguments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from gputok.definition.schema import TOKEN_FLAGS

Json = dict[str, Any]
Stage = Literal["normalizer", "pre_tokenizer"]
SEQUENCE_KEYS: dict[Stage, str] = {"normalizer": "normalizers", "pre_tokenizer": "pretokenizers"}
_TEXTS = ("$A", "$B")
# Steps of gputok's own: several replacements at once, longest match as a model, and overlapping pieces.
SUBSTITUTE, GREEDY, FRAMES = "gputok.Substitute", "gputok.Greedy", "gputok.Frames"
# As a model's unknown token. No vocabulary has it, so an unknown piece raises, in `tokenizers` too.
NO_UNKNOWN = "gputok.NoUnknown"


def new_document(model: Json, added: Iterable[Json] = (), **components: Json | None) -> Json:
    stages = dict.fromkeys(("normalizer", "pre_tokenizer", "post_processor", "decoder")) | components
    empty: Json = {"version": "1.0", "truncation": None, "padding": None, "added_tokens": []}
    return with_added_tokens(empty | stages | {"model": model}, added)


def numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens)}


def bpe_model(vocab: dict[str, int], unk_token: str | None, merges: list[Any] | None = None) -> Json:
    return {
        "type": "BPE",
        "dropout": None,
        "unk_token": unk_token,
        "continuing_subword_prefix": None,
        "end_of_word_suffix": None,
        "fuse_unk": False,
        "byte_fallback": False,
        "ignore_merges": False,
        "vocab": vocab,
        "merges": merges or [],
    }


def word_level_model(vocab: dict[str, int], unk_token: str) -> Json:
    return {"type": "WordLevel", "vocab": vocab, "unk_token": unk_token}


def word_piece_model(vocab: dict[str, int], unk_token: str) -> Json:
    return {
        "type": "WordPiece",
        "unk_token": unk_token,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": vocab,
    }


def word_piece_decoder() -> Json:
    return {"type": "WordPiece", "prefix": "##", "cleanup": True}


def byte_level(*, add_prefix_space: bool, use_regex: bool = True) -> Json:
    options = {"add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "ByteLevel", **options}


def replace_text(literal: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"String": literal}, "content": content}


def replace_regex(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def python_whitespace_steps() -> list[Json]:
    """Before WhitespaceSplit, these make it `str.split`, which takes four more characters for whitespace."""
    return [replace_text(separator, " ") for separator in "\x1c\x1d\x1e\x1f"]


def escaped(literal: str) -> str:
    """A regular expression that matches the literal."""
    return re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", literal)


def isolate(pattern: Json) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}


def frames(size: int, stride: int, tail: Literal["letters", "none", "error"]) -> Json:
    """Overlapping pieces, which `tokenizers` cannot express. It refuses a file that holds this step."""
    return {"type": FRAMES, "size": size, "stride": stride, "tail": tail}


def template(
    vocab: Mapping[str, int],
    before: list[str],
    after: list[str],
    *,
    before_second: Iterable[str] = (),
    pairs: bool = True,
) -> Json:
    """`before`, the text, `after`. A second text follows with type id 1, and ends in `after` too."""
    single = [(piece, 0) for piece in (*before, "$A", *after)]
    second = [(piece, 1) for piece in (*before_second, "$B", *after)]
    return template_of(vocab, single, single + second if pairs else [])


def template_of(vocab: Mapping[str, int], single: list[tuple[str, int]], pair: list[tuple[str, int]]) -> Json:
    """Each piece is a token, "$A" or "$B", with its type id. With an empty `pair`, pairs are refused."""

    def written(piece: str, type_id: int) -> Json:
        if piece in _TEXTS:
            return {"Sequence": {"id": piece[1], "type_id": type_id}}
        return {"SpecialToken": {"id": piece, "type_id": type_id}}

    tokens = [piece for piece, _ in single + pair if piece not in _TEXTS]
    return {
        "type": "TemplateProcessing",
        "single": [written(*piece) for piece in single],
        "pair": [written(*piece) for piece in pair],
        "special_tokens": {
            token: {"id": token, "ids": [vocab[token]], "tokens": [token]} for token in tokens
        },
    }


def roberta_template(vocab: Mapping[str, int], cls: str, sep: str, **options: bool) -> Json:
    return {"type": "RobertaProcessing", "sep": [sep, vocab[sep]], "cls": [cls, vocab[cls]], **options}


def added_token(content: str, **flags: bool) -> Json:
    """An added token without its id. As in `tokenizers`, only a special one is matched raw by default."""
    defaults = dict.fromkeys(TOKEN_FLAGS, False) | {"normalized": not flags.get("special", False)}
    return {"content": content, **defaults, **flags}


def special_tokens(contents: Iterable[str]) -> list[Json]:
    return [added_token(content, special=True) for content in contents]


def added_tokens(document: Json) -> list[Json]:
    return document.get("added_tokens") or []


def model_vocabulary(document: Json) -> dict[str, int]:
    """The ids of the model's own tokens. A list of tokens with scores is numbered by position."""
    vocab = document["model"]["vocab"]
    return numbered(token for token, _ in vocab) if isinstance(vocab, list) else dict(vocab)


def unknown_token(document: Json) -> str | None:
    """The token that the model gives for what it does not know, if it has one."""
    model, vocab = document["model"], model_vocabulary(document)
    if "unk_id" in model:
        return next((token for token, index in vocab.items() if index == model["unk_id"]), None)
    token = model.get("unk_token")
    return token if isinstance(token, str) and token in vocab else None


def vocabulary(document: Json) -> dict[str, int]:
    """Every token's id. Like `tokenizers`, this ignores the ids written beside added tokens."""
    vocab = model_vocabulary(document)
    for token in added_tokens(document):
        if token["content"]:
            vocab.setdefault(token["content"], len(vocab))
    return vocab


def with_added_tokens(document: Json, tokens: Iterable[Json]) -> Json:
    """The document after `add_tokens`: a token that it has takes the new flags, but stays special."""
    vocab = vocabulary(document)
    present = {token["content"]: token for token in added_tokens(document)}
    changed = False
    for token in tokens:
        content = token["content"]
        old = present.get(content, {})
        flags = {flag: token[flag] for flag in TOKEN_FLAGS}
        flags["special"] = bool(flags["special"] or old.get("special"))
        if content and not flags.items() <= old.items():
            present[content] = {"id": vocab.setdefault(content, len(vocab)), "content": content, **flags}
            changed = True
    return document | {"added_tokens": list(present.values())} if changed else document


def steps_of(document: Json, stage: Stage) -> list[Json]:
    """The steps of a stage in order, with every Sequence opened."""

    def opened(component: Json | None) -> list[Json]:
        if component is None:
            return []
        if component.get("type") != "Sequence":
            return [component]
        return [step for part in component[SEQUENCE_KEYS[stage]] for step in opened(part)]

    return opened(document.get(stage))


def sequence(stage: Stage, steps: list[Json]) -> Json | None:
    if len(steps) > 1:
        return {"type": "Sequence", SEQUENCE_KEYS[stage]: steps}
    return steps[0] if steps else None
