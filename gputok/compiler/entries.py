"""scan's entries for each byte and each range of code points."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputok.compiler import unicode
from gputok.compiler.forms import Forms
from gputok.compiler.letters import Characters, Letters
from gputok.compiler.rules import WORD
from gputok.compiler.unicode import Bools, points_of
from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.definition.patterns import SPACE
from gputok.kernels import tables as t
from gputok.kernels.tables import Int64s

BYTE_NAMES = points_of(BYTE_CHARACTERS)


class Entries(NamedTuple):
    of_bytes: Int64s
    of_run: int
    range_starts: Int64s
    of_ranges: Int64s
    range_kinds: Int64s


def _utf8_sizes(points: Int64s) -> Int64s:
    return 1 + np.searchsorted([0x80, 0x800, 0x10000], points, "right")


def _utf8_names(owners: Int64s, points: Int64s) -> tuple[Int64s, Int64s]:
    data = (
        points.astype(np.uint32).tobytes().decode("utf-32-le", "surrogatepass").encode(errors="surrogatepass")
    )
    return np.repeat(owners, _utf8_sizes(points)), BYTE_NAMES[np.frombuffer(data, np.uint8)]


class EntryBuilder:
    def __init__(self, letters: Letters | Characters, known: str, has_unk: bool, merges: bool) -> None:
        self._letters = letters
        self._known = points_of(known)
        self._stranger_flag = t.UNKNOWN if has_unk else t.LOST
        self._merges = merges

    def build(self, forms: Forms, removed: Bools, byte_level: bool, needs_kinds: bool) -> Entries:
        """`removed` marks the points of `forms` that a split takes away."""
        kept = ~removed if isinstance(self._letters, Characters) else np.ones_like(removed)
        owners, points = forms.owners[kept], forms.points[kept]
        if byte_level:
            owners, points = _utf8_names(owners, points)
        symbols, flags = self._letters.symbols(points), np.zeros(forms.size, np.int64)
        np.bitwise_or.at(flags, owners, self._flags(points, symbols))
        owners, symbols = owners[symbols >= 0], symbols[symbols >= 0]
        spaces = forms.count(unicode.members(SPACE, forms.points))
        flags[forms.count(~removed) == 0] = t.LOST
        is_space = np.append(unicode.members(SPACE, forms.starts), False) | (spaces > 0) & (
            spaces == forms.count()
        )
        flags[is_space] &= t.SEQUENTIAL

        sizes = np.append(_utf8_sizes(forms.starts), 1)
        invalid = int(np.searchsorted(forms.starts, unicode.INVALID_BYTE))
        sizes[invalid] = 1
        bytewise = np.zeros(forms.size, bool)
        if byte_level:
            bytewise[128:] = (forms.unchanged() & (forms.count(kept) == 1) & ~is_space)[128:]
            spans_many = np.append(np.diff(forms.starts, append=unicode.CODE_SPACE) > 1, False)
            keeps_itself = forms.count(kept & (forms.points == np.append(forms.starts, -1)[forms.owners])) > 0
            forms.send_to_host(spans_many & keeps_itself & ~bytewise, "ByteLevel after this normalizer")
        overfull = (np.bincount(owners, minlength=forms.size) > sizes) & ~bytewise
        forms.send_to_host(overfull, "characters that give more tokens than they have bytes")

        entries = np.full((forms.size, 4), t.SILENT)
        slots = np.arange(len(owners)) - np.searchsorted(owners, owners)
        fits = slots < sizes[owners]
        entries[owners[fits], slots[fits]] = symbols[fits]
        entries[:, 0] |= flags | t.HOST_RULE * forms.needs_host
        of_bytes = np.concatenate([entries[:128, 0], np.full(128, entries[invalid, 0])])
        if byte_level:
            lone = self._letters.symbols(BYTE_NAMES[128:])
            of_bytes[128:] = np.where(lone < 0, t.SILENT, lone) | self._flags(BYTE_NAMES[128:], lone)
            of_bytes[128:] |= t.HOST_RULE * int(not bytewise[invalid] or forms.needs_host[invalid])
            entries[bytewise & ~forms.needs_host] = t.BYTEWISE
        _mark_miscased(of_bytes)

        kinds = np.zeros(forms.run_owner, np.int64)
        if needs_kinds:
            kinds = t.WORD_CHARACTER * unicode.members(WORD, forms.starts)
            kinds |= t.SPACE_CHARACTER * unicode.members(SPACE, forms.starts)
        rows = np.column_stack([entries[:-1], kinds])
        new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
        return Entries(of_bytes, int(entries[-1, 0]), forms.starts[new], rows[new, :4], kinds[new])

    def _flags(self, points: Int64s, symbols: Int64s) -> Int64s:
        flags = self._stranger_flag * ~np.isin(points, self._known)
        if isinstance(self._letters, Letters):
            traits = self._letters.traits[symbols]
            flags[traits & t.SEPARATOR != 0] = 0
            if self._merges:
                # The letters on its two sides may merge, and only the native join closes the gap.
                flags[traits & t.DROPPED != 0] |= t.SEQUENTIAL
        return flags


def _mark_miscased(entries: Int64s) -> None:
    for byte in (*range(ord("A"), ord("Z") + 1), *range(ord("a"), ord("z") + 1)):
        if entries[byte] & (t.UNKNOWN | t.LOST) and not entries[byte ^ 0x20] & (t.UNKNOWN | t.LOST):
            entries[byte] |= t.MISCASED
