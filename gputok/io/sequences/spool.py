"""Random access to files that can only be read from start to end."""

from __future__ import annotations

import os
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from multiprocessing import context, reduction
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gputok.io.arrays import Bytes, Integers
from gputok.io.gather import RNA, UNKNOWN, copy_spans, find_molecules
from gputok.io.mapped import changed_file, map_file
from gputok.io.sequences import RecordBlock, read_blocks
from gputok.io.strings import Strings

# A spool needs its file descriptor only to hand it to a spawned worker. So that thousands of datasets can be
# joined, only this many keep theirs, and a spawned worker reads the files of the others again.
_MOST_DESCRIPTORS = 128
_descriptors: weakref.WeakKeyDictionary[Spool, int] = weakref.WeakKeyDictionary()
_NEARBY = 4096


class Spool:
    """The records' sequences, end to end, in a memory-mapped temporary file.

    The file has no name, so the system removes it however the processes end.
    """

    def __init__(self, paths: Sequence[Path], names: bool = False) -> None:
        self._paths = [path.absolute() for path in paths]
        bounds = array("q", [0])
        name_blocks = []
        # The number of each file's first record, and then of all records. A pickle does not keep it.
        self.first_records = [0]
        with tempfile.TemporaryFile() as file:
            for path in paths:
                for block in read_blocks(path):
                    _append(file, block)
                    if names:
                        name_blocks.append(Strings.of(block.names()))
                    bounds.frombytes((bounds[-1] + np.cumsum(block.lengths, dtype=np.int64)).tobytes())
                self.first_records.append(len(bounds) - 1)
            self._adopt(os.dup(file.fileno()))
        # Record i lies between bounds[i] and bounds[i + 1].
        self.bounds: Integers = np.frombuffer(bounds, dtype=np.int64)
        self.names = Strings.joined(name_blocks) if names else None

    def _adopt(self, descriptor: int) -> None:
        self.data = map_file(descriptor)
        if len(_descriptors) < _MOST_DESCRIPTORS:
            _descriptors[self] = descriptor
            weakref.finalize(self, os.close, descriptor)
        else:
            os.close(descriptor)

    def read(self, start: int, end: int) -> bytes:
        return self.data[start:end].tobytes()

    def gather(self, starts: Integers, lengths: Integers) -> Bytes:
        """Spans of its records, end to end."""
        found = np.empty(lengths.sum(), np.uint8)
        if copy_spans([self.data], starts, lengths, found) < len(starts):
            raise IndexError("a span lies outside the records")
        return found

    def are_rna(self, starts: Integers, lengths: Integers) -> NDArray[np.bool_]:
        """Whether each record is written with U and no T. One with neither goes by the records around it."""
        molecules = find_molecules(self.data, starts, lengths)
        if not molecules.all():
            unknown = molecules == UNKNOWN
            firsts = np.maximum(starts[unknown] - _NEARBY, 0)
            molecules[unknown] = find_molecules(
                self.data, firsts, np.minimum(len(self.data) - firsts, 2 * _NEARBY)
            )
        is_rna: NDArray[np.bool_] = molecules == RNA
        return is_rna

    def __getstate__(self) -> tuple[Any, ...]:
        # A process that is being started can inherit the file. Any other reads the sources again.
        can_inherit = context.get_spawning_popen() and self in _descriptors
        inherited = reduction.DupFd(_descriptors[self]) if can_inherit else None
        return self._paths, self.bounds, inherited, self.names

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        # Version 0.1.0 kept no names.
        self._paths, self.bounds, inherited = state[:3]
        self.names = state[3] if len(state) > 3 else None
        if inherited:
            self._adopt(inherited.detach())
            return
        again = Spool(self._paths)
        if not np.array_equal(again.bounds, self.bounds):
            more = f", or one of {len(self._paths) - 1:,} more," if len(self._paths) > 1 else ""
            raise changed_file(f"{self._paths[0]}{more}")
        self.data = again.data
        if again in _descriptors:
            self._adopt(os.dup(_descriptors.pop(again)))


def _append(file: BinaryIO, block: RecordBlock) -> None:
    view = block.data.data
    spans = zip(block.starts.tolist(), (block.starts + block.lengths).tolist(), strict=True)
    try:
        file.writelines(view[start:end] for start, end in spans)
        file.flush()
    except OSError as error:
        error.add_note(f"The sequences are kept in {tempfile.gettempdir()}. Set TMPDIR to a folder with room")
        raise
