"""Where in a genome a sample lies, and the user's targets for those places."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gputok.io.arrays import Integers
from gputok.io.genome import Genome
from gputok.io.intervals.regions import Regions


class Interval(NamedTuple):
    contig: str
    start: int
    end: int
    strand: str

    @classmethod
    def of(cls, found: Regions, genome: Genome) -> Interval:
        """The first of these regions, without what lies outside its contig."""
        contig = found.contigs.item(0)
        start, end = (
            min(max(at.item(0), 0), genome.lengths.item(contig)) for at in (found.starts, found.ends)
        )
        return cls(genome.name(contig), start, end, "-" if found.minus[0] else "+")


class Places(NamedTuple):
    """What `targets` is given: arrays with an entry for each sample, after this epoch's shift and strand.

    They are 0-based, half-open and unclipped, so `end - start` is the sample's length. Its base j is
    `start + j`, or `end - 1 - j` on the minus strand.
    """

    # The genome's file as a Path, and the contig's name as a str.
    genome: NDArray[np.object_]
    contig: NDArray[np.object_]
    start: Integers
    end: Integers
    minus: NDArray[np.bool_]
    # The row of the BED file from 0 or, without one, the contig's number.
    row: Integers


TargetFunction = Callable[[Places], Mapping[str, Any]]


class Targets:
    """Calls the user's function, and checks what it gives."""

    def __init__(self, function: TargetFunction, genome: Genome, taken: Collection[Any]) -> None:
        """`taken` are the names of the dataset's other fields."""
        if not callable(function):
            raise TypeError(f"targets takes a function of places, not {function!r:.60}")
        self._function, self._genome, self._taken = function, genome, taken
        # Each contig's file and name, looked up when a sample first lies on it.
        self._files, self._names = np.empty((2, len(genome.lengths)), object)
        self._are_known = np.zeros(len(genome.lengths), np.bool_)

    def at(self, indices: Integers, found: Regions, rows: Integers) -> dict[str, Any]:
        for contig in set(found.contigs[~self._are_known[found.contigs]].tolist()):
            self._files[contig] = self._genome.file_of(contig).absolute()
            self._names[contig], self._are_known[contig] = self._genome.name(contig), True
        files, names = self._files[found.contigs], self._names[found.contigs]
        try:
            # Copies, since the function may change them in place.
            places = Places(
                files, names, found.starts.copy(), found.ends.copy(), found.minus.copy(), rows.copy()
            )
            return self._checked(self._function(places), len(indices))
        except Exception as error:  # noqa: BLE001 (it is raised below, with its sample)
            failure = error
        # The function saw many samples at once, so halving finds the one that it fails on.
        if len(indices) > 1:
            for half in np.array_split(np.arange(len(indices)), 2):
                self.at(indices[half], found.take(half), rows[half])
        others = f" and the {len(indices) - 1:,} read with it" if len(indices) > 1 else ""
        place = f"{names[0]!r} from {found.starts[0]} to {found.ends[0]} on {'+-'[int(found.minus[0])]}"
        raise ValueError(
            f"targets failed for sample {indices[0]} ({place}){others}: {type(failure).__name__}: {failure}"
        ) from failure

    def _checked(self, targets: Any, count: int) -> dict[str, Any]:
        if not isinstance(targets, Mapping):
            raise TypeError(f'it must give a dict, such as {{"labels": array}}, not {type(targets).__name__}')
        columns = {name: _as_column(name, values) for name, values in targets.items()}
        for name, values in columns.items():
            if name in self._taken:
                raise ValueError(f"the samples have a field {name!r} already. Rename it, or see columns=")
            has_rows = isinstance(values, list) or values.ndim > 0
            if (found := len(values) if has_rows else 0) != count:
                raise ValueError(
                    f"{name!r} must have a row for each of the {count:,} places, and has {found:,}"
                )
        return columns


def _as_column(name: str, values: Any) -> list[Any] | NDArray[Any] | Tensor:
    """A copy, since the function may fill the same array again. A pandas index must not pick the rows."""
    if isinstance(values, list | tuple):
        return list(values)
    if isinstance(values, Tensor):
        return values.detach().clone()
    if isinstance(values, np.ma.MaskedArray) and values.count() < values.size:
        raise ValueError(f"{name!r} has masked entries, which a tensor cannot hold: use its filled()")
    return np.array(np.asarray(values))
