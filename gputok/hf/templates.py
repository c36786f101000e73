"""Putting a template around ids that a script has made itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gputok.definition.types import Definition


class Slot(NamedTuple):
    id: int
    type_id: int
    is_from_template: bool


def slots(definition: Definition, first: Sequence[int], second: Sequence[int] | None) -> list[Slot]:
    template = definition.post_processor.single if second is None else definition.post_processor.pair
    if template is None:
        raise ValueError("this tokenizer has no template for pairs; pass single texts")
    in_order = (second, first) if template.second_text_leads else (first, second)
    texts = [
        [Slot(id, type_id, False) for id in (() if ids is None else ids)]
        for ids, type_id in zip(in_order, template.text_types, strict=True)
    ]
    before, between, after = (
        [Slot(id, type_id, True) for id, type_id in part]
        for part in (template.before, template.between, template.after)
    )
    return [*before, *texts[0], *between, *texts[1], *after]
