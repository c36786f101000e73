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

from gputok.io.arrays import Integers
from gputok.io.mapped import map_file
from gputok.io.sequences import RecordBlock, read_blocks
from gputok.io.strings import Strings


class Spool:
    """The records' sequences, end to end, in a memory-mapped temporary file.

    The file has no name, so the system removes it however the processes end.
    """

    def __init__(self, paths: Sequence[Path], names: bool = False) -> None:
        self._paths = [path.absolute() for path in paths]
        bounds = array("q", [0])
        name_blocks = []
        with tempfile.TemporaryFile() as file:
            for path in paths:
                for block in read_blocks(path):
                    _append(file, block)
                    if names:
                        name_blocks.append(Strings.of(block.names()))
                    bounds.frombytes((bounds[-1] + np.cumsum(block.lengths, dtype=np.int64)).tobytes())
            self._adopt(os.dup(file.fileno()))
        # Record i lies between bounds[i] and bounds[i + 1].
        self.bounds: Integers = np.frombuffer(bounds, dtype=np.int64)
        self.names = Strings.joined(name_blocks) if names else None

    def _adopt(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        self._data = map_file(descriptor)

    def read(self, start: int, end: int) -> bytes:
        return self._data[start:end]

    def __getstate__(self) -> tuple[Any, ...]:
        # A process that is being started can inherit the file. Any other reads the sources again.
        inherited = reduction.DupFd(self._descriptor) if context.get_spawning_popen() else None
        return self._paths, self.bounds, inherited, self.names

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        # Version 0.1.0 kept no names.
        self._paths, self.bounds, inherited, self.names = (*state, None)[:4]
        if inherited:
            self._adopt(inherited.detach())
            return
        again = Spool(self._paths)
        if not np.array_equal(again.bounds, self.bounds):
            names = ", ".join(map(str, self._paths))
            raise ValueError(f"{names} has changed since the dataset was made. Make the dataset again")
        self._adopt(os.dup(again._descriptor))


def _append(file: BinaryIO, block: RecordBlock) -> None:
    view = block.data.data
    spans = zip(block.starts.tolist(), (block.starts + block.lengths).tolist(), strict=True)
    try:
        file.writelines(view[start:end] for start, end in spans)
        file.flush()
    except OSError as error:
        error.add_note(f"The sequences are kept in {tempfile.gettempdir()}. Set TMPDIR to a folder with room")
        raise
