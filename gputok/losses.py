"""The report of lost characters, and the settings that would keep them. Nothing here imports torch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

Place = TypeVar("Place")
OtherPlace = TypeVar("OtherPlace")
Fate = Literal["unknown", "dropped"]
SettingValue = str | int | dict[str, str]


@dataclass
class Losses(Generic[Place]):
    """How often each character became the unknown token or was dropped, and where it first did."""

    unknown: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    first: dict[str, Place] = field(default_factory=dict)


class Loss(NamedTuple, Generic[Place]):
    character: str
    fate: Fate
    times: int
    first: Place


def add_losses(total: Losses[Place], later: Losses[OtherPlace], place: Callable[[OtherPlace], Place]) -> None:
    """Counts the losses of later text into `total`. `place` restates where one stands, in `total`'s terms."""
    total.unknown += later.unknown
    total.dropped += later.dropped
    for character, where in later.first.items():
        if character not in total.first:
            total.first[character] = place(where)


def list_losses(losses: Losses[Place]) -> list[Loss[Place]]:
    """The most frequent first."""
    counters: dict[Fate, Counter[str]] = {"unknown": losses.unknown, "dropped": losses.dropped}
    found = [
        Loss(character, fate, times, losses.first[character])
        for fate, counter in counters.items()
        for character, times in counter.items()
    ]
    return sorted(found, key=lambda loss: (-loss.times, loss.character))


def as_keyword(setting: str, value: SettingValue) -> str:
    return f"{setting}={value!r}".replace("'", '"')


class Fix(NamedTuple):
    """A setting of `Tokenizer.from_pretrained` that would keep a lost character."""

    setting: Literal["case", "translate", "split_every"]
    value: SettingValue

    def describe(self, spell: Callable[[str, SettingValue], str] = as_keyword) -> str:
        """`spell` writes one setting: as a keyword argument, or as an option of the command."""
        text = spell(self.setting, self.value)
        if self.setting == "split_every" and self.value != 1:
            text += f" (with {spell('split_stride', 1)} if the model's k-mers overlap)"
        return text
