"""Telling users about lost characters (an error under `strict`, else one warning) and overlong rows.

Some tokenizers fail on a text by their own rules, whatever `strict` says. That is found here too.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gputok.compiler.compile import Compiled
from gputok.definition.types import Definition, Frames
from gputok.encoding.audit import FAULTS, Auditor
from gputok.encoding.fixes import Surroundings
from gputok.errors import UnknownCharacterError, warn
from gputok.kernels import tables as t
from gputok.kernels.native.backend import NativeBackend, NativeTokens

_WARNED_OF = t.LOST | t.MISCASED


def _shown(point: int) -> str:
    is_invalid = 0xDC80 <= point <= 0xDCFF
    return (
        f"the byte 0x{point & 0xFF:02X}, which is not UTF-8,"
        if is_invalid
        else f"{chr(point)!r} (U+{point:04X})"
    )


def _row_name(number: int, pairs: int) -> str:
    return f"row {number - pairs} of text_pair" if 0 < pairs <= number else f"row {number}"


class Guard:
    def __init__(
        self, auditor: Auditor, definition: Definition, compiled: Compiled, host: NativeBackend, strict: bool
    ) -> None:
        self._auditor, self._tables, self.strict = auditor, compiled.tables, strict
        self._host, self._scan_on_host = host, compiled.scan_on_host
        frames = definition.pre_tokenizer.frames
        self._fails_on_unknown = definition.model.fails_on_unknown
        self._whole_frames = frames if frames and frames.tail == "error" else None
        # Watching for UNKNOWN has every back end look at what split and the model did.
        self._fatal = FAULTS if self._whole_frames else t.UNKNOWN * self._fails_on_unknown
        self._reported = self._tables.possible_flags & (FAULTS if strict else _WARNED_OF)
        # The flags to watch in bytes, and in text. After the warning, text runs at full speed again.
        self.byte_flags = self._reported * strict | self._fatal
        self.text_flags = self._reported | self._fatal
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
        if self._whole_frames:
            for at, text in tokens.texts_raising(t.LOST).items():
                self._require_whole_frames(text, self._whole_frames, _row_name(numbers[at], pairs))
        if self._fails_on_unknown:
            for at, text in tokens.texts_raising(t.UNKNOWN).items():
                self._require_known(
                    text, numbers[at], pairs, bool(texts) and isinstance(texts[numbers[at]], str)
                )
        for faults in self._auditor.faults(tokens, self._reported if texts or self.strict else 0):
            worthy = faults.is_dropped | (
                self._tables.scan.byte_entries[np.minimum(faults.points, 128)] & t.MISCASED != 0
            )
            for at in np.flatnonzero(worthy | self.strict)[:1]:
                number, point = numbers[faults.rows[at]], int(faults.points[at])
                in_str = bool(texts) and isinstance(texts[number], str)
                position = int((faults.character_positions if in_str else faults.byte_positions)[at])
                fate = "is dropped" if faults.is_dropped[at] else "becomes the unknown token"
                around = Surroundings.of(tokens.core.text_bytes(int(faults.rows[at])))
                fix = self._auditor.fixes.for_character(chr(point), around)
                remedy = f"load the tokenizer with {fix.describe()} to keep it, and " if fix else ""
                message = (
                    f"{_shown(point)} at {_row_name(number, pairs)}, position {position} {fate}; "
                    f"{remedy}audit(texts) counts all such characters"
                )
                if self.strict:
                    raise UnknownCharacterError(
                        message, number % pairs if pairs else number, position, chr(point)
                    )
                self._reported, self.text_flags = 0, self._fatal
                warn(f"{message}. This tokenizer will not warn again.")
                return

    def _require_whole_frames(self, text: bytes, frames: Frames, row_name: str) -> None:
        symbols, _ = self._scan_on_host(text)
        added = np.flatnonzero(symbols >= self._tables.letter_count)
        for length in (np.diff(added, prepend=-1, append=len(symbols)) - 1).tolist():
            if length and (length < frames.size or (length - frames.size) % frames.stride):
                raise ValueError(
                    f"{row_name} has a sequence of {length} characters, and this tokenizer takes only whole "
                    f"pieces of {frames.size}: its length must be a multiple of {frames.stride}"
                )

    def _require_known(self, text: bytes, number: int, pairs: int, in_str: bool) -> None:
        _, ids, offsets = self._host.flat_tokens((text,), offsets=True)
        assert offsets is not None
        for begin, end in offsets[ids == self._tables.model.unk_id][:1].tolist():
            piece = text[begin:end].decode(errors="surrogateescape")
            position = len(text[:begin].decode()) if in_str else begin
            fix = self._auditor.fixes.for_character(piece[0], Surroundings.of(text))
            raise UnknownCharacterError(
                f"{piece!a:.60} at {_row_name(number, pairs)}, position {position} is not in the vocabulary, "
                "which has no unknown token" + (f"; load the tokenizer with {fix.describe()}" if fix else ""),
                number % pairs if pairs else number,
                position,
                piece[0],
            )
