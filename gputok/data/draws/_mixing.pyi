"""Both work in place, on a contiguous array of 64-bit integers."""

from typing import Any

from numpy.typing import NDArray

def scramble(counters: NDArray[Any], key: int, /) -> None:
    """Turns counters into SplitMix64's outputs at them."""

def shuffle(positions: NDArray[Any], count: int, keys: list[int], /) -> None:
    """Turns positions into what stands there in the permutation of range(count) that eight keys choose."""
