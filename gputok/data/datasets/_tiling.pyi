"""All arrays are contiguous, and int64 but for the strands. Only `windows` and the outputs are checked."""

from array import array

from numpy import bool_
from numpy.typing import NDArray

from gputok.io.arrays import Integers

def locate(
    windows: Integers | array[int],
    count: int,
    run_firsts: Integers,
    run_skips: Integers,
    length: int,
    stride: int,
    moves_back: bool,
    firsts: Integers,
    contigs: Integers,
    starts: Integers,
    ends: Integers,
    minus: NDArray[bool_],
    contig_lengths: Integers,
    max_shift: int,
    shift_key: int,
    flip_probability: float,
    strand_key: int,
    found: Integers,
    found_minus: NDArray[bool_],
    /,
) -> None:
    """Writes each window's strand, and in `found`, [4, windows], its contig, start, end and interval.

    `Tiling` explains the runs and the intervals. Negative windows count from the end.
    """
