"""The few things that transformers takes from a SentencePiece model file.

The file is a protocol buffer. Reading so little of it by hand saves two dependencies.
"""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gputok.loading.files.reading import read_bytes

# Field numbers in sentencepiece_model.proto: of the model, of a piece, of its trainer and of its normalizer.
_PIECE, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _KIND = 1, 2, 3
_ALGORITHM, _UNK_ID = 3, 40
_CHARACTER_MAP = 2
_CONTROL_KIND, _BPE_ALGORITHM = 3, 2
# The wire types: a number of varying length, bytes with a length before them, and two of fixed size.
_NUMBER, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class SentencePieceModel(NamedTuple):
    # Each is [text, score], as in a tokenizer.json.
    pieces: list[list[Any]]
    control_pieces: list[str]
    unk_id: int
    # For the Precompiled normalizer, in base64. Empty if there is none.
    character_map: str
    is_bpe: bool = False


def read_sentencepiece(file: Path) -> SentencePieceModel:
    content = read_bytes(file)
    if content.startswith(b"version https://git-lfs"):
        raise ValueError(f"{file} is a Git LFS pointer; run `git lfs pull`")
    try:
        return _model(content)
    except (AttributeError, IndexError, KeyError, TypeError, UnicodeDecodeError, struct.error) as error:
        raise ValueError(f"{file} is not a whole SentencePiece model: download it again") from error


def _model(content: bytes) -> SentencePieceModel:
    fields = list(_fields(content))
    pieces = [dict(_fields(value)) for number, value in fields if number == _PIECE]
    # These two stand last, so a file that was cut short lacks them.
    trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (_TRAINER, _NORMALIZER))
    return SentencePieceModel(
        [[piece[_TEXT].decode(), *struct.unpack("<f", piece.get(_SCORE, bytes(4)))] for piece in pieces],
        [piece[_TEXT].decode() for piece in pieces if piece.get(_KIND) == _CONTROL_KIND],
        trainer.get(_UNK_ID, 0),
        base64.b64encode(normalizer.get(_CHARACTER_MAP, b"")).decode(),
        trainer.get(_ALGORITHM) == _BPE_ALGORITHM,
    )


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with its value as an integer or as bytes."""
    at = 0
    while at < len(message):
        key, at = _number(message, at)
        number, wire_type = divmod(key, 8)
        if wire_type == _NUMBER:
            value, at = _number(message, at)
            yield number, value
            continue
        size, at = _number(message, at) if wire_type == _BYTES else (_FIXED_SIZES[wire_type], at)
        if at + size > len(message):
            raise IndexError("a field runs past the end")
        yield number, message[at : at + size]
        at += size


def _number(message: bytes, at: int) -> tuple[int, int]:
    """Seven bits a byte, the lowest first. Returns the number and the place after it."""
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise IndexError("a number does not end")
