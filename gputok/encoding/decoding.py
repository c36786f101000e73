"""Ids back to text: how each token is spelled, in tables for the native back end."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gputok.compiler.host_rules import normalized_tokens
from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.definition.types import Decoder, Definition
from gputok.errors import UnsupportedTokenizerError
from gputok.kernels.native import _native
from gputok.kernels.native.backend import chosen_isa
from gputok.kernels.tables import Int64s

_BYTE_OF = {character: byte for byte, character in enumerate(BYTE_CHARACTERS)}
_SPACING = (".", "?", "!", ",", "' ", "n't", "'m", "'s", "'ve", "'re")
_SHORT_SIZE, _LONG = 8, 255
# The steps that spell a token from nothing but its place in the row.
_SPELLED = ("Spaces", "Fuse", "BPEDecoder", "ByteLevel", "WordPiece", "Metaspace", "Replace")
_BYTE_TOKEN = re.compile("<0x[0-9A-Fa-f]{2}>")


def clean_up(text: str, contracts: bool = False) -> str:
    """Takes away the space before punctuation and English contractions."""
    for ending in _SPACING:
        if contracts and ending == "'s":
            text = text.replace(" do not", " don't")
        text = text.replace(" " + ending, ending.strip())
    return text


def _spelling(token: str, decoder: Decoder, is_first: bool, is_last: bool, plain: bool) -> bytes:
    """What one of the steps in `_SPELLED` makes of a token."""
    if decoder.kind == "ByteLevel" and all(character in _BYTE_OF for character in token):
        return bytes(_BYTE_OF[character] for character in token)
    space = "" if is_first or plain else " "
    if decoder.kind == "Spaces":
        token = space + token
    elif decoder.kind == "BPEDecoder":
        token = token.replace(decoder.text, "" if is_last or plain else " ")
    elif decoder.kind == "Metaspace":
        token = token.replace(decoder.text, "" if plain or (is_first and decoder.cleanup) else " ")
    elif decoder.kind == "Replace":
        token = token.replace(decoder.text, "" if plain and decoder.content == " " else decoder.content)
    elif decoder.kind == "WordPiece":
        token = (
            token[len(decoder.text) :] if not is_first and token.startswith(decoder.text) else space + token
        )
        token = clean_up(token, contracts=True) if decoder.cleanup and not plain else token
    return token.encode()


def _after_step(tokens: list[str], step: Decoder, plain: bool) -> list[str]:
    """One step of a decoder that the tables cannot hold."""
    if step.kind == "Strip":
        return [_stripped(token, step.text, *step.counts) for token in tokens]
    if step.kind == "ByteFallback":
        runs = groupby(tokens, lambda token: bool(_BYTE_TOKEN.fullmatch(token)))
        return [token for are_bytes, run in runs for token in (_from_bytes(run) if are_bytes else run)]
    last = len(tokens) - 1
    spelled = [_spelling(token, step, at == 0, at == last, plain) for at, token in enumerate(tokens)]
    fuses = step.kind in ("Fuse", "ByteLevel")
    return [part.decode(errors="replace") for part in ([b"".join(spelled)] if fuses else spelled)]


def _stripped(token: str, character: str, most_left: int, most_right: int) -> str:
    left, right = len(token) - len(token.lstrip(character)), len(token) - len(token.rstrip(character))
    return token[min(left, most_left) : len(token) - min(right, most_right)]


def _from_bytes(tokens: Iterable[str]) -> list[str]:
    data = bytes(int(token[3:5], 16) for token in tokens)
    try:
        return [data.decode()]
    except UnicodeDecodeError:
        return ["\ufffd"] * len(data)


class Spellings(NamedTuple):
    """In the layout of kernels/native/decode.c."""

    kept: NDArray[np.bool_]
    shorts: NDArray[np.uint8]
    text: bytes
    bounds: Int64s
    longest: int


class Detokenizer:
    def __init__(self, definition: Definition) -> None:
        self._definition, self._isa = definition, chosen_isa()
        self.tokens = {id: token for token, id in definition.model.vocab.items()}
        self.tokens |= {token.id: token.content for token in definition.added_tokens}
        self.special = {token.content for token in definition.added_tokens if token.special}
        self._kept: dict[bool, dict[int, str]] = {}
        self._spellings: dict[tuple[bool, bool], Spellings] = {}

    def decode(self, rows: object, skip_special: bool, plain: bool) -> list[str]:
        first, *more = self._definition.decoder
        if first.kind == "Refused":
            raise UnsupportedTokenizerError(
                f"this tokenizer encodes, but cannot decode: {first.text}. Use convert_ids_to_tokens"
            )
        if more or first.kind not in _SPELLED:
            return self._decode_step_by_step(rows, skip_special, plain)
        if (skip_special, plain) not in self._spellings:
            self._spellings[skip_special, plain] = self._spell(skip_special, plain)
        ids, row_ends = _flat_ids(rows)
        spellings = self._spellings[skip_special, plain]
        return _native.decode(ids, row_ends, *spellings, self._isa, torch.get_num_threads())

    def _decode_step_by_step(self, rows: object, skip_special: bool, plain: bool) -> list[str]:
        ids, row_ends = _flat_ids(rows)
        if len(ids) and not 0 <= ids.min() <= ids.max() < 2**32:
            raise OverflowError("an id to decode must lie between 0 and 2**32 - 1")
        kept, texts = self._kept_tokens(skip_special), []
        for begin, end in pairwise([0, *row_ends.tolist()]):
            tokens = [kept[id] for id in ids[begin:end].tolist() if id in kept]
            for step in self._definition.decoder:
                tokens = _after_step(tokens, step, plain)
            texts.append("".join(tokens))
        return texts

    def _kept_tokens(self, skip_special: bool) -> dict[int, str]:
        if skip_special not in self._kept:
            # The reference spells a normalized token in its normalized form, and then may not know it as
            # special.
            forms = normalized_tokens(self._definition)
            tokens = self.tokens | {token.id: form for form, token in forms.items()}
            self._kept[skip_special] = {
                id: tokens[id] for id in sorted(tokens) if not (skip_special and tokens[id] in self.special)
            }
        return self._kept[skip_special]

    def _spell(self, skip_special: bool, plain: bool) -> Spellings:
        tokens = self._kept_tokens(skip_special)
        size, ids = self._definition.largest_id + 1, list(tokens)
        roles = [
            [
                _spelling(token, self._definition.decoder[0], is_first, is_last, plain)
                for token in tokens.values()
            ]
            for is_last in (False, True)
            for is_first in (False, True)
        ]
        sizes = np.zeros((len(roles), size + 1), np.int64)
        sizes[:, 1:][:, ids] = [[len(spelling) for spelling in role] for role in roles]
        kept, shorts = np.zeros(size, bool), np.zeros((size, _SHORT_SIZE), np.uint8)
        kept[ids] = True
        slots = (
            inner[: _SHORT_SIZE - 1].ljust(_SHORT_SIZE - 1)
            + bytes([len(inner) if len(inner) < _SHORT_SIZE else _LONG])
            for inner in roles[0]
        )
        shorts[ids] = np.frombuffer(b"".join(slots), np.uint8).reshape(-1, _SHORT_SIZE)
        return Spellings(kept, shorts, b"".join(map(b"".join, roles)), sizes.cumsum(), int(sizes.max()))


def is_nested(ids: object) -> bool:
    if isinstance(ids, list | tuple) and ids:
        return np.ndim(ids[0]) > 0
    return isinstance(ids, Tensor | np.ndarray) and ids.ndim > 1


def id_array(ids: object) -> NDArray[Any]:
    array = ids.detach().cpu().numpy() if isinstance(ids, Tensor) else np.asarray(ids)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"ids must be integers, not {array.dtype}")
    return array


def _flat_ids(rows: object) -> tuple[Int64s, Int64s]:
    """All ids end to end, and where each row ends. A row may be a single id, as in transformers."""
    if isinstance(rows, Tensor | np.ndarray):
        array = id_array(rows)
        if array.ndim not in (1, 2):
            raise ValueError(f"ids must be [rows, tokens], but their shape is {list(array.shape)}")
        width = array.shape[1] if array.ndim == 2 else 1
        return np.ascontiguousarray(array, np.int64).reshape(-1), np.arange(1, len(array) + 1) * width
    if not isinstance(rows, Sequence) or isinstance(rows, str | bytes):
        raise TypeError(f"ids must be a tensor, an array or a list of rows, not {type(rows).__name__}")
    arrays = [id_array(row) for row in rows]
    for number, array in enumerate(arrays):
        if array.ndim > 1:
            raise ValueError(
                f"row {number} must be 1-D, but its shape is {list(array.shape)}; see batch_decode"
            )
    flat = np.concatenate(
        [np.zeros(0), *(array.reshape(-1) for array in arrays)], dtype=np.int64, casting="unsafe"
    )
    return flat, np.fromiter(accumulate(array.size for array in arrays), np.int64, len(arrays))
