"""Refusing outputs that the system would grant, and then kill the process for touching."""

from __future__ import annotations

from gputok.encoding.memory import host_memory

# Outputs below this many cells are never questioned.
MANY_CELLS = 2**28
_LEAST_FILL = 0.1


def require_host_memory(size: int, advice: str) -> None:
    if size > MANY_CELLS and size > (limit := host_memory()):
        raise ValueError(
            f"this batch would take {size / 2**30:,.1f} GiB, more than the machine has "
            f"for this job ({limit / 2**30:,.1f} GiB); {advice}"
        )


def require_mostly_filled(rows: int, width: int, used: int, advice: str) -> None:
    if rows * width > MANY_CELLS and used < _LEAST_FILL * rows * width:
        raise ValueError(
            f"padding {rows:,} rows to the longest, of {width:,}, would make {rows * width:,} cells, "
            f"nearly all of them padding; {advice}"
        )
