"""Telling users about lost characters (an error under `strict`, else one warning) and overlong rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gputok.encoding.audit import FAULTS, Auditor
from gputok.encoding.fixes import has_capitals
from gputok.errors import UnknownCharacterError, warn
from gputok.kernels import tables as t
from gputok.kernels.native.backend import NativeTokens
from gputok.kernels.tables import Tables

_WARNED_OF = t.LOST | t.MISCASED


def _shown(point: int) -> str:
    is_invalid = 0xDC80 <= point <= 0xDCFF
    return (
        f"the byte 0x{point & 0xFF:02X}, which is not UTF-8,"
        if is_invalid
        else f"{chr(point)!r} (U+{point:04X})"
    )


class Guard:
    def __init__(self, auditor: Auditor, tables: Tables, strict: bool) -> None:
        self._auditor, self._tables, self.strict = auditor, tables, strict
        # The flags to watch in bytes, and in text. After the warning, text runs at full speed again.
        self.byte_flags = tables.possible_flags & FAULTS * strict
        self.text_flags = self.byte_flags if strict else tables.possible_flags & _WARNED_OF
        self._has_warned_of_length = False

    def check_length(self, length: int, model_max_length: int) -> None:
        if length > model_max_length and not self._has_warned_of_length:
            self._has_warned_of_length = True
            warn(
                f"a row has {length} tokens, more than the model_max_length of {model_max_length}, so the "
                "model may fail on it. Pass truncation=True to cut it. This tokenizer will not warn again."
            )

    def check(
        self, tokens: NativeTokens, numbers: Sequence[int], texts: Sequence[object], pairs: int
    ) -> None:
        """`tokens` are those of the texts with these `numbers` in the batch. `texts` is empty for spans."""
        for faults in self._auditor.faults(tokens, self.text_flags):
            worthy = faults.is_dropped | (
                self._tables.scan.byte_entries[np.minimum(faults.points, 128)] & t.MISCASED != 0
            )
            for at in np.flatnonzero(worthy | self.strict)[:1]:
                number, point = numbers[faults.rows[at]], int(faults.points[at])
                in_str = bool(texts) and isinstance(texts[number], str)
                position = int((faults.character_positions if in_str else faults.byte_positions)[at])
                side, row = divmod(number, pairs) if pairs else (0, number)
                fate = "is dropped" if faults.is_dropped[at] else "becomes the unknown token"
                among_capitals = has_capitals(tokens.core.text_bytes(int(faults.rows[at])))
                fix = self._auditor.fixes.for_character(chr(point), among_capitals)
                remedy = f"load the tokenizer with {fix.describe()} to keep it, and " if fix else ""
                message = (
                    f"{_shown(point)} at row {row}{' of text_pair' * side}, position {position} {fate}; "
                    f"{remedy}audit(texts) counts all such characters"
                )
                if self.strict:
                    raise UnknownCharacterError(message, row, position, chr(point))
                self.text_flags = 0
                warn(f"{message}. This tokenizer will not warn again.")
                return
