"""The split stage: whether a tokenizer needs it, and its tables."""

from __future__ import annotations

from gputok.compiler import unicode
from gputok.compiler.letters import ALONE, BYTE_NAMES, Characters, Letters, character_splits, split_traits
from gputok.compiler.models.base import ModelCompiler
from gputok.compiler.normalized import NormalizedRanges
from gputok.definition.fields import unsupported
from gputok.definition.patterns import SPACE
from gputok.definition.types import PreTokenizer
from gputok.kernels import tables as t

_TAILS = {"word": t.TAIL_WORD, "letters": t.TAIL_LETTERS, "none": t.TAIL_NONE}


def choose_letters(
    pre_tokenizer: PreTokenizer, model: ModelCompiler, ranges: NormalizedRanges
) -> Letters | Characters:
    """Characters if no character's ids depend on its neighbours, and otherwise letters."""
    characters = Characters(model.singles, model.unk_id)
    per_character = _is_per_character(pre_tokenizer, model, ranges, characters)
    if pre_tokenizer.prefix_space and not (per_character and characters.symbols(BYTE_NAMES[32:33])[0] < 0):
        raise unsupported("ByteLevel with add_prefix_space, where the space changes the ids,")
    if per_character:
        return characters
    frames = pre_tokenizer.frames
    if pre_tokenizer.byte_level and (
        pre_tokenizer.splits or (pre_tokenizer.byte_level_regex and not model.ignores_neighbours)
    ):
        raise unsupported("ByteLevel's regular-expression splitting before a model that joins characters")
    if frames and frames.stride < frames.size and model.closes_gaps and model.unk_id is None:
        raise unsupported("overlapping pieces before BPE merges that drop unknown characters")
    _leave_hard_strips_to_host(pre_tokenizer, ranges)
    every_kind = BYTE_NAMES if pre_tokenizer.byte_level else ranges.starts
    undropped = "".join(model.singles) if model.unk_id is None else None
    return Letters(
        model.spellings(), character_splits(pre_tokenizer), every_kind, undropped, pre_tokenizer.byte_level
    )


def _is_per_character(
    pre_tokenizer: PreTokenizer, model: ModelCompiler, ranges: NormalizedRanges, characters: Characters
) -> bool:
    # What the host's rules produce is not in `ranges.points`, so ask about every kind of character.
    every_trait = split_traits(ranges.starts, character_splits(pre_tokenizer))
    isolated = not pre_tokenizer.byte_level and bool((every_trait & ALONE == ALONE).all())
    spaces = ranges.starts[unicode.members(SPACE, ranges.starts) & (every_trait & t.SEPARATOR == 0)]
    if pre_tokenizer.byte_level and len(spaces):
        spaces = BYTE_NAMES[[*range(9, 14), 32, *range(128, 256)]]
    strips = (ranges.strip.left or ranges.strip.right) and bool((characters.symbols(spaces) >= 0).any())
    return (model.ignores_neighbours or isolated) and not pre_tokenizer.frames and not strips


def _leave_hard_strips_to_host(pre_tokenizer: PreTokenizer, ranges: NormalizedRanges) -> None:
    if not (ranges.strip.left or ranges.strip.right):
        return
    spaces = unicode.members(SPACE, ranges.points)
    if pre_tokenizer.byte_level:
        ranges.send_to_host(ranges.count(spaces & (ranges.points >= 128)) > 0, "Strip before ByteLevel")
    if pre_tokenizer.frames:
        # The kernels leave a separator for stripped whitespace, and it would count towards a frame.
        ranges.send_to_host(ranges.count(spaces) > 0, "Strip before fixed-length pieces")


def build_split(
    pre_tokenizer: PreTokenizer, letters: Letters | Characters, ranges: NormalizedRanges
) -> t.SplitTables:
    frames, has_letters = pre_tokenizer.frames, isinstance(letters, Letters)
    return t.SplitTables(
        traits=letters.traits,
        plain_letters=letters.plain,
        strip_left=has_letters and ranges.strip.left,
        strip_right=has_letters and ranges.strip.right,
        frame_size=frames.size if frames else 0,
        frame_stride=frames.stride if frames else 0,
        frame_tail=_TAILS[frames.tail] if frames else t.TAIL_WORD,
    )
