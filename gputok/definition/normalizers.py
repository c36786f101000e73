"""The "normalizer" of a tokenizer file."""

from __future__ import annotations

from gputok.definition.fields import Node, checked, field, unsupported
from gputok.definition.patterns import SPACE, Run, parse_pattern, regex_of
from gputok.definition.schema import steps_of
from gputok.definition.types import (
    CharacterSet,
    MapUnicode,
    NormalizerStep,
    ReplaceRun,
    ReplaceSet,
    ReplaceText,
    Strip,
    Substitute,
)

NFD = MapUnicode("nfd")
_LOWERCASE = MapUnicode("lowercase")
STRIP_ACCENTS = ReplaceSet(CharacterSet(named="mark"), "")
_STRIP_BERT_ACCENTS = ReplaceSet(CharacterSet(named="nonspacing_mark"), "")
_MOST_STEPS = 1000
_LONGEST_REPLACEMENT = 256


def parse_normalizer(component: object) -> tuple[NormalizerStep, ...]:
    steps: list[NormalizerStep] = []
    for count, node in enumerate(steps_of(component, "normalizer")):
        if count == _MOST_STEPS:
            raise unsupported(f"a normalizer of more than {_MOST_STEPS} steps")
        for step in _steps(node):
            if steps and isinstance(step, Substitute) and isinstance(steps[-1], Substitute):
                steps[-1] = _chained(steps[-1], step)
            else:
                steps.append(step)
    _require_marks_removed(steps)
    return tuple(steps)


def _steps(node: Node) -> list[NormalizerStep]:
    match node["type"]:
        case "Lowercase":
            return [_LOWERCASE]
        case "NFD":
            return [NFD]
        case "StripAccents":
            return [STRIP_ACCENTS]
        case "Strip":
            return [Strip(field(node, "strip_left", bool), field(node, "strip_right", bool))]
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
        case Run(characters, 1) if not content:
            return ReplaceSet(characters, "")
        case Run(CharacterSet(listed, None, False), shortest) if len(listed) == 1:
            return ReplaceRun(listed, shortest, content)
        case CharacterSet(listed, None, False):
            return Substitute(dict.fromkeys(listed, content))
        case CharacterSet():
            return ReplaceSet(pattern, content)
        case str() if pattern:
            return ReplaceText(pattern, content)
    raise unsupported(f"Replace on the pattern {regex_of(node) or ''!a:.120}")


def _bert(node: Node) -> list[NormalizerStep]:
    steps: list[NormalizerStep] = []
    lowercase = field(node, "lowercase", bool)
    if field(node, "clean_text", bool):
        steps += [ReplaceSet(CharacterSet(named="control"), ""), ReplaceSet(SPACE, " ")]
    if field(node, "handle_chinese_chars", bool):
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


def _require_marks_removed(steps: list[NormalizerStep]) -> None:
    """NFD also sorts marks, which depends on the neighbours unless the marks are then removed."""
    others = [step for step in steps if step != _LOWERCASE]
    for step, following in zip(others, [*others[1:], None], strict=False):
        if step == NFD and following not in (NFD, STRIP_ACCENTS, _STRIP_BERT_ACCENTS):
            raise unsupported("the normalizer NFD without StripAccents after it")
