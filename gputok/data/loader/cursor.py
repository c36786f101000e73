"""Where a pass over a loader stands."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, repeat
from typing import Any, NamedTuple

from gputok.data.draws import Draws
from gputok.data.loader.batching import Batching
from gputok.data.loader.ranks import Rank

# Of saved states. Raise it whenever the same settings would give other batches or other draws.
FORMAT = 3
AFRESH = "or start at an epoch's beginning with set_epoch"


class PoolStart(NamedTuple):
    """A stream is read in pools of samples, and can be read again from the start of one."""

    # The samples before it, and the pools.
    samples: int = 0
    pools: int = 0
    # What the stream's own `state_dict` gave there, if it has one.
    state: Any = None
    is_end: bool = False
    # A checksum of the pool's first sample, which shows whether `state` really leads back to it.
    checksum: int | None = None
    # Of a stream with a state: the sizes of the pools before it, as runs of [size, pools].
    sizes: list[list[int]] | None = None

    def after(self, size: int, state: Any) -> PoolStart:
        """The start of the next pool."""
        runs = self.sizes or []
        runs = [*runs[:-1], [size, runs[-1][1] + 1]] if runs and runs[-1][0] == size else [*runs, [size, 1]]
        return PoolStart(self.samples + size, self.pools + 1, state, sizes=None if state is None else runs)


class StreamCursor(NamedTuple):
    """Bit i of a mask stands for the stream's sample number `start.samples + i`."""

    start: PoolStart = PoolStart()
    # The samples that some rank has had; and those of them that came before the batching last changed.
    done: int = 0
    done_before: int = 0


class Cursor(NamedTuple):
    """It holds no list of samples, which the sampler works out again. One rank's suits every rank.

    A pass is one epoch or, with `steps`, runs through several.
    """

    # The batches that each rank has had in this pass.
    batches_done: int = 0
    # None for a map-style dataset, and for a stream of which only the count of batches is known.
    stream: StreamCursor | None = None
    # The pass, as `set_epoch` numbers it; the epoch in which it began; and the one that it has reached.
    number: int = 0
    first_epoch: int = 0
    epoch: int = 0
    # None until the pass starts.
    batching: Batching | None = None
    # The batches of the pass that came before `batching` took over in this epoch.
    batches_before: int = 0
    # Each batching that this epoch had before it was resumed, with the steps that it took.
    earlier: tuple[tuple[Batching, int], ...] = ()
    # An epoch that began under an older gputok keeps that one's plan and draws.
    format: int = FORMAT
    # The rank whose stream this is, if each rank reads one of its own.
    owner: Rank | None = None

    @property
    def steps(self) -> int:
        """Taken in this epoch under `batching`."""
        return self.batches_done - self.batches_before

    def following(self, stream: StreamCursor | None) -> Iterator[Cursor]:
        """The cursors after each further batch."""
        # One is made for every batch, and `_replace` is slow.
        fields = zip(count(self.batches_done + 1), *map(repeat, (stream, *self[2:])), strict=False)
        return map(tuple.__new__, repeat(Cursor), fields)

    def at_pass(self, number: int) -> Cursor:
        """The start of a pass. The next one begins with the first epoch that this one has not used."""
        first = {self.number: self.first_epoch, self.number + 1: self.epoch + 1}.get(number, number)
        return Cursor(number=number, first_epoch=first, epoch=first)

    def at_next_epoch(self) -> Cursor:
        """Within the same pass."""
        done = self.batches_done
        return self._replace(
            epoch=self.epoch + 1, batches_before=done, earlier=(), stream=None, format=FORMAT
        )

    def under(self, batching: Batching) -> Cursor:
        """The same samples done, with the rest of the epoch to be cut by `batching`."""
        if self.batching in (None, batching) or not self.steps:
            return self._replace(batching=batching)
        assert self.batching is not None
        return self._replace(
            batching=batching,
            batches_before=self.batches_done,
            earlier=(*self.earlier, (self.batching, self.steps)),
            stream=self.stream and self.stream._replace(done_before=self.stream.done),
        )

    def for_owner(self, owner: Rank | None) -> Cursor:
        """Another rank's place in its own stream means nothing here, but its count of batches does."""
        if owner == self.owner:
            return self
        before, now = (rank.world_size if rank else 1 for rank in (self.owner, owner))
        if self.batches_done and self.format > 1 and before != now:
            raise ValueError(
                f"the state is of a stream that {before} ranks split among themselves, so {now} "
                f"cannot tell what is left. Resume on as many, {AFRESH}"
            )
        return self._replace(stream=None, owner=owner)

    def draws(self, seed: int, evaluation: bool) -> Draws:
        """Evaluation sees the same shifts and masks in every epoch, so that its losses compare."""
        if self.format == 1:
            return Draws(seed, self.epoch, is_format_1=True)
        draws = Draws(seed, 0 if evaluation else self.epoch)
        return draws.part(self.owner.number) if self.owner else draws
