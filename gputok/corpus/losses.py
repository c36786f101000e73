"""Unknown and dropped characters, each with the command-line option that would keep it."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

from gputok.io.shards.counts import Counts, Location, describe_location
from gputok.tokenizer import Tokenizer, compiled_of


@dataclass(frozen=True)
class Loss:
    character: str
    fate: str
    count: int
    first: Location
    # Empty if no option would help.
    fix: str

    def __str__(self) -> str:
        times = "once, in" if self.count == 1 else f"{self.count:,} times, first in"
        fix = f": try {self.fix}" if self.fix else ""
        return f"{self.character!r} is {self.fate} {times} {describe_location(self.first)}{fix}"


def list_losses(tok: Tokenizer, counts: Counts) -> list[Loss]:
    """The most frequent first."""
    losses = [
        Loss(character, fate, count, counts.first[character], fix_for(tok, character))
        for fate, counter in (("unknown", counts.unknown), ("dropped", counts.dropped))
        for character, count in counter.items()
    ]
    return sorted(losses, key=lambda loss: (-loss.count, loss.character))


def fix_for(tok: Tokenizer, character: str) -> str:
    """The tokenizer's advice, with its keyword settings written as options."""
    advice = re.sub(r"split_(\w+)=", r"--split-\1 ", compiled_of(tok).auditor.advice(character))
    advice = re.sub(r"""case=["'](\w+)["']""", r"--case \1", advice)
    return re.sub(
        r"""translate=\{["'](.)["']: ?["'](.)["']\}""",
        lambda found: "--translate " + shlex.quote(f"{found[1]}={found[2]}"),
        advice,
    )
