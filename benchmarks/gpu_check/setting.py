"""What every stage is told."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

# The tokenizers of the agreement stage are dealt to this many processes.
SHARES = min(os.cpu_count() or 1, 7)


class Setting(NamedTuple):
    # A rehearsal runs small cases on the pretend GPU of tests/gpu.
    is_rehearsal: bool
    share: int = 0
    fasta: Path | None = None
    bpe: str | None = None
