"""From the byte spans that kernels give to the offsets that users expect."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from gputok.compiler.unicode import contains
from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.definition.character_sets import SPACE
from gputok.definition.types import Definition
from gputok.encoding.planning import row_lengths
from gputok.kernels import contract as c
from gputok.kernels.contract import Channel, Layout, Outputs, Tokens, place_plain
from gputok.kernels.device import download, upload, upload_for_good


def _leading_spaces(token: str) -> int:
    return len(
        list(takewhile(lambda letter: letter == BYTE_CHARACTERS[32] or contains(SPACE, letter), token))
    )


def untrimmable_id(definition: Definition) -> int | None:
    """The reference trims Unigram's unknown token by the text that it stands for, which is gone by now."""
    is_trimmed = definition.post_processor.trim_offsets and definition.model.kind == "Unigram"
    return definition.model.unk_id if is_trimmed else None


class OffsetFinder:
    def __init__(self, definition: Definition) -> None:
        self._keeps_prefix_space = definition.post_processor.keeps_prefix_space
        self._spaces = np.zeros((0, 2), np.int64)
        self._untrimmable_id = untrimmable_id(definition)
        self._spaces_on: dict[torch.device, Tensor] = {}
        if definition.post_processor.trim_offsets:
            template_ids = (id for id, _ in definition.post_processor.single.fixed)
            self._spaces = np.zeros((max(definition.largest_id, *template_ids, 0) + 1, 2), np.int64)
            for token, id in definition.vocab.items():
                self._spaces[id] = _leading_spaces(token), _leading_spaces(token[::-1])

    def find(self, tokens: Tokens, layout: Layout, ids: Tensor, texts: Sequence[str | bytes]) -> Tensor:
        """Offsets into a str count characters; all others count bytes."""
        offsets = place_plain(tokens, layout, c.OFFSETS)
        wide = {
            number: text for number, text in enumerate(texts) if isinstance(text, str) and not text.isascii()
        }
        if self._untrimmable_id is not None and download((ids == self._untrimmable_id).any()):
            raise ValueError(
                "gputok cannot trim the offsets of Unigram's unknown token, as this tokenizer's trim_offsets "
                "asks: leave out return_offsets_mapping"
            )
        if not wide and not self._spaces.any():
            return offsets
        fixed = layout.before + layout.between + layout.after
        which_text = Channel(c.CONSTANT, (*[0] * fixed, 1, 2, 0), torch.int64)
        placed = tokens.place(layout, Outputs(which_text, positions=bool(self._spaces.any())))
        sides = placed.values
        numbers = _text_numbers(layout, sides)
        if wide:
            offsets = _in_characters(offsets, numbers, wide, len(texts))
        if placed.positions is not None:
            offsets = self._trimmed(offsets, ids, sides, placed.positions)
        return offsets

    def _trimmed(self, offsets: Tensor, ids: Tensor, sides: Tensor, positions: Tensor) -> Tensor:
        """Without the spaces that a token begins and ends with, as ByteLevel and Roberta trim them."""
        if ids.device not in self._spaces_on:
            self._spaces_on[ids.device] = upload_for_good(self._spaces, ids.device)
        leading, trailing = self._spaces_on[ids.device][ids.long() * (sides > 0)].unbind(-1)
        begin, end = offsets.unbind(-1)
        if self._keeps_prefix_space:
            is_first = (sides != sides.roll(1, -1)) | (positions == 0) | (begin == 0)
            leading = leading.masked_fill(is_first & (leading == 1), 0)
        begin = (begin + leading).minimum(end)
        return torch.stack([begin, (end - trailing).maximum(begin).where(end >= trailing, end)], -1)


def _text_numbers(layout: Layout, sides: Tensor) -> Tensor:
    """The text that each cell is from."""
    if layout.plan is None:
        return torch.arange(layout.rows, device=sides.device)[:, None]
    texts = layout.plan[:, [c.FIRST_TEXT, c.SECOND_TEXT]]
    if layout.packed:
        cells = row_lengths(layout.plan)
        cells[-1:] += layout.width - cells.sum()
        texts = np.repeat(texts, cells, axis=0)[None]
    else:
        texts = texts[:, None]
    first, second = upload(texts, sides.device).unbind(-1)
    return second.where(sides == 2, first)


def _in_characters(offsets: Tensor, numbers: Tensor, wide: dict[int, str], count: int) -> Tensor:
    encoded = [text.encode() for text in wide.values()]
    sizes = np.array([len(data) for data in encoded])
    bases = np.full(count, -1)
    bases[list(wide)] = np.cumsum(sizes) - sizes
    is_lead = np.frombuffer(b"".join(encoded), np.uint8) >> 6 != 2
    characters_before = upload(np.append(0, np.cumsum(is_lead)), offsets.device)
    base = upload(bases, offsets.device)[numbers][..., None]
    is_wide = base >= 0
    return (characters_before[(base + offsets) * is_wide] - characters_before[base * is_wide]).where(
        is_wide, offsets
    )
