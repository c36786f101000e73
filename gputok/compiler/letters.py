"""The symbol that each normalized character becomes: its id, or a letter for split and the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from gputok.compiler import unicode
from gputok.compiler.automata import CharacterClasses
from gputok.compiler.unicode import Bools, points_of
from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.definition.character_sets import SPACE
from gputok.definition.types import PreTokenizer, SplitCharacters
from gputok.kernels import tables as t
from gputok.kernels.tables import Int64s

BYTE_NAMES = points_of(BYTE_CHARACTERS)
_CLASS_SHIFT = 32
ALONE = t.BREAK_BEFORE | t.BREAK_AFTER
_SPLIT_TRAITS = {
    "Removed": ALONE | t.SEPARATOR,
    "Isolated": ALONE,
    "MergedWithPrevious": t.BREAK_AFTER,
    "MergedWithNext": t.BREAK_BEFORE,
}


def character_splits(pre_tokenizer: PreTokenizer) -> list[SplitCharacters]:
    """The splits that the traits of letters carry out."""
    return [split for split in pre_tokenizer.splits if isinstance(split, SplitCharacters)]


def split_traits(points: Int64s, splits: Iterable[SplitCharacters]) -> Int64s:
    traits = np.zeros(len(points), np.int64)
    for group, split in enumerate(splits):
        trait = _SPLIT_TRAITS.get(split.behavior, 1 << (t.GROUP_SHIFT + group))
        traits |= trait * unicode.members(split.characters, points)
    return traits


def look_up(values: dict[str, int], points: Int64s, default: int | Int64s) -> Int64s:
    """`values` of the characters, whose keys are single characters."""
    characters = sorted(values)
    keys = np.append(points_of("".join(characters)), unicode.CODE_SPACE)
    found = np.array([*(values[character] for character in characters), 0], np.int64)
    slots = np.searchsorted(keys, points)
    return np.where(keys[slots] == points, found[slots], default)


class Characters:
    """In a vocabulary of single characters, a character's symbol is its id."""

    count = 0
    plain = 0

    def __init__(self, singles: dict[str, int], unk_id: int | None) -> None:
        self._singles = singles
        self._unknown = -1 if unk_id is None else unk_id
        self.traits = np.array([ALONE | t.GAP_EDGE], np.int32)

    def symbols(self, points: Int64s) -> Int64s:
        """-1 for a dropped character."""
        return look_up(self._singles, points, self._unknown)


class Letters:
    """Numbers the characters that tokens are made of, commonest first, then the kinds of all the others."""

    def __init__(
        self,
        tokens: Iterable[str],
        splits: list[SplitCharacters],
        character_classes: CharacterClasses | None,
        *,
        every_kind: Int64s,
        undropped: str | None,
        byte_level: bool,
    ) -> None:
        """`every_kind` has a code point of each kind. Unless `undropped` is None, all others are dropped."""
        self._splits, self._undropped, self._byte_level = splits, undropped, byte_level
        self.character_classes = character_classes
        self.frequencies = Counter("".join(tokens)).most_common()
        self.numbers = {character: number for number, (character, _) in enumerate(self.frequencies)}
        alphabet = points_of("".join(self.numbers))
        own = self._traits(alphabet)
        others = self._traits(every_kind[~np.isin(every_kind, alphabet)])
        # np.unique would import numpy.ma, which takes longer than the rest of a small load.
        self._other_traits = np.array(sorted(set(others.tolist())), np.int64)
        edges = [ALONE | t.SEPARATOR, ALONE | t.SEPARATOR | t.GAP_EDGE, ALONE | t.GAP_EDGE]
        kinds = np.concatenate([own, self._other_traits, edges])
        self.traits = (kinds % (1 << _CLASS_SHIFT)).astype(np.int32)
        self.classes = (kinds >> _CLASS_SHIFT).astype(np.int32)
        self.count = len(self.traits) - 1
        self.separator = self.count - 2
        differs = (self.traits != self.traits[0]) | (self.traits & (ALONE | t.DROPPED) != 0)
        self.plain = int(np.argmax(differs))

    def symbols(self, points: Int64s) -> Int64s:
        others = len(self.numbers) + np.searchsorted(self._other_traits, self._traits(points))
        return look_up(self.numbers, points, others)

    def spell(self, values: dict[str, int]) -> dict[str, int]:
        """The same mapping with each key in letter numbers, as a trie takes it."""
        table = {ord(character): number for character, number in self.numbers.items()}
        return {token.translate(table): value for token, value in values.items()}

    def _traits(self, points: Int64s) -> Int64s:
        """With the class for patterns above them, which tells letters apart as they do."""
        traits = split_traits(points, self._splits) | t.STRIPPABLE * self._spaces(points)
        if self._undropped is not None:
            traits |= t.DROPPED * ((traits & t.SEPARATOR == 0) & ~np.isin(points, points_of(self._undropped)))
        return traits | self._classes(points) << _CLASS_SHIFT

    def _classes(self, points: Int64s) -> Int64s:
        if self.character_classes is None:
            return np.zeros_like(points)
        if not self._byte_level:
            return self.character_classes.of_points(points)
        # A token may hold a character that names no byte, which no text then gives.
        values = look_up({name: byte for byte, name in enumerate(BYTE_CHARACTERS)}, points, 0)
        return np.where(values < 128, self.character_classes.of_points(values), t.BYTE_CLASSES + values)

    def _spaces(self, points: Int64s) -> Bools:
        if not self._byte_level:
            return unicode.members(SPACE, points)
        names = BYTE_NAMES[:128]
        return np.isin(points, names[unicode.members(SPACE, np.arange(128))])
