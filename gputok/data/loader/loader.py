"""From a dataset of sequences to model-ready batches on the device."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import count, islice
from typing import Any, Unpack

import numpy as np
import torch

from gputok.data.arguments import whole_number
from gputok.data.datasets.adapter import adapt, declared_fingerprint, has_float_labels, runs_user_code
from gputok.data.datasets.base import not_resident
from gputok.data.datasets.containers import is_stream
from gputok.data.datasets.epochs import LoaderCall
from gputok.data.datasets.resident import ResidentGenomes
from gputok.data.draws import Draws
from gputok.data.integrations import accelerate, lightning
from gputok.data.loader import state
from gputok.data.loader.batching import Batching
from gputok.data.loader.blocks import Block, BlockReader
from gputok.data.loader.budget import Budget
from gputok.data.loader.build import AnyObjective, BatchBuilder
from gputok.data.loader.cursor import Cursor
from gputok.data.loader.lengths import within_budget
from gputok.data.loader.prefetcher import Prefetcher
from gputok.data.loader.ranks import Rank, chosen_rank, job_rank
from gputok.data.loader.sampler import Sampler
from gputok.data.loader.stream import Stream
from gputok.data.loader.workers import Workers
from gputok.data.samples import Selection
from gputok.encoding.options import RowOptions, indexed_device, resolve_device
from gputok.tokenizer import Tokenizer


class Loader(lightning.LightningLoader, accelerate.RefusesRebuilding):
    """Model-ready batches on a device. Workers read bytes, and the main process tokenizes them there.

    Each pass is the next epoch, with a new order, shifts and masks. Taking only the first batch is no pass.

    Args:
        dataset: Map-style or iterable. A sample is a str, bytes or Biopython `Seq`, or a dict or tuple that
            holds one. What pandas, polars and Arrow hold is read by position.
        tok: The tokenizer, or `gputok.one_hot`, also as a `functools.partial`.
        sequence: The field or position to tokenize. By default, the field `sequence` or `seq`; else the only
            field of text; in a tuple, else the only bytes. With a tuple of names, each is encoded on its own,
            and `batch[name]` is ready for `model(**batch[name])`.
        text_pair: A second field or position, which makes a pair with `sequence`.
        batch_size: The samples in one rank's batch.
        max_tokens: Instead of `batch_size`, the most tokens in one rank's batch, padding included.
        objective: Adds `labels`. It is `MaskedLM`, `CausalLM`, or any `objective(batch, tok, generator=)`.
        aligned: The fields that have an entry for each character, each with its number for the template and
            padding, as in `{"labels": -100}`. A token gets its first character's entry. A field `loss_mask`
            keeps its false tokens out of the objective.
        shuffle: Gives each epoch its own order.
        seed: With the epoch, it decides the order, shifts, crops, strands and masks.
        steps: A pass gives this many batches, and goes on through the epochs by itself.
        drop_last: Leaves out the end of an epoch that does not give every rank a whole batch.
        num_workers: The processes that read samples. They change no batch.
        device: Where the batches are made. By default, the CPU.
        resident: Keeps the genome of `Windows` or `Intervals` on the device, so that no sequence is copied.
        evaluation: Gives the same shifts and masks in every epoch, and keeps the samples that giving every
            rank equally many batches would leave out.
        rank: This process's share of the samples. By default, its rank in the job when a pass starts.
        world_size: The number of shares. By default, the size of the job.
        **encoding_options: Those of a tokenizer's call, such as `truncation`, `max_length` and `packed`.
            `truncation_side` may also be "random", for a new stretch in each epoch.

    Yields:
        A `Batch` of [B, L] tensors, or [1, T] if packed, with the samples' other fields. If the samples are
        tuples, a tuple with the `Batch` where the sequence stood. Over `Variants`: `batch["ref"]`,
        `batch["alt"]`, and int64 [B] `ref_index` and `alt_index`, the column of the allele's first base.

    Raises:
        ValueError: The settings contradict each other, the samples are too few for the ranks, or `Shards`
            were made with another tokenizer.
        TypeError: An option is unknown, or a sample holds no sequence.
        MemoryError: A resident genome does not fit on the device.

    >>> from gputok.data import CausalLM
    >>> tok = Tokenizer.from_pretrained("dna")
    >>> loader = Loader(["ACGT", "GG", "T"], tok, batch_size=2, objective=CausalLM(), shuffle=True, steps=5)
    >>> [len(batch.labels) for batch in loader]
    [2, 1, 2, 1, 2]
    >>> rows = [{"guide": "ACG", "target": "TT", "labels": 1}]
    >>> (batch,) = Loader(rows, tok, sequence="guide", text_pair="target", batch_size=1)
    >>> tok.decode(batch.input_ids[0], plain=True), batch.labels
    ('[CLS]ACG[SEP]TT[SEP]', tensor([1]))
    """

    def __init__(
        self,
        dataset: Any,
        tok: Tokenizer | Callable[..., torch.Tensor],
        *,
        sequence: str | int | tuple[str | int, ...] | None = None,
        text_pair: str | int | None = None,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        objective: AnyObjective | None = None,
        aligned: Mapping[str | int, float] | None = None,
        shuffle: bool = False,
        seed: int = 0,
        steps: int | None = None,
        drop_last: bool = False,
        num_workers: int = 0,
        device: torch.device | str | int | None = None,
        resident: bool = False,
        evaluation: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        **encoding_options: Unpack[RowOptions],
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "encoding_options")}
        device = indexed_device(resolve_device("cpu" if device is None else device))
        self._arguments = given | dict(encoding_options) | {"device": device}
        if drop_last and evaluation:
            raise ValueError("evaluation=True keeps every sample, and drop_last=True does not: pass only one")
        self.dataset, self._selection = dataset, Selection.of(sequence, text_pair)
        self._seed, self._shuffle = whole_number("seed", seed, 0), bool(shuffle)
        self._evaluation, self._drop_last = bool(evaluation), bool(drop_last)
        self._steps = None if steps is None else whole_number("steps", steps, 1)
        self._rank = None if rank is None else whole_number("rank", rank, 0)
        self._world_size = None if world_size is None else whole_number("world_size", world_size, 1)
        if rank is not None and world_size is not None:
            chosen_rank(rank, world_size, Rank(0, 1))
        workers = whole_number("num_workers", num_workers, 0)

        # None for a stream.
        self._raw = None if is_stream(dataset) else adapt(dataset)
        has_floats = bool if self._raw is None else partial(has_float_labels, self._raw)
        self._builder = BatchBuilder(
            tok, objective, self._selection, aligned, dict(encoding_options), device, has_floats
        )
        self._prefetcher = Prefetcher(self._builder, device)
        self._size = self._batch_size_or_budget(batch_size, max_tokens)
        if self._raw is None:
            if resident:
                raise not_resident(dataset)
            self._stream = Stream(dataset, self._selection, bool(workers), world_size is None)
        else:
            self._sampler = Sampler(self._raw, self._selection, self._seed, self._shuffle, self._evaluation)
            self._read_from = self._raw
            if resident:
                self._read_from = self._raw.resident(genomes := ResidentGenomes())
                genomes.upload(device)
            in_workers = Workers(self._raw, workers).read if workers and not resident else None
            is_native = self._builder.encoder.is_native
            self._blocks = BlockReader(self._read_from, self._selection, in_workers, is_native)

        # Where the next pass starts. None once a pass is under way, and the one after that is then next.
        self._start: Cursor | None = Cursor()
        # Where the loader stood after each of its latest batches. Lightning may have fetched two ahead.
        self._cursors = deque([self._start], maxlen=3)

    def __iter__(self) -> Iterator[Any]:
        # As a generator, this starts only with the first batch. Lightning sets the epoch after `iter`.
        start = self._start = self._next_start()
        cursor, rank = self._in_this_job(start)
        self._move_to(cursor)
        for number, (batch, cursor) in enumerate(self._pass(cursor, rank)):  # noqa: B020
            if number == 1 and self._start is start:
                self._start = None
            self._cursors.append(cursor)
            yield batch
            if not number and self._raw is None:
                self._stream.go_on()
        if self._start is start:
            self._start = None

    def _pass(self, cursor: Cursor, rank: int) -> Iterator[tuple[Any, Cursor]]:
        """Each batch, and the cursor after it."""
        while self._steps is None or cursor.batches_done < self._steps:
            assert cursor.batching is not None
            draws, world_size = self._tell_epoch(cursor), cursor.batching.world_size
            # Each batch's number in its epoch, over all ranks and batchings.
            earlier = sum(old.world_size * steps for old, steps in cursor.earlier)
            numbers = count(earlier + cursor.steps * world_size + rank, world_size)
            with (
                closing(self._read(cursor, rank, draws)) as blocks,
                closing(self._prefetcher.deliver(blocks)) as ready,
            ):
                for built in ready:
                    batches = self._builder.finish(built, draws, numbers)
                    for batch, cursor in zip(batches, cursor.following(built.stream), strict=False):  # noqa: B020
                        yield batch, cursor
            if self._steps is None or not (cursor.steps or cursor.earlier):
                return
            cursor = cursor.at_next_epoch()

    def _read(self, cursor: Cursor, rank: int, draws: Draws) -> Generator[Block, None, None]:
        """The rest of the cursor's epoch, as far as `steps` allows."""
        wanted = None if self._steps is None else self._steps - cursor.batches_done
        if self._raw is None:
            order = Draws(self._seed, cursor.epoch) if self._shuffle else None
            with closing(self._stream.blocks(cursor, rank, draws, order)) as blocks:
                yield from islice(blocks, wanted)
            return
        with closing(self._blocks.read(self._sampler.runs(cursor, rank), wanted, draws)) as blocks:
            if isinstance(self._size, Budget) and runs_user_code(self._raw):
                yield from map(partial(within_budget, self._size, self._selection), blocks)
            else:
                yield from blocks

    def _move_to(self, cursor: Cursor) -> None:
        self._cursors.clear()
        self._cursors.append(cursor)

    def _next_start(self) -> Cursor:
        latest = self._cursors[-1]
        return self._start or latest.at_pass(latest.number + (not self._evaluation))

    def _in_this_job(self, cursor: Cursor) -> tuple[Cursor, int]:
        """The cursor under this loader's batching, in the job as it is now; and this process's rank."""
        job = job_rank()
        rank, world_size = chosen_rank(self._rank, self._world_size, job)
        if self._raw is None:
            splits_itself = self._rank is None and self._world_size == 1 < job.world_size
            cursor = cursor.for_owner(job if splits_itself else None)
        return cursor.under(Batching(self._size, world_size, self._evaluation, self._drop_last)), rank

    def _tell_epoch(self, cursor: Cursor) -> Draws:
        """A user's dataset may have `set_epoch`, and `Windows.interval` has to agree with the batches."""
        draws = cursor.draws(self._seed, self._evaluation)
        with LoaderCall(draws).running():
            if self._raw is not None:
                for dataset in {self._raw, self._read_from}:
                    dataset.set_epoch(draws.epoch, self._seed)
            else:
                self._stream.set_epoch(draws.epoch)
        return draws

    def _batch_size_or_budget(self, batch_size: int | None, max_tokens: int | None) -> int | Budget:
        if (batch_size is None) == (max_tokens is None):
            raise ValueError("pass either batch_size or max_tokens")
        encoder, stored = self._builder.encoder, None if self._raw is None else self._raw.stored
        if stored:
            encoder.placer(stored)
        if max_tokens is None:
            return whole_number("batch_size", batch_size or 0, 1)
        if stored is None and self._raw is not None and len(self._raw):
            stored = self._raw.read(np.zeros(1, np.int64), Draws(self._seed)).stored
        return encoder.budget(whole_number("max_tokens", max_tokens, 1), stored or frozenset())

    def __len__(self) -> int:
        """`steps`, or this rank's batches in a whole epoch, even if part of it was done before a resume."""
        if self._steps is not None:
            return self._steps
        if self._raw is None:
            raise TypeError("a Loader over an iterable dataset has no length, unless it is given steps")
        return self._sampler.count(*self._in_this_job(Cursor(epoch=(self._start or self._cursors[-1]).epoch)))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order and the draws of the next pass. Without it, that is the next epoch.

        Args:
            epoch: From 0. A loaded state keeps its place if this is its epoch. With `steps`, a pass can run
                through several epochs, and the pass after it then starts with the first that is unused.

        >>> loader = Loader(["A", "C", "G"], Tokenizer.from_pretrained("dna"), batch_size=3, shuffle=True)
        >>> for epoch in range(2):
        ...     loader.set_epoch(epoch)
        ...     print([batch.input_ids[:, 1].tolist() for batch in loader])
        [[7, 5, 6]]
        [[7, 6, 5]]
        """
        number, latest = whole_number("epoch", epoch, 0), self._cursors[-1]
        if self._start is None or self._start.number != number:
            self._start = latest.at_pass(number)
        if latest.number != number:
            self._move_to(self._start)
        self._tell_epoch(self._start)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out. One rank's suits every rank.

        Returns:
            Plain JSON data, with the `epoch` to go on with and the `batches_done` in it. If a stream has a
            `state_dict` of its own, that is part of it.

        >>> loader = Loader(["A", "C", "G"], Tokenizer.from_pretrained("dna"), batch_size=1)
        >>> _ = next(iter(loader))
        >>> state = loader.state_dict()
        >>> state["epoch"], state["batches_done"]
        (0, 1)
        """
        return self._earlier_state(0)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on where the state was saved, on any number of ranks and in any batches.

        Each sample that is left of the epoch comes once, with the draws that it would have had. As in any
        epoch, training leaves out a last step that has too few samples for all ranks.

        Raises:
            ValueError: It was saved from another dataset, or with another `seed` or `shuffle`.

        >>> tok = Tokenizer.from_pretrained("dna")
        >>> loader = Loader(["A", "C", "G"], tok, batch_size=1)
        >>> _ = next(iter(loader))
        >>> resumed = Loader(["A", "C", "G"], tok, batch_size=8)
        >>> resumed.load_state_dict(loader.state_dict())
        >>> [tok.batch_decode(batch, skip_special_tokens=True) for batch in resumed]
        [['C', 'G']]
        """
        lightning.require_callback()
        state.check(state_dict, self._identity(), self.dataset)
        self._start = state.cursor_of(state_dict)
        self._move_to(self._start)
        self._tell_epoch(self._start)

    # The next three serve Lightning's callback, and `LightningLoader` describes them.

    def _earlier_state(self, batches: int) -> dict[str, Any]:
        cursor = self._cursors[max(-1 - batches, -len(self._cursors))]
        return state.save(cursor if cursor.batching else self._in_this_job(cursor)[0], self._identity())

    def _start_after(self, state_dict: Mapping[str, Any], epoch: int) -> None:
        # A resumed pass that had one batch left looks like a mere look, and would keep its place.
        if self._steps is not None or (self._start and self._start.batches_done):
            self._start = state.cursor_of(state_dict).at_pass(epoch)
            self._move_to(self._start)

    def _batches_left(self) -> int | None:
        cursor, rank = self._in_this_job(self._next_start())
        if self._steps is not None:
            return max(0, self._steps - cursor.batches_done)
        return None if self._raw is None else self._sampler.count(cursor, rank)

    def _identity(self) -> state.Identity:
        if self._raw is None:
            return state.Identity(None, declared_fingerprint(self.dataset), self._seed, self._shuffle)
        return state.Identity(len(self._raw), self._raw.fingerprint, self._seed, self._shuffle)

    def __getstate__(self) -> dict[str, Any]:
        # A copy makes its own CUDA stream, tables, workers and resident genome.
        return {"arguments": self._arguments, "start": self._start, "cursors": self._cursors.copy()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Loader.__init__(self, **saved["arguments"])
        self._start, self._cursors = saved["start"], saved["cursors"]
