"""Lost characters in the command's terms: files and records for rows, and options for settings."""

from __future__ import annotations

import re
import shlex
from typing import Any, TypedDict

from gputok.encoding.compiled_tokenizer import CompiledTokenizer
from gputok.encoding.fixes import Surroundings, suggests_alignment
from gputok.io.shards.counts import Counts, Location, describe_location
from gputok.losses import Losses, SettingValue, list_losses

_ALIGNMENT_FILE = re.compile(r"\.a[23]m(\.\w+)?$", re.IGNORECASE)


class ReportedLoss(TypedDict):
    """An entry of `gputok inspect --json`."""

    character: str
    fate: str
    count: int
    first: Location
    # Empty if no option would help.
    fix: str


def report_losses(compiled: CompiledTokenizer, counts: Counts) -> list[ReportedLoss]:
    return [
        ReportedLoss(
            character=character,
            fate=fate,
            count=count,
            first=at,
            fix=option_for(compiled, character, surroundings(counts, counts.characters, at["file"])),
        )
        for character, fate, count, at in list_losses(counts)
    ]


def describe_loss(loss: ReportedLoss) -> str:
    times = "once, in" if loss["count"] == 1 else f"{loss['count']:,} times, first in"
    fix = f": try {loss['fix']}" if loss["fix"] else ""
    return f"{loss['character']!r} is {loss['fate']} {times} {describe_location(loss['first'])}{fix}"


def surroundings(losses: Losses[Any], characters: int, file: str) -> Surroundings:
    """Judged without the text: a tokenizer that loses lower case kept a good part of it as capitals."""
    lower_case = sum(loss.times for loss in list_losses(losses) if loss.character.islower())
    may_be_aligned = bool(_ALIGNMENT_FILE.search(file)) or suggests_alignment(losses.first)
    return Surroundings(lower_case < 0.9 * characters, may_be_aligned)


def option_for(compiled: CompiledTokenizer, character: str, around: Surroundings) -> str:
    """The option that would keep a lost character, or nothing."""
    fix = compiled.auditor.fixes.for_character(character, around)
    return fix.describe(_as_option) if fix else ""


def _as_option(setting: str, value: SettingValue) -> str:
    text = ",".join(map("=".join, value.items())) if isinstance(value, dict) else str(value)
    return f"--{setting.replace('_', '-')} {shlex.quote(text)}"
