"""They work in place. Counters and positions are contiguous 64-bit integers."""

from typing import Any

from numpy.typing import NDArray

def scramble(counters: NDArray[Any], key: int, /) -> None:
    """Turns counters into SplitMix64's outputs at them."""

def flip(counters: NDArray[Any], key: int, probability: float, flags: NDArray[Any], /) -> None:
    """Negates each flag if bits 1 to 53 of the output at its counter are below this share of 2**53."""

def shuffle(positions: NDArray[Any], count: int, keys: list[int], /) -> None:
    """Turns positions into what stands there in the permutation of range(count) that eight keys choose."""
