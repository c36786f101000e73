"""What a run read, wrote and lost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypedDict

from gputok.losses import Losses, add_losses


class Location(TypedDict):
    file: str
    record: str
    # From 1, as in genome browsers.
    position: int


@dataclass
class Counts(Losses[Location]):
    records: int = 0
    characters: int = 0
    rows: int = 0
    tokens: int = 0

    def to_json(self) -> dict[str, Any]:
        sizes = {name: getattr(self, name) for name in ("records", "characters", "rows", "tokens")}
        losses = {name: dict(sorted(getattr(self, name).items())) for name in ("unknown", "dropped", "first")}
        return sizes | losses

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
            add_losses(whole, part, lambda location: location)
        return whole


def describe_location(location: Location) -> str:
    return f"{location['file']}, record {location['record']!r}, position {location['position']}"
