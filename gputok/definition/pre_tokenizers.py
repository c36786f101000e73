"""The "pre_tokenizer" of a tokenizer file."""

from __future__ import annotations

import re
from typing import Literal, cast, get_args

from gputok.definition.fields import Node, field, unsupported
from gputok.definition.patterns import ANY, SPACE, Run, parse_pattern, regex_of
from gputok.definition.schema import steps_of
from gputok.definition.types import (
    CharacterSet,
    Frames,
    PreTokenizer,
    SplitBehavior,
    SplitCharacters,
    SplitText,
)

SPLIT_SPACES = SplitCharacters(SPACE, "Removed")
_MOST_SPLITS = 16
_LONGEST_FRAME = 1024


def parse_pre_tokenizer(component: object) -> PreTokenizer:
    nodes = list(steps_of(component, "pre_tokenizer"))
    if len(nodes) > _MOST_SPLITS:
        raise unsupported(f"a pre-tokenizer of more than {_MOST_SPLITS} steps")
    frames = _frames(nodes[0]) if nodes else None
    if frames:
        del nodes[0]
    byte_level = nodes.pop() if nodes and nodes[-1]["type"] == "ByteLevel" else None
    splits = tuple(split for node in nodes for split in _splits(node))
    if frames and frames.size == 1:
        frames, splits = None, (SplitCharacters(ANY, "Isolated"), *splits)
    if frames and (byte_level or any(isinstance(split, SplitText) for split in splits)):
        raise unsupported("fixed-length pieces followed by ByteLevel or by a Split on several characters")
    if byte_level is None:
        return PreTokenizer(frames, splits)
    return PreTokenizer(
        splits=splits,
        byte_level=True,
        byte_level_regex=field(byte_level, "use_regex", bool, True),
        prefix_space=field(byte_level, "add_prefix_space", bool),
    )


def _frames(node: Node) -> Frames | None:
    if node["type"] == "FixedLength":
        size = field(node, "length", int, 5)
        frames = Frames(size, size, "word")
    elif node["type"] == "gputok.Frames":
        tail = field(node, "tail", str)
        if tail not in ("letters", "none"):
            raise ValueError(f'the tail of gputok.Frames must be "letters" or "none", not {tail!a:.40}')
        size, stride = field(node, "size", int), field(node, "stride", int)
        frames = Frames(size, stride, cast(Literal["letters", "none"], tail))
    elif node["type"] == "Split" and node.get("behavior") == "Isolated":
        kmers = re.fullmatch(r"\[\\s\\S\]\{([0-9]{1,9})\}\|\[\\s\\S\]", regex_of(node) or "")
        if not kmers:
            return None
        frames = Frames(int(kmers[1]), int(kmers[1]), "letters")
    else:
        return None
    if not 1 <= frames.stride <= frames.size <= _LONGEST_FRAME:
        raise unsupported(
            f"pieces of {frames.size} characters every {frames.stride} "
            f"(the stride must be from 1 to the size, and the size at most {_LONGEST_FRAME})"
        )
    return frames


def _splits(node: Node) -> list[SplitCharacters | SplitText]:
    match node["type"]:
        case "WhitespaceSplit":
            return [SPLIT_SPACES]
        case "Whitespace":
            return [SPLIT_SPACES, SplitCharacters(CharacterSet(named="word"), "Contiguous")]
        case "BertPreTokenizer":
            return [SPLIT_SPACES, SplitCharacters(CharacterSet(named="punctuation"), "Isolated")]
        case "Split":
            return [_split(node)]
        case "ByteLevel" | "FixedLength" | "gputok.Frames":
            raise unsupported(f"the pre-tokenizer {node['type']} at this place in a Sequence")
    raise unsupported(f"the pre-tokenizer {node['type']!a:.60}")


def _split(node: Node) -> SplitCharacters | SplitText:
    pattern = parse_pattern(node)
    behavior = cast(SplitBehavior, field(node, "behavior", str))
    if behavior not in get_args(SplitBehavior):
        raise ValueError(f"Split has the unknown behavior {behavior!a:.40}")
    # Isolated cuts at both ends of every match, whichever side counts as the match.
    if field(node, "invert", bool, False) and behavior != "Isolated":
        raise unsupported(f"an inverted Split with the behavior {behavior}")
    match pattern:
        case "" if behavior in ("Isolated", "Removed"):
            return SplitCharacters(ANY, "Isolated")
        case str() if pattern:
            return SplitText(pattern, behavior)
        case CharacterSet():
            return SplitCharacters(pattern, behavior)
        case Run(characters, 1) if behavior in ("Removed", "Isolated", "Contiguous"):
            return SplitCharacters(characters, "Removed" if behavior == "Removed" else "Contiguous")
    raise unsupported(f"Split on the pattern {regex_of(node) or ''!a:.120} with the behavior {behavior}")
