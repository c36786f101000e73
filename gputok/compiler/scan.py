"""The scan stage's tables: an entry for each byte, each range of code points and each added token."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputok.compiler import unicode
from gputok.compiler.added import build_added
from gputok.compiler.letters import BYTE_NAMES, Characters, Letters, character_splits, split_traits
from gputok.compiler.models.base import ModelCompiler
from gputok.compiler.normalized import NormalizedRanges
from gputok.compiler.split import SplitPlan, letters_cut_apart
from gputok.compiler.unicode import Bools, points_of
from gputok.definition.character_sets import SPACE, WORD
from gputok.definition.types import AddedToken
from gputok.kernels import tables as t
from gputok.kernels.tables import Int32s, Int64s


class _Entries(NamedTuple):
    of_bytes: Int64s
    of_run: int
    range_starts: Int64s
    of_ranges: Int64s
    range_kinds: Int64s
    expands: bool


def build_scan(
    ranges: NormalizedRanges, added_tokens: list[AddedToken], plan: SplitPlan, fails_on_unknown: bool
) -> t.ScanTables:
    """Adds to the host rules of `ranges` where an entry cannot hold what a character becomes."""
    pre_tokenizer, model, letters, _ = plan
    removed = split_traits(ranges.points, character_splits(pre_tokenizer)) & t.SEPARATOR != 0
    needs_kinds = any(token.single_word or token.lstrip or token.rstrip for token in added_tokens)
    builder = _EntryBuilder(letters, model, _known_characters(plan, added_tokens), fails_on_unknown)
    entries = builder.build(ranges, removed, pre_tokenizer.byte_level, needs_kinds)
    added = build_added(added_tokens, letters.count)
    byte_roles = np.zeros(256, np.int32)
    byte_roles[added.first_bytes] = t.STARTS_ADDED
    byte_roles[ranges.run_bytes] = t.IN_RUN
    byte_entries = entries.of_bytes | t.CONTEXT * ((byte_roles != 0) | (np.arange(256) >= 128))
    # Frames, patterns and a prefix look further than a letter's neighbour.
    looks_far = bool(pre_tokenizer.frames) or character_splits(pre_tokenizer) != list(pre_tokenizer.splits)
    return t.ScanTables(
        byte_entries=byte_entries.astype(np.int32),
        byte_roles=byte_roles,
        direct_ids=_direct_ids(byte_entries, plan, looks_far, fails_on_unknown),
        range_starts=entries.range_starts.astype(np.int32),
        range_entries=entries.of_ranges.astype(np.int32),
        range_kinds=entries.range_kinds.astype(np.int32),
        added_trie=added.trie,
        added_entries=added.entries,
        added_rules=added.rules,
        longest_added=added.longest,
        stripping_flag=_stripping_flag(added_tokens, entries, letters, ranges, looks_far),
        shortest_run=ranges.shortest_run,
        run_entry=entries.of_run,
        expands=entries.expands,
    )


def _known_characters(plan: SplitPlan, added_tokens: list[AddedToken]) -> str:
    """Any other character is flagged as unknown or lost."""
    if isinstance(plan.letters, Characters):
        return "".join(plan.model.singles)
    # Behind a pattern, a token in brackets is no mere name: SMILES has [Si] and [nH].
    words = plan.model.tokens.keys() - {token.content for token in added_tokens} if plan.automata else ()
    return "".join({*plan.model.known_characters(), *"".join(words)})


def _utf8_sizes(points: Int64s) -> Int64s:
    return 1 + np.searchsorted([0x80, 0x800, 0x10000], points, "right")


def _utf8_names(owners: Int64s, points: Int64s) -> tuple[Int64s, Int64s]:
    data = (
        points.astype(np.uint32).tobytes().decode("utf-32-le", "surrogatepass").encode(errors="surrogatepass")
    )
    return np.repeat(owners, _utf8_sizes(points)), BYTE_NAMES[np.frombuffer(data, np.uint8)]


class _EntryBuilder:
    def __init__(
        self, letters: Letters | Characters, model: ModelCompiler, known: str, fails_on_unknown: bool
    ) -> None:
        self._letters, self._known = letters, points_of(known)
        self._stranger_flag = t.LOST if model.unk_id is None else t.UNKNOWN
        self._closes_gaps = model.closes_gaps
        # Unknown whitespace is no loss. But if it fails a text, and no model will say so, scan has to.
        self._flags_of_spaces = t.SEQUENTIAL | t.UNKNOWN * (
            fails_on_unknown and isinstance(letters, Characters)
        )

    def build(
        self, ranges: NormalizedRanges, removed: Bools, byte_level: bool, needs_kinds: bool
    ) -> _Entries:
        """`removed` marks the points of `ranges` that a split takes away."""
        kept = ~removed if isinstance(self._letters, Characters) else np.ones_like(removed)
        owners, points = ranges.owners[kept], ranges.points[kept]
        if byte_level:
            owners, points = _utf8_names(owners, points)
        symbols, flags = self._letters.symbols(points), np.zeros(ranges.size, np.int64)
        np.bitwise_or.at(flags, owners, self._flags(points, symbols))
        owners, symbols = owners[symbols >= 0], symbols[symbols >= 0]
        spaces = ranges.count(unicode.members(SPACE, ranges.points))
        flags[ranges.count(~removed) == 0] = t.LOST
        is_space = np.append(unicode.members(SPACE, ranges.starts), False) | (spaces > 0) & (
            spaces == ranges.count()
        )
        flags[is_space] &= self._flags_of_spaces

        sizes = np.append(_utf8_sizes(ranges.starts), 1)
        invalid = int(np.searchsorted(ranges.starts, unicode.INVALID_BYTE))
        sizes[invalid] = 1
        bytewise = np.zeros(ranges.size, bool)
        if byte_level:
            bytewise[128:] = (ranges.unchanged() & (ranges.count(kept) == 1) & ~is_space)[128:]
            spans_many = np.append(np.diff(ranges.starts, append=unicode.CODE_SPACE) > 1, False)
            keeps_itself = (
                ranges.count(kept & (ranges.points == np.append(ranges.starts, -1)[ranges.owners])) > 0
            )
            ranges.send_to_host(spans_many & keeps_itself & ~bytewise, "ByteLevel after this normalizer")
        counts = np.bincount(owners, minlength=ranges.size) * ~bytewise
        # An entry has four slots, so a character of two or three bytes has one to spare. Using it doubles
        # the room that the back ends set aside, which pays only if no character is left for the host.
        roomier = sizes + np.isin(sizes, (2, 3))
        may_expand = isinstance(self._letters, Characters) and not byte_level
        expands = may_expand and bool((counts > sizes).any() and (counts <= roomier).all())
        sizes = roomier if expands else sizes
        ranges.send_to_host(counts > sizes, "characters that give more tokens than they have bytes")

        entries = np.full((ranges.size, 4), t.SILENT)
        slots = np.arange(len(owners)) - np.searchsorted(owners, owners)
        fits = slots < sizes[owners]
        entries[owners[fits], slots[fits]] = symbols[fits]
        entries[:, 0] |= flags | t.HOST_RULE * ranges.needs_host
        of_bytes = np.concatenate([entries[:128, 0], np.full(128, entries[invalid, 0])])
        if byte_level:
            lone = self._letters.symbols(BYTE_NAMES[128:])
            of_bytes[128:] = np.where(lone < 0, t.SILENT, lone) | self._flags(BYTE_NAMES[128:], lone)
            of_bytes[128:] |= t.HOST_RULE * int(not bytewise[invalid] or ranges.needs_host[invalid])
            entries[bytewise & ~ranges.needs_host] = t.BYTEWISE
        _mark_miscased(of_bytes)

        kinds = np.zeros(ranges.run_owner, np.int64)
        if needs_kinds:
            kinds = t.WORD_CHARACTER * unicode.members(WORD, ranges.starts)
            kinds |= t.SPACE_CHARACTER * unicode.members(SPACE, ranges.starts)
        rows = np.column_stack([entries[:-1], kinds])
        new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
        return _Entries(of_bytes, int(entries[-1, 0]), ranges.starts[new], rows[new, :4], kinds[new], expands)

    def _flags(self, points: Int64s, symbols: Int64s) -> Int64s:
        flags = self._stranger_flag * ~np.isin(points, self._known)
        if isinstance(self._letters, Letters):
            traits = self._letters.traits[symbols]
            flags[traits & t.SEPARATOR != 0] = 0
            if self._closes_gaps:
                # The letters on its two sides may merge, and only the native back end closes the gap.
                flags[traits & t.DROPPED != 0] |= t.SEQUENTIAL
        return flags


def _mark_miscased(entries: Int64s) -> None:
    for byte in (*range(ord("A"), ord("Z") + 1), *range(ord("a"), ord("z") + 1)):
        if entries[byte] & (t.UNKNOWN | t.LOST) and not entries[byte ^ 0x20] & (t.UNKNOWN | t.LOST):
            entries[byte] |= t.MISCASED


def _stripping_flag(
    tokens: list[AddedToken],
    entries: _Entries,
    letters: Letters | Characters,
    ranges: NormalizedRanges,
    looks_far: bool,
) -> int:
    """Whitespace beside a token that strips it changes only offsets, unless whitespace can give ids."""
    if not any(token.lstrip or token.rstrip for token in tokens):
        return 0
    spaces = entries.of_ranges[entries.range_kinds & t.SPACE_CHARACTER != 0]
    symbols = spaces[spaces & t.SILENT == 0] & t.SYMBOL
    only_separate = (letters.traits[np.minimum(symbols, letters.count)] & t.SEPARATOR != 0).all()
    harmless = (
        (not len(symbols) or (only_separate and not looks_far))
        and not unicode.members(SPACE, ranges.run_bytes).any()
        and not any(unicode.contains(SPACE, token.content[0]) for token in tokens)
    )
    return t.HOST_OFFSETS if harmless else t.HOST_RULE


def _direct_ids(byte_entries: Int64s, plan: SplitPlan, looks_far: bool, fails_on_unknown: bool) -> Int32s:
    """The id of each byte that gives one of its own among any other such bytes, else -1."""
    _, model, letters, _ = plan
    simple = byte_entries & (t.CONTEXT | t.SILENT | t.HOST_RULE | t.SEQUENTIAL) == 0
    symbols = np.where(simple, byte_entries & t.SYMBOL, -1)
    if isinstance(letters, Characters):
        return symbols.astype(np.int32)
    ids = np.full(letters.count + 1, -1, np.int32)
    usable = letters.traits & (t.SEPARATOR | t.STRIPPABLE | t.DROPPED) == 0
    candidates = {letter for letter, number in letters.numbers.items() if usable[number]}
    singles = model.singles
    unknown = -1 if model.unk_id is None or fails_on_unknown else model.unk_id
    if looks_far:
        # Only the model can flag a letter that is known inside tokens but not alone.
        lone = candidates & letters_cut_apart(plan) & singles.keys()
    else:
        lone = model.lone_characters(candidates)
    for letter in lone:
        ids[letters.numbers[letter]] = singles.get(letter, unknown)
    return ids[symbols]
