"""A loader's saved position, and the check that it belongs to the loader that is given it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# Raise this whenever the same settings would give another order or other draws.
FORMAT = 1


def check_state(saved: Mapping[str, Any], own: Mapping[str, Any], dataset: Any) -> None:
    if not isinstance(saved, Mapping) or "format" not in saved:
        raise ValueError("this is not the state of a Loader: pass what Loader.state_dict() returned")
    if saved["format"] != FORMAT:
        raise ValueError(
            f"the state has format {saved['format']}, and this gputok reads format {FORMAT}. "
            "Use the version that saved it, or start at an epoch's beginning with set_epoch"
        )
    if missing := [key for key in own if key not in saved]:
        raise ValueError(f"the state lacks {', '.join(missing)}: pass all that Loader.state_dict() returned")
    prints = {saved["fingerprint"], own["fingerprint"]} - {None}
    if saved["samples"] != own["samples"] or len(prints) > 1:
        difference = (
            f"it had {saved['samples']} samples, and this one has {own['samples']}"
            if saved["samples"] != own["samples"]
            else "its sequences or settings differ"
        )
        name = repr(dataset) if type(dataset).__module__.startswith("gputok") else type(dataset).__name__
        raise ValueError(
            f"the state was saved from another dataset than {name}: {difference}. "
            "Use the same files and settings, or start at an epoch's beginning with set_epoch"
        )
    for setting, value in own["settings"].items():
        if saved["settings"].get(setting) != value:
            raise ValueError(
                f"the state was saved with {setting}={saved['settings'].get(setting)}, and this loader has "
                f"{setting}={value}. Use the same, or start at an epoch's beginning with set_epoch"
            )
