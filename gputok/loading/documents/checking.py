"""The shape of a document from outside, as far as loading looks into it. The parser checks the rest."""

from __future__ import annotations

from typing import Any

from gputok.loading.documents.building import SEQUENCE_KEYS, Json
from gputok.loading.documents.portable import from_portable


def checked_document(document: Json, origin: str) -> Json:
    """The document, with the steps that gputok wrote out for `tokenizers` restored to its own."""

    def require(holds: bool, problem: str) -> None:
        if not holds:
            raise ValueError(f"{origin} is not a valid tokenizer.json: {problem}")

    model = document.get("model")
    if not isinstance(model, dict):
        raise ValueError(
            f"{origin} has no 'model' object, so it is not a tokenizer.json. "
            "If it is one of several tokenizer files, pass their folder to from_pretrained"
        )
    require(
        isinstance(model.get("vocab"), dict) or _is_scored(model.get("vocab")),
        "'model.vocab' must map tokens to ids, or list tokens with their scores",
    )
    added = document.get("added_tokens") or []
    require(
        _is_list_of_objects(added) and all(isinstance(token.get("content"), str) for token in added),
        "'added_tokens' must be a list of objects, each with a 'content' string",
    )
    for key in ("normalizer", "pre_tokenizer", "post_processor", "decoder", "padding", "truncation"):
        require(isinstance(document.get(key), dict | None), f"{key!r} must be an object or null")
    for stage, key in SEQUENCE_KEYS.items():
        pending = [document.get(stage) or {}]
        while pending:
            step = pending.pop()
            if step.get("type") == "Sequence":
                require(_is_list_of_objects(step.get(key)), f"a Sequence needs a list of {key!r}")
                pending += step[key]
    return from_portable(document)


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _is_scored(vocab: Any) -> bool:
    return isinstance(vocab, list) and all(
        isinstance(entry, list) and len(entry) == 2 and isinstance(entry[0], str) for entry in vocab
    )
