"""All arrays are contiguous, and int64 but for the strands. Only `windows` and the outputs are checked."""

from array import array

from numpy import bool_
from numpy.typing import NDArray

from gputok.io.arrays import Integers

def locate(
    windows: Integers | array[int],
    runs: tuple[int, Integers, Integers],
    tiles: tuple[int, int, bool, Integers, Integers, Integers, Integers, NDArray[bool_], Integers],
    moves: tuple[int, int, float, int],
    found: Integers,
    minus: NDArray[bool_],
    /,
) -> None:
    """Writes each window's strand, and in `found`, [4, windows], its contig, start, end and interval.

    `runs` and `tiles` are those of `Tiling`, and `moves` is its `Moves`. Negative windows count from the end.
    """
