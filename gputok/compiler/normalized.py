"""What the normalizer makes of each code point on its own, and where that is not the whole truth."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gputok.compiler import unicode
from gputok.compiler.unicode import Bools, Mapping, points_of
from gputok.definition.character_sets import SPACE, WORD
from gputok.definition.fields import unsupported
from gputok.definition.types import (
    CharacterSet,
    Charsmap,
    Decompose,
    Definition,
    MapUnicode,
    NormalizerStep,
    ReplaceRun,
    ReplaceSet,
    ReplaceText,
    RequireAscii,
    Strip,
    Substitute,
)
from gputok.kernels.tables import Int64s

# Where the encoded size changes, and around the stand-in for invalid bytes.
_UTF8_EDGES = (0x800, unicode.INVALID_BYTE, 0xE000, 0x10000)
_MOST_POINTS = 2**22
REORDERED = CharacterSet(named="reordered")


class NormalizedRanges:
    """Code space cut into ranges that behave alike, each with the normalized form of its first code point.

    The forms are stored end to end: `points[i]` belongs to range `owners[i]`. One more owner, after the
    ranges, stands for a replaced run. A range is marked `needs_host` if a text that holds it may be
    normalized differently from its characters one by one.
    """

    def __init__(
        self, steps: tuple[NormalizerStep, ...], sets: Iterable[CharacterSet], added_ends: set[str]
    ) -> None:
        """`sets` are those that later stages ask about; `added_ends` begin or end a raw added token."""
        self.starts = _range_starts(steps, sets)
        self.run_owner = len(self.starts)
        self.size = self.run_owner + 1
        self.owners = np.arange(self.run_owner)
        self.points = self.starts.copy()
        self.needs_host = np.zeros(self.size, bool)
        self.host_rules: list[str] = []
        self.run_bytes = np.zeros(0, np.int64)
        self.shortest_run = 0
        self.strip = Strip(False, False)
        self._added_ends = added_ends
        self._spaces_at_strip: list[tuple[Int64s, Int64s]] = []
        for step in steps:
            self._apply(step)
        self._check_strips()

    def count(self, chosen: Bools | None = None) -> Int64s:
        """For each owner, how many of its points are chosen."""
        return np.bincount(self.owners if chosen is None else self.owners[chosen], minlength=self.size)

    def unchanged(self) -> Bools:
        originals = np.append(self.starts, -1)
        same: Bools = (self.count() == 1) & (self.count(self.points == originals[self.owners]) == 1)
        return same

    def send_to_host(self, owners: Bools, rule: str) -> None:
        if owners.any():
            self.needs_host |= owners
            self.host_rules.append(rule)

    def send_literals_to_host(self, literals: Iterable[str], rule: str) -> None:
        """Mark enough that every text in which one of the literals could now stand is caught."""
        witnesses = points_of("".join({witness(literal) for literal in literals}))
        self.send_to_host(self.count(np.isin(self.points, witnesses)) > 0, rule)

    def _apply(self, step: NormalizerStep) -> None:
        match step:
            case MapUnicode() | Substitute():
                self._map(_mapping(step))
            case ReplaceSet(characters, content, surround):
                hit = map(chr, self.points[unicode.members(characters, self.points)].tolist())
                forms = {c: content + c + content if surround else content for c in hit}
                self._map(unicode.mapping_of(forms))
            case ReplaceText(literal):
                self.send_literals_to_host([literal], f"Replace of {literal!a}")
            case Decompose():
                self._map(_mapping(step))
                self.send_to_host(
                    self.count(unicode.members(REORDERED, self.points)) > 0, "NFD of combining marks"
                )
            case RequireAscii(name):
                self.send_to_host(self.count(self.points >= 128) > 0, f"{name}, which takes only ASCII")
            case Charsmap(replacements):
                # The reference gives offsets of its own to what changes the length.
                uneven = [key[0] for key, new in replacements.items() if len(key) != 1 or len(new) != 1]
                self.send_literals_to_host(uneven, "Precompiled's control characters")
                self._map(_mapping(step))
            case ReplaceRun():
                self._replace_run(step)
            case Strip(left, right):
                self.strip = Strip(self.strip.left or left, self.strip.right or right)
                self._spaces_at_strip.append(self._spaces_and_others())

    def _map(self, mapping: Mapping) -> None:
        if not len(mapping.keys):
            return
        slots = np.minimum(np.searchsorted(mapping.keys, self.points), len(mapping.keys) - 1)
        mapped = mapping.keys[slots] == self.points
        sizes = np.where(mapped, np.diff(mapping.starts)[slots], 1)
        if sizes.sum() > _MOST_POINTS:
            raise unsupported("a normalizer that multiplies the length of the text")
        pool = np.concatenate([mapping.values, self.points])
        firsts = np.where(mapped, mapping.starts[slots], len(mapping.values) + np.arange(len(self.points)))
        self.points = pool[np.repeat(firsts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())]
        self.owners = np.repeat(self.owners, sizes)

    def _replace_run(self, step: ReplaceRun) -> None:
        rule = f"Replace of a run of {step.character!a}"
        sizes, hits = self.count(), self.count(self.points == ord(step.character))
        simple = (sizes == 1) & (hits == 1) & (np.arange(self.size) < 128)
        run_bytes = np.flatnonzero(simple)
        if self.shortest_run or not len(run_bytes) or self._added_ends & set(map(chr, run_bytes)):
            self.send_to_host(hits > 0, rule)
            return
        # A character that has vanished lets the runs on its two sides meet.
        self.send_to_host(
            ~simple & ((hits > 0) | (sizes == 0)) & (np.arange(self.size) < self.run_owner), rule
        )
        self.run_bytes, self.shortest_run = run_bytes, step.shortest
        self.points = np.append(self.points, points_of(step.content))
        self.owners = np.append(self.owners, np.full(len(step.content), self.run_owner))
        for spaces, others in self._spaces_at_strip:
            spaces[self.run_owner], others[self.run_owner] = spaces[run_bytes].max(), others[run_bytes].max()

    def _spaces_and_others(self) -> tuple[Int64s, Int64s]:
        spaces = self.count(unicode.members(SPACE, self.points))
        return spaces, self.count() - spaces

    def _check_strips(self) -> None:
        """The kernels strip last: the same, unless a later step turns whitespace into text or back."""
        for spaces, others in self._spaces_at_strip:
            final_spaces, final_others = self._spaces_and_others()
            stays_space = (others == 0) & (final_others == 0)
            stays_text = (spaces == 0) & (final_spaces == 0) & (final_others > 0)
            self.send_to_host(~(stays_space | stays_text), "Strip before another normalizer")


def normalize_ranges(
    definition: Definition, literals: Iterable[str], sets: Iterable[CharacterSet]
) -> NormalizedRanges:
    """Besides the vocabulary, later stages look for `literals` and ask about `sets`."""
    mentioned = CharacterSet("".join(set("".join([*definition.model.vocab, *literals]))))
    sets = [mentioned, *sets]
    if any(token.single_word for token in definition.added_tokens):
        sets.append(WORD)
    if any(
        isinstance(step, ReplaceSet) and step.characters.named == "nonspacing_mark"
        for step in definition.normalizer
    ):
        _require_no_reordering(definition, mentioned)
    raw = [token.content for token in definition.added_tokens if not token.normalized]
    return NormalizedRanges(
        definition.normalizer, sets, {end for token in raw for end in (token[0], token[-1])}
    )


def _require_no_reordering(definition: Definition, mentioned: CharacterSet) -> None:
    """BertNormalizer sorts a few spacing marks that it then keeps, so tokens must not tell them apart."""
    points = points_of(mentioned.listed)
    reordered = unicode.members(REORDERED, points)
    kept = ~unicode.members(CharacterSet(named="nonspacing_mark"), points)
    if definition.pre_tokenizer.byte_level or (reordered & kept).any():
        raise unsupported("BertNormalizer's strip_accents with tokens that can hold spacing combining marks")


def witness(literal: str) -> str:
    """The character of a literal that sequences are least likely to hold."""
    return min(literal, key=lambda character: (character.isalnum(), character.isspace()))


def _mapping(step: MapUnicode | Decompose | Substitute | Charsmap) -> Mapping:
    if isinstance(step, MapUnicode | Decompose):
        return unicode.named_mapping(step.table if isinstance(step, MapUnicode) else "nfd")
    return unicode.mapping_of({key: new for key, new in step.replacements.items() if len(key) == 1})


def _range_starts(steps: tuple[NormalizerStep, ...], sets: Iterable[CharacterSet]) -> Int64s:
    """A range that no step maps stays itself, so cutting wherever any step or set could tell is enough."""
    space_edges = unicode.set_edges("space")
    cuts = [np.arange(129), np.array(_UTF8_EDGES)]
    cuts += [np.arange(low, high + 1) for low, high in zip(space_edges[::2], space_edges[1::2], strict=True)]
    cuts += map(unicode.edges, sets)
    for step in steps:
        match step:
            case MapUnicode() | Substitute():
                keys = _mapping(step).keys
                cuts += [keys, keys + 1]
            case Decompose():
                keys = _mapping(step).keys
                cuts += [keys, keys + 1, unicode.edges(REORDERED)]
            case ReplaceSet(characters, content):
                cuts += [unicode.edges(characters), unicode.edges(CharacterSet(content))]
            case ReplaceRun(literal) | ReplaceText(literal):
                cuts.append(unicode.edges(CharacterSet(literal)))
    marked = np.zeros(unicode.CODE_SPACE + 1, bool)
    marked[np.concatenate(cuts)] = True
    return np.flatnonzero(marked[: unicode.CODE_SPACE])
