"""Two of gputok's own steps, written out in steps that `tokenizers` runs, and recognised again.

The kernels would need the host for the written-out forms, so only files and `tokenizers` objects hold them.
"""

from __future__ import annotations

from collections.abc import Mapping

from gputok.loading.documents.building import (
    GREEDY,
    SUBSTITUTE,
    Json,
    escaped,
    isolate,
    replace_text,
    sequence,
    steps_of,
)

# A letter that is about to change stands behind the escape. In the text itself, the escape gets the guard.
_ESCAPE, _GUARD = "\ue000", "\ue001"
_OPENING, _CLOSING = replace_text(_ESCAPE, _ESCAPE + _GUARD), replace_text(_ESCAPE + _GUARD, _ESCAPE)


def to_portable(document: Json) -> Json:
    steps = steps_of(document, "normalizer")
    if any(map(_is_translation, steps)):
        written = [_swap(step["replacements"]) if _is_translation(step) else [step] for step in steps]
        document = document | {"normalizer": sequence("normalizer", [s for part in written for s in part])}
    if document["model"].get("type") == GREEDY:
        splits = [*filter(None, [document.get("pre_tokenizer")]), _longest_match(document["model"]["vocab"])]
        document = document | {
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
            "model": document["model"] | {"type": "WordLevel"},
        }
    return document


def from_portable(document: Json) -> Json:
    """Undoes `to_portable`. Steps that differ in any way from what it writes are left as they are."""
    steps = steps_of(document, "normalizer")
    if (restored := _with_swaps_restored(steps)) != steps:
        document = document | {"normalizer": sequence("normalizer", restored)}
    model = document["model"]
    match model.get("type"), document.get("pre_tokenizer"):
        case "WordLevel", {"type": "Sequence", "pretokenizers": [*splits, last]}:
            if isinstance(model["vocab"], dict) and last == _longest_match(model["vocab"]):
                own = {"pre_tokenizer": sequence("pre_tokenizer", splits), "model": model | {"type": GREEDY}}
                return document | own
    return document


def _is_translation(step: Json) -> bool:
    return step.get("type") == SUBSTITUTE and "".join(step["replacements"]).isascii()


def _swap(moves: Mapping[str, str]) -> list[Json]:
    marking = [replace_text(old, _ESCAPE + old) for old in moves]
    return [_OPENING, *marking, *(replace_text(_ESCAPE + old, new) for old, new in moves.items()), _CLOSING]


def _with_swaps_restored(steps: list[Json]) -> list[Json]:
    restored: list[Json] = []
    moves: dict[str, str] = {}
    start = 0
    for step in steps:
        restored.append(step)
        if step == _OPENING:
            start, moves = len(restored) - 1, {}
        elif step == _CLOSING and len(restored) - start == 2 * len(moves) + 2:
            if restored[start:] == _swap(moves):
                restored[start:] = [{"type": SUBSTITUTE, "replacements": moves}]
            moves = {}
        else:
            match step:
                case {"pattern": {"String": str(marked)}, "content": str(new)}:
                    if len(marked) == 2 and len(new) == 1 and (marked[1] + new).isascii():
                        moves[marked[1]] = new
    return restored


def _longest_match(vocab: Mapping[str, int]) -> Json:
    """Isolates the longest entry at each position, which leaves each run of other characters as one word."""
    entries = sorted(filter(None, vocab), key=lambda entry: (-len(entry), entry))
    return isolate({"Regex": "|".join(map(escaped, entries))})
