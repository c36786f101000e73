"""The "normalizer" of a tokenizer file."""

from __future__ import annotations

from collections.abc import Iterator

from gputok.definition.character_sets import SPACE
from gputok.definition.charsmap import ascii_replacements
from gputok.definition.fields import Node, checked, field, unsupported
from gputok.definition.patterns import literal_of, parse_pattern, pattern_text
from gputok.definition.schema import checked_steps
from gputok.definition.types import (
    CharacterSet,
    Charsmap,
    Decompose,
    MapUnicode,
    NormalizerStep,
    Repeat,
    ReplaceRun,
    ReplaceSet,
    ReplaceText,
    RequireAscii,
    Strip,
    Substitute,
)

NFD = MapUnicode("nfd")
_LOWERCASE = MapUnicode("lowercase")
STRIP_ACCENTS = ReplaceSet(CharacterSet(named="mark"), "")
_STRIP_BERT_ACCENTS = ReplaceSet(CharacterSet(named="nonspacing_mark"), "")
_NMT = Substitute(
    dict.fromkeys(map(chr, [*range(0x01, 0x09), 0x0B, *range(0x0E, 0x20), 0x7F, 0x8F, 0x9F]), "")
    | dict.fromkeys("\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd", " ")
)
_MOST_STEPS = 1000
_LONGEST_RUN = 1000
_LONGEST_REPLACEMENT = 256


def parse_normalizer(component: object) -> tuple[NormalizerStep, ...]:
    steps: list[NormalizerStep] = []
    for count, node in enumerate(checked_steps(component, "normalizer")):
        if count == _MOST_STEPS:
            raise unsupported(f"a normalizer of more than {_MOST_STEPS} steps")
        for step in _steps(node):
            if steps and isinstance(step, Substitute) and isinstance(steps[-1], Substitute):
                steps[-1] = _chained(steps[-1], step)
            else:
                steps.append(step)
    return tuple(_with_marks_sorted(steps))


def _steps(node: Node) -> list[NormalizerStep]:
    match node["type"]:
        case "Lowercase":
            return [_LOWERCASE]
        case "NFD":
            return [NFD]
        case "NFC" | "NFKC" | "NFKD":
            return [RequireAscii(node["type"])]
        case "Nmt":
            return [_NMT]
        case "Precompiled":
            replacements = ascii_replacements(node["precompiled_charsmap"])
            return [
                RequireAscii("Precompiled"),
                Charsmap({key: _short(new) for key, new in replacements.items()}),
            ]
        case "StripAccents":
            return [STRIP_ACCENTS]
        case "Strip":
            return [Strip(node["strip_left"], node["strip_right"])]
        case "Replace":
            return [_replace(node)]
        case "BertNormalizer":
            return _bert(node)
        case "gputok.Substitute":
            replacements = field(node, "replacements", dict)
            if any(len(checked(c, str, "a replacement")) != 1 for pair in replacements.items() for c in pair):
                raise ValueError("gputok.Substitute must map single characters to single characters")
            return [Substitute(dict(replacements))]
    raise unsupported(f"the normalizer {node['type']!a:.60}")


def _replace(node: Node) -> NormalizerStep:
    pattern, content = parse_pattern(node), _short(field(node, "content", str))
    match pattern:
        case Repeat(CharacterSet() as characters, 1, None, False) if not content:
            return ReplaceSet(characters, "")
        case Repeat(CharacterSet() as one, shortest, None, False) if literal_of(one) and shortest:
            if shortest > _LONGEST_RUN:
                raise unsupported(f"Replace of a run of more than {_LONGEST_RUN:,} characters")
            return ReplaceRun(one.listed, shortest, content)
        case CharacterSet(listed) if pattern.is_listed:
            return Substitute(dict.fromkeys(listed, content))
        case CharacterSet():
            return ReplaceSet(pattern, content)
    if literal := literal_of(pattern):
        return ReplaceText(literal, content)
    raise unsupported(f"Replace on the pattern {pattern_text(node)}")


def _bert(node: Node) -> list[NormalizerStep]:
    steps: list[NormalizerStep] = []
    lowercase = node["lowercase"]
    if node["clean_text"]:
        steps += [ReplaceSet(CharacterSet(named="control"), ""), ReplaceSet(SPACE, " ")]
    if node["handle_chinese_chars"]:
        steps.append(ReplaceSet(CharacterSet(named="chinese"), " ", surround=True))
    if field(node, "strip_accents", bool, lowercase):
        steps += [NFD, _STRIP_BERT_ACCENTS]
    return [*steps, _LOWERCASE] if lowercase else steps


def _short(content: str) -> str:
    if len(content) > _LONGEST_REPLACEMENT:
        raise unsupported(f"Replace steps that make over {_LONGEST_REPLACEMENT} characters of one")
    return content


def _chained(first: Substitute, second: Substitute) -> Substitute:
    table = str.maketrans(second.replacements)
    passed_on = {key: _short(value.translate(table)) for key, value in first.replacements.items()}
    return Substitute(second.replacements | passed_on)


def _with_marks_sorted(steps: list[NormalizerStep]) -> Iterator[NormalizerStep]:
    """NFD also sorts marks, which depends on the neighbours. That does not show if they are then removed."""
    for at, step in enumerate(steps):
        following = next((later for later in steps[at + 1 :] if later != _LOWERCASE), None)
        shows = step == NFD and following not in (NFD, STRIP_ACCENTS, _STRIP_BERT_ACCENTS)
        yield Decompose() if shows else step
