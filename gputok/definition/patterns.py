"""The "pattern" of a Replace or a Split, and the simple forms that need no automaton."""

from __future__ import annotations

from gputok.definition.fields import Node, field
from gputok.definition.regex import literal_expression, parse_regex
from gputok.definition.types import CharacterSet, Concatenation, Expression


def parse_pattern(node: Node) -> Expression:
    pattern = node["pattern"]
    if "String" in pattern:
        return literal_expression(field(pattern, "String", str))
    return parse_regex(field(pattern, "Regex", str))


def pattern_text(node: Node) -> str:
    """For messages."""
    return f"{next(iter(node['pattern'].values()))!a:.120}"


def literal_of(expression: Expression) -> str | None:
    """The one text that it matches, if it spells that out."""
    if isinstance(expression, CharacterSet):
        return expression.listed if expression.is_listed and len(expression.listed) == 1 else None
    if not isinstance(expression, Concatenation):
        return None
    parts = [literal_of(part) for part in expression.parts]
    return None if None in parts else "".join(filter(None, parts))
