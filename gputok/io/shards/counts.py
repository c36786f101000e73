"""What a run read, wrote and lost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypedDict


class Location(TypedDict):
    file: str
    record: str
    # From 1, as in genome browsers.
    position: int


@dataclass
class Counts:
    records: int = 0
    characters: int = 0
    rows: int = 0
    tokens: int = 0
    unknown: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    # Where each unknown or dropped character first stands.
    first: dict[str, Location] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {
            name: dict(sorted(value.items())) if isinstance(value, dict) else value
            for name, value in vars(self).items()
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Counts:
        counters: dict[str, Any] = {name: Counter(saved[name]) for name in ("unknown", "dropped")}
        return cls(**saved | counters)

    @classmethod
    def total(cls, parts: Iterable[Counts]) -> Counts:
        """The sum of parts that are in the order of the input."""
        whole = cls()
        for part in parts:
            whole.records += part.records
            whole.characters += part.characters
            whole.rows += part.rows
            whole.tokens += part.tokens
            whole.unknown += part.unknown
            whole.dropped += part.dropped
            whole.first = part.first | whole.first
        return whole


def describe_location(location: Location) -> str:
    return f"{location['file']}, record {location['record']!r}, position {location['position']}"
