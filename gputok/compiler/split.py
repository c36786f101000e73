"""The split stage: which of a pre-tokenizer's steps the kernels have to run, and their tables."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputok.compiler import unicode
from gputok.compiler.automata import Automata, CharacterClasses, build_automata, sets_in
from gputok.compiler.letters import ALONE, BYTE_NAMES, Characters, Letters, character_splits, split_traits
from gputok.compiler.models.base import ModelCompiler
from gputok.compiler.models.greedy import GreedyCompiler
from gputok.compiler.normalized import NormalizedRanges
from gputok.compiler.unicode import points_of
from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.definition.character_sets import SPACE
from gputok.definition.fields import unsupported
from gputok.definition.types import CharacterSet, Prefix, PreTokenizer, SplitCharacters, SplitPattern
from gputok.kernels import tables as t

_TAILS = {"word": t.TAIL_WORD, "letters": t.TAIL_LETTERS, "none": t.TAIL_NONE, "error": t.TAIL_NONE}
_SCHEMES = {"always": t.PREFIX_ALWAYS, "first": t.PREFIX_FIRST, "never": t.PREFIX_NEVER}


class SplitPlan(NamedTuple):
    """A pre-tokenizer and a model that give the same ids as the tokenizer's own, in the kernels' terms.

    With `Characters`, every split is one on characters. With `Letters`, those come last.
    """

    pre_tokenizer: PreTokenizer
    model: ModelCompiler
    letters: Letters | Characters
    automata: tuple[Automata, ...] = ()  # one for each pattern


def sets_asked_about(pre_tokenizer: PreTokenizer) -> list[CharacterSet]:
    """Of characters that are not ASCII. Under ByteLevel, patterns classify those without scan's help."""
    sets = []
    for split in pre_tokenizer.splits:
        if isinstance(split, SplitCharacters):
            sets.append(split.characters)
        elif isinstance(split, Prefix):
            sets.append(CharacterSet(split.character))
        elif not pre_tokenizer.byte_level:
            sets += sets_in(split.expression)
    return list(dict.fromkeys(sets))


def plan_split(pre_tokenizer: PreTokenizer, model: ModelCompiler, ranges: NormalizedRanges) -> SplitPlan:
    for shortcut in (_with_prefixed_letters, _per_character):
        if plan := shortcut(pre_tokenizer, model, ranges):
            return plan
    frames = pre_tokenizer.frames
    if frames and frames.stride < frames.size and model.closes_gaps and model.unk_id is None:
        raise unsupported("overlapping pieces before BPE merges that drop unknown characters")
    _leave_hard_strips_to_host(pre_tokenizer, ranges)
    pre_tokenizer = _with_traits_last(pre_tokenizer)
    spellings, patterns = model.spellings(), _patterns(pre_tokenizer)
    if prefix := _prefix(pre_tokenizer):
        spellings += _prefix_letters(prefix, pre_tokenizer.byte_level)
        _leave_moved_starts_to_host(prefix, ranges)
    classes = CharacterClasses(patterns) if patterns else None
    letters = Letters(
        spellings,
        character_splits(pre_tokenizer),
        classes,
        every_kind=BYTE_NAMES if pre_tokenizer.byte_level else ranges.starts,
        undropped="".join(model.singles) if model.unk_id is None else None,
        byte_level=pre_tokenizer.byte_level,
    )
    automata = (build_automata(split, classes, pre_tokenizer.byte_level) for split in patterns if classes)
    return SplitPlan(pre_tokenizer, model, letters, tuple(automata))


def letters_cut_apart(plan: SplitPlan) -> set[str]:
    """ASCII letters that a pattern makes a word each, in any text of only them. So does `<.*?>|\\S`."""
    pre_tokenizer, _, letters, automata = plan
    if not isinstance(letters, Letters) or len(automata) != 1 or _prefix(pre_tokenizer):
        return set()
    kinds = {
        letter: int(letters.classes[number])
        for letter, number in letters.numbers.items()
        if letter.isascii() and letter.isalnum()
    }
    chosen: list[int] = []
    for kind in dict.fromkeys(kinds.values()):
        chosen += [kind] * (automata[0].effects_on([*chosen, kind]) == {t.CUTS})
    return {letter for letter, kind in kinds.items() if kind in chosen}


def _patterns(pre_tokenizer: PreTokenizer) -> list[SplitPattern]:
    return [split for split in pre_tokenizer.splits if isinstance(split, SplitPattern)]


def _prefix(pre_tokenizer: PreTokenizer) -> Prefix | None:
    return next((split for split in pre_tokenizer.splits if isinstance(split, Prefix)), None)


def _prefix_letters(prefix: Prefix, byte_level: bool) -> str:
    """The space and the prefix, as the vocabulary spells them."""
    return BYTE_CHARACTERS[32] * 2 if byte_level else " " + prefix.character


def _per_character(
    pre_tokenizer: PreTokenizer, model: ModelCompiler, ranges: NormalizedRanges
) -> SplitPlan | None:
    """The plan without a split stage, if no character's ids depend on its neighbours."""
    characters = Characters(model.singles, model.unk_id)
    if pre_tokenizer.frames or any(split.behavior == "Removed" for split in _patterns(pre_tokenizer)):
        return None
    if _prefix(pre_tokenizer) and not (
        pre_tokenizer.byte_level and characters.symbols(BYTE_NAMES[32:33])[0] < 0
    ):
        return None
    splits = character_splits(pre_tokenizer)
    # What the host's rules produce is not in `ranges.points`, so ask about every kind of character.
    every_trait = split_traits(ranges.starts, splits)
    isolated = not pre_tokenizer.byte_level and bool((every_trait & ALONE == ALONE).all())
    spaces = ranges.starts[unicode.members(SPACE, ranges.starts) & (every_trait & t.SEPARATOR == 0)]
    if pre_tokenizer.byte_level and len(spaces):
        spaces = BYTE_NAMES[[*range(9, 14), 32, *range(128, 256)]]
    strips = (ranges.strip.left or ranges.strip.right) and bool((characters.symbols(spaces) >= 0).any())
    if strips or not (model.ignores_neighbours or isolated):
        return None
    return SplitPlan(replace(pre_tokenizer, splits=tuple(splits)), model, characters)


def _with_prefixed_letters(
    pre_tokenizer: PreTokenizer, model: ModelCompiler, ranges: NormalizedRanges
) -> SplitPlan | None:
    """ProtT5 with `split_every=1`: each character is a word, and with its prefix one token."""
    prefix = _prefix(pre_tokenizer)
    if not prefix or prefix.scheme != "always" or pre_tokenizer.byte_level:
        return None
    at = pre_tokenizer.splits.index(prefix)
    keeps_words = ((), (SplitCharacters(CharacterSet(prefix.character), "MergedWithNext"),))
    singles = model.prefixed_singles(prefix.character)
    if singles is None or pre_tokenizer.splits[at + 1 :] not in keeps_words:
        return None
    # Since this model fuses unknown letters, it is per character only behind a split that isolates them.
    by_letter = GreedyCompiler(singles, model.unk_id, fuse_unk=True)
    return _per_character(replace(pre_tokenizer, splits=pre_tokenizer.splits[:at]), by_letter, ranges)


def _with_traits_last(pre_tokenizer: PreTokenizer) -> PreTokenizer:
    """Traits cut words only after the patterns and the prefix, and cannot tell characters by their bytes."""
    splits = list(pre_tokenizer.splits)
    needs_pattern = pre_tokenizer.byte_level
    for at, split in reversed(list(enumerate(splits))):
        if not isinstance(split, SplitCharacters):
            needs_pattern = True
        elif needs_pattern:
            splits[at] = SplitPattern(split.characters, split.behavior)
    return replace(pre_tokenizer, splits=tuple(splits))


def _leave_hard_strips_to_host(pre_tokenizer: PreTokenizer, ranges: NormalizedRanges) -> None:
    if not (ranges.strip.left or ranges.strip.right):
        return
    spaces = unicode.members(SPACE, ranges.points)
    if pre_tokenizer.byte_level:
        ranges.send_to_host(ranges.count(spaces & (ranges.points >= 128)) > 0, "Strip before ByteLevel")
    if pre_tokenizer.frames:
        # The kernels leave a separator for stripped whitespace, and it would count towards a frame.
        ranges.send_to_host(ranges.count(spaces) > 0, "Strip before fixed-length pieces")


def _leave_moved_starts_to_host(prefix: Prefix, ranges: NormalizedRanges) -> None:
    """The kernels take the first letter, and only that, for the one that came from the first byte."""
    if prefix.scheme != "first":
        return
    moves = ranges.count() != 1
    # A replaced run belongs to its last byte. That does not show if it needs no prefix anyway.
    run = "".join(map(chr, ranges.points[ranges.owners == ranges.run_owner].tolist()))
    moves[ranges.run_owner] = ranges.shortest_run > 0 and run not in (" ", prefix.character)
    ranges.send_to_host(moves, 'characters that vanish or grow before Metaspace\'s "first"')


def build_split(plan: SplitPlan, ranges: NormalizedRanges) -> t.SplitTables:
    pre_tokenizer, _, letters, _ = plan
    frames, has_letters = pre_tokenizer.frames, isinstance(letters, Letters)
    return t.SplitTables(
        traits=letters.traits,
        plain_letters=letters.plain,
        strip_left=has_letters and ranges.strip.left,
        strip_right=has_letters and ranges.strip.right,
        frame_size=frames.size if frames else 0,
        frame_stride=frames.stride if frames else 0,
        frame_tail=_TAILS[frames.tail] if frames else t.TAIL_WORD,
        patterns=_pattern_tables(plan, ranges),
        prefix=_prefix_tables(pre_tokenizer, letters) if isinstance(letters, Letters) else None,
        spaces_part_words=_spaces_part_words(pre_tokenizer, ranges),
    )


def _spaces_part_words(pre_tokenizer: PreTokenizer, ranges: NormalizedRanges) -> bool:
    match pre_tokenizer.splits:
        case (SplitCharacters(cut, "Removed") | SplitPattern(cut, "Removed", False), *later) if cut == SPACE:
            cuts = not any(isinstance(split, Prefix) and split.scheme == "first" for split in later)
        case (Prefix(mark, scheme), SplitCharacters(cut, "MergedWithNext"), *_):
            cuts = cut == CharacterSet(mark) and scheme != "never"
        case _:
            cuts = False
    keeps_space = bool(ranges.unchanged()[ord(" ")]) and ranges.shortest_run != 1
    return cuts and keeps_space and not pre_tokenizer.frames


def _pattern_tables(plan: SplitPlan, ranges: NormalizedRanges) -> t.PatternTables | None:
    pre_tokenizer, _, letters, automata = plan
    if not isinstance(letters, Letters) or (classes := letters.character_classes) is None:
        return None
    commonest = int(letters.classes[0])
    is_left_whole = commonest < t.BYTE_CLASSES and all(
        pair.effects_on([commonest]) == {0} for pair in automata
    )
    tables = [table for pair in automata for table in (pair.backward, pair.forward)]
    starts = np.cumsum([0, *(table.size for table in tables[:-1])])
    point_classes = classes.of_every_point() if pre_tokenizer.byte_level else np.zeros(1, np.uint8)
    points = np.concatenate([ranges.starts, *map(unicode.edges, classes.sets)]) % unicode.CODE_SPACE
    visible = classes.of_points(points[~unicode.members(SPACE, points)])
    return t.PatternTables(
        letter_classes=letters.classes,
        point_classes=point_classes,
        passes=np.column_stack([starts, [table.shape[1] for table in tables]])
        .astype(np.int32)
        .reshape(-1, 4),
        transitions=np.concatenate([table.ravel() for table in tables]),
        uncut_letters=int(np.argmax(letters.classes != commonest)) if is_left_whole else 0,
        drops_letters=any(pair.removable[visible].any() for pair in automata),
    )


def _prefix_tables(pre_tokenizer: PreTokenizer, letters: Letters) -> t.PrefixTables | None:
    if not (prefix := _prefix(pre_tokenizer)):
        return None
    space, letter = letters.symbols(points_of(_prefix_letters(prefix, pre_tokenizer.byte_level))).tolist()
    return t.PrefixTables(_SCHEMES[prefix.scheme], letter, space, pre_tokenizer.splits.index(prefix))
