"""The "pre_tokenizer" of a tokenizer file."""

from __future__ import annotations

from functools import cache

from gputok.definition.character_sets import ANY, PUNCTUATION, SPACE, WORD
from gputok.definition.fields import Node, field, unsupported
from gputok.definition.patterns import parse_pattern, pattern_text
from gputok.definition.regex import looks_around, parse_regex
from gputok.definition.schema import checked_steps
from gputok.definition.types import (
    Alternation,
    CharacterSet,
    Concatenation,
    Expression,
    Frames,
    Prefix,
    PreTokenizer,
    Repeat,
    SplitCharacters,
    SplitPattern,
    SplitStep,
)

SPLIT_SPACES = SplitCharacters(SPACE, "Removed")
_ISOLATE_ALL = SplitCharacters(ANY, "Isolated")
_GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_MOST_SPLITS = 16
_LONGEST_FRAME = 1024


def parse_pre_tokenizer(component: object) -> PreTokenizer:
    nodes = list(checked_steps(component, "pre_tokenizer"))
    if len(nodes) > _MOST_SPLITS:
        raise unsupported(f"a pre-tokenizer of more than {_MOST_SPLITS} steps")
    if any(node["type"] == "ByteLevel" for node in nodes[:-1]):
        raise unsupported("the pre-tokenizer ByteLevel before another step")
    byte_level = bool(nodes) and nodes[-1]["type"] == "ByteLevel"
    steps = [step for node in nodes for step in _steps(node)]
    frames = None
    # The kernels for frames run first, and only splits on characters can follow them.
    if steps and not byte_level and all(isinstance(step, SplitCharacters) for step in steps[1:]):
        frames = steps[0] if isinstance(steps[0], Frames) else None
    splits: list[SplitStep] = []
    for step in steps[frames is not None :]:
        split = _as_pattern(step) if isinstance(step, Frames) else step
        if not (splits and _changes_nothing(split, after=splits[-1])):
            splits.append(split)
    prefixes = sum(isinstance(split, Prefix) for split in splits)
    if prefixes > 1 or (byte_level and any(node["type"] == "Metaspace" for node in nodes)):
        raise unsupported("Metaspace together with ByteLevel or with another Metaspace")
    return PreTokenizer(frames, tuple(splits), byte_level)


def _steps(node: Node) -> list[SplitStep | Frames]:
    match node["type"]:
        case "WhitespaceSplit":
            return [SPLIT_SPACES]
        case "Whitespace":
            return [SPLIT_SPACES, SplitCharacters(WORD, "Contiguous")]
        case "BertPreTokenizer":
            return [SPLIT_SPACES, SplitCharacters(PUNCTUATION, "Isolated")]
        case "Punctuation":
            return [
                _simplified(SplitPattern(PUNCTUATION, node.get("behavior", "Isolated"), name="Punctuation"))
            ]
        case "Digits":
            numeric = CharacterSet(named="numeric")
            return [SplitCharacters(numeric, "Isolated" if node["individual_digits"] else "Contiguous")]
        case "CharDelimiterSplit":
            return [SplitCharacters(CharacterSet(field(node, "delimiter", str)), "Removed")]
        case "Split":
            name = f"the pattern {pattern_text(node)}"
            return [_simplified(SplitPattern(parse_pattern(node), node["behavior"], node["invert"], name))]
        case "Metaspace":
            return _metaspace(node)
        case "ByteLevel":
            prefix: list[SplitStep | Frames] = [Prefix(" ", "always")] if node["add_prefix_space"] else []
            return [*prefix, _gpt2_split()] if node.get("use_regex", True) else prefix
        case "FixedLength":
            return [_checked(Frames(node.get("length", 5), node.get("length", 5), "word"))]
        case "gputok.Frames":
            tail = node.get("tail")
            if tail not in ("letters", "none", "error"):
                raise ValueError(
                    f"the tail of gputok.Frames must be letters, none or error, not {tail!a:.40}"
                )
            return [_checked(Frames(field(node, "size", int), field(node, "stride", int), tail))]
    raise unsupported(f"the pre-tokenizer {node['type']!a:.60}")


@cache
def _gpt2_split() -> SplitPattern:
    return SplitPattern(parse_regex(_GPT2_PATTERN), "Isolated", name="ByteLevel's pattern")


def _metaspace(node: Node) -> list[SplitStep | Frames]:
    mark, scheme = field(node, "replacement", str), node.get("prepend_scheme", "always")
    if node.get("add_prefix_space") is False and scheme != "never":
        raise unsupported('Metaspace with add_prefix_space=false but no prepend_scheme="never"')
    prefix, split = Prefix(mark, scheme), SplitCharacters(CharacterSet(mark), "MergedWithNext")
    return [prefix, split] if field(node, "split", bool, True) else [prefix]


def _checked(frames: Frames) -> Frames | SplitCharacters:
    if not 1 <= frames.stride <= frames.size <= _LONGEST_FRAME:
        raise unsupported(
            f"pieces of {frames.size} characters every {frames.stride} "
            f"(the stride must be from 1 to the size, and the size at most {_LONGEST_FRAME})"
        )
    return _ISOLATE_ALL if frames.size == 1 else frames


def _simplified(split: SplitPattern) -> SplitStep | Frames:
    """The same split without an automaton, if there is such a form."""
    behavior = split.behavior
    # These two cut at the same places, whichever side counts as the match.
    if split.invert and behavior not in ("Isolated", "Contiguous"):
        return split
    match split.expression:
        case Concatenation(()) if behavior in ("Isolated", "Removed"):
            return _ISOLATE_ALL
        case CharacterSet() as characters:
            return SplitCharacters(characters, behavior)
        case Repeat(CharacterSet() as characters, 1, None, False) if "Merged" not in behavior:
            return SplitCharacters(characters, "Removed" if behavior == "Removed" else "Contiguous")
        case Alternation((Repeat(body, size, most), rest)) if behavior == "Isolated":
            if body == rest == ANY and 1 <= size == most:
                return _checked(Frames(size, size, "letters"))
    return split


def _as_pattern(frames: Frames) -> SplitPattern:
    if frames.stride < frames.size or frames.tail not in ("word", "letters"):
        raise unsupported("gputok.Frames after another step, or before a pattern, Metaspace or ByteLevel")
    expression: Expression = Repeat(ANY, 1, frames.size)
    if frames.tail == "letters":
        expression = Alternation((Repeat(ANY, frames.size, frames.size), ANY))
    return SplitPattern(expression, "Isolated", name=f"pieces of {frames.size} characters")


def _changes_nothing(split: SplitStep, after: SplitStep) -> bool:
    """MoLFormer keeps the matches of a pattern, and then isolates them again. Each matches itself whole."""
    return (
        isinstance(split, SplitPattern)
        and isinstance(after, SplitPattern)
        and (after.behavior, after.invert, split.behavior) == ("Removed", True, "Isolated")
        and split.expression == after.expression
        and not looks_around(split.expression)
    )
