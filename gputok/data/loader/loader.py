"""From a dataset of sequences to model-ready batches on the device."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch

from gputok.data.arguments import whole_number
from gputok.data.datasets.adapter import adapt, declared_fingerprint
from gputok.data.datasets.base import not_resident
from gputok.data.datasets.containers import is_stream
from gputok.data.draws import Draws
from gputok.data.loader import state
from gputok.data.loader.assembly import Assembler
from gputok.data.loader.batching import AnyObjective
from gputok.data.loader.budget import Budget
from gputok.data.loader.indexed import IndexedSource
from gputok.data.loader.prefetcher import Prefetcher
from gputok.data.loader.ranks import Dealer, Share, current_job
from gputok.data.loader.reading import Read, Reading
from gputok.data.loader.state import Batching, Identity, Place, Progress, StreamPlace
from gputok.data.loader.streamed import StreamSource
from gputok.data.raw_batch import RawBatch
from gputok.data.samples import Selection
from gputok.encoding.options import RowOptions, indexed_device, resolve_device
from gputok.errors import warn
from gputok.tokenizer import Tokenizer


class Loader:
    """Model-ready batches on a device. Workers read bytes, and the main process tokenizes them there.

    Args:
        dataset: Map-style or iterable. A sample is a str, bytes or Biopython `Seq`, or a dict or tuple that
            holds one. What pandas, polars and Arrow hold is read by position.
        tok: The tokenizer.
        sequence: The field or position to tokenize. By default, the field `sequence`, `seq` or `text`; else
            the only bytes; else the only str (in a tuple, the first). With a tuple of names, each is encoded
            on its own, and `batch[name]` is ready for `model(**batch[name])`.
        text_pair: A second field or position, which makes a pair with `sequence`.
        batch_size: The samples in one rank's batch.
        max_tokens: Instead of `batch_size`, the most tokens in one rank's batch, padding included.
        objective: Adds `labels`. It is `MaskedLM`, `CausalLM`, or any `objective(batch, tok, generator=)`.
        shuffle: Gives each epoch its own order.
        seed: With the epoch, it decides the order, shifts, crops, strands and masks.
        steps: A pass gives this many batches, and goes on through the epochs by itself.
        drop_last: Leaves out the end of an epoch that does not give every rank a whole batch.
        num_workers: The processes that read samples. They change no batch.
        device: Where the batches are made. By default, the CPU.
        resident: Keeps the genome of `Windows` on the device, so that no sequence is read or copied.
        evaluation: Gives the same shifts and masks in every epoch, and keeps the samples that giving every
            rank equally many batches would leave out.
        rank: This process's share of the samples. By default, its rank in the job when a pass starts.
        world_size: The number of shares. By default, the size of the job.
        **encoding_options: Those of a tokenizer's call, such as `truncation`, `max_length` and `packed`.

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
        tok: Tokenizer,
        *,
        sequence: str | int | tuple[str | int, ...] | None = None,
        text_pair: str | int | None = None,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        objective: AnyObjective | None = None,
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
        selection = Selection.of(sequence, text_pair)
        self._assembler = Assembler(tok, objective, selection, dict(encoding_options))
        if self._assembler.builder.request.numpy and device.type != "cpu":
            raise ValueError(f"return_tensors='np' gives host arrays: leave out device={str(device)!r}")
        if drop_last and evaluation:
            raise ValueError("evaluation=True keeps every sample, and drop_last=True does not: pass only one")
        self.dataset = dataset
        # None for a stream.
        self._raw = None if is_stream(dataset) else adapt(dataset)
        seed, workers = whole_number("seed", seed, 0), whole_number("num_workers", num_workers, 0)
        self._reading = Reading(selection, seed, bool(shuffle), bool(evaluation), workers, device)
        self._steps = None if steps is None else whole_number("steps", steps, 1)
        self._share, self._drop_last = Share.of(rank, world_size), bool(drop_last)
        self._size = self._batch_size_or_budget(batch_size, max_tokens)
        self._prefetcher = Prefetcher(device)
        self._source = (
            StreamSource(dataset, self._reading)
            if self._raw is None
            else IndexedSource(self._raw, self._reading)
        )
        if resident:
            if isinstance(self._source, StreamSource):
                raise not_resident(dataset)
            self._source.upload(device)
        self._progress = Progress()
        # Whether the next pass goes on from `_progress`, as after `load_state_dict`.
        self._is_resuming = False
        # Where the latest `load_state_dict` put it.
        self._loaded = Place()
        # Whether a pass has been made since `set_epoch`; and whether the user was warned of a second.
        self._has_passed = self._has_warned = False

    def _batch_size_or_budget(self, batch_size: int | None, max_tokens: int | None) -> int | Budget:
        if (batch_size is None) == (max_tokens is None):
            raise ValueError("pass either batch_size or max_tokens")
        builder, stored = self._assembler.builder, None if self._raw is None else self._raw.stored
        if stored:
            builder.placer(stored)
        if max_tokens is None:
            return whole_number("batch_size", batch_size or 0, 1)
        if stored is None and self._raw is not None and len(self._raw):
            stored = self._raw.read(np.zeros(1, np.int64), Draws(self._reading.seed)).stored
        return builder.budget(whole_number("max_tokens", max_tokens, 1), stored or frozenset())

    def __getstate__(self) -> dict[str, Any]:
        # A copy makes its own CUDA stream, tables and resident genome.
        is_started = self._progress.place.batching is not None
        place = self.state_dict() if is_started else self._progress.place.number
        return {"arguments": self._arguments, "place": place, "is_resuming": self._is_resuming}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Loader.__init__(self, **saved["arguments"])
        if isinstance(place := saved["place"], int):
            self._progress = Progress(Place(place, place, place))
        else:
            self.load_state_dict(place)
        self._is_resuming = saved["is_resuming"]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # Lightning reads this of whatever has a `sampler`.
            if name == "batch_sampler":
                return None
            # Only Accelerate reads this, to copy a DataLoader. It would pass over an AttributeError.
            if name == "multiprocessing_context":
                raise TypeError(
                    "a Loader is no torch DataLoader, so skip_first_batches cannot rebuild it. To resume, "
                    "use its state_dict and load_state_dict, as accelerator.register_for_checkpointing does"
                )
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def sampler(self) -> Any:
        """Has only `set_epoch`, the loader's own. Frameworks such as Lightning look for it here."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def __len__(self) -> int:
        """`steps`, or this rank's batches in the current epoch, counted from its beginning.

        An epoch that was resumed in smaller batches or on fewer ranks counts as a whole one of those.
        """
        if self._steps is not None:
            return self._steps
        if isinstance(self._source, StreamSource):
            raise TypeError("a Loader over an iterable dataset has no length, unless it is given steps")
        progress, rank = self._next_start(keeps_place=True)
        place = progress.place
        # Lightning asks once, after loading a state, and cuts every later epoch to that length.
        whole = self._source.rounds(replace(place.restarted(), batching=place.batching), rank)
        return max(whole, place.batches_before + self._source.rounds(place, rank))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order and the draws of the next pass. Without it, a pass repeats the one before.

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
        number, place = whole_number("epoch", epoch, 0), self._progress.place
        if number != place.number:
            self._warn_of_an_unfinished_epoch()
            first = place.epoch + 1 if number == place.number + 1 else number
            self._progress, self._is_resuming = Progress(Place(number, first, first)), False
        self._has_passed = False
        self._source.set_epoch(
            self._progress.place if self._is_resuming else self._progress.place.restarted()
        )

    def _warn_of_an_unfinished_epoch(self) -> None:
        progress, place, loaded = self._progress, self._progress.place, self._loaded
        # After a state from an epoch's last batch, Lightning carries its count into the next epoch.
        follows_a_change = place.number == loaded.number + 1 and None not in (place.batching, loaded.batching)
        is_at_risk = place.earlier or (follows_a_change and place.batching != loaded.batching)
        if is_at_risk and self._steps is None and isinstance(self._source, IndexedSource):
            rank = self._share.within(current_job()).rank
            if (unseen := self._source.rounds(place, rank) - progress.rounds) > 0:
                warn(
                    f"the resumed epoch was left with {unseen} batches to go. Lightning does that after a "
                    "change of GPUs or batch size, unless its batch counter is reset: see docs/training.md"
                )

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
        is_started = self._progress.place.batching is not None
        return state.save(self._progress if is_started else self._next_start()[0], self._identity())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on where the state was saved, on any number of ranks and in any batches.

        Each sample that is left of the epoch comes once, with the draws that it would have had.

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
        self._progress = state.load(state_dict, self._identity(), self.dataset)
        self._loaded, self._is_resuming, self._has_passed = self._progress.place, True, False
        self._source.set_epoch(self._progress.place)

    def _identity(self) -> Identity:
        samples = None if self._raw is None else len(self._raw)
        fingerprint = declared_fingerprint(self.dataset) if self._raw is None else self._raw.fingerprint
        return Identity(samples, fingerprint, self._reading.seed, self._reading.shuffle)

    def _next_start(self, keeps_place: bool = False) -> tuple[Progress, int]:
        """Where a pass that started now would start, in the job as it is now; and this process's rank."""
        job = current_job()
        rank, world_size = self._share.within(job)
        progress = self._progress
        if not (keeps_place or self._is_resuming):
            progress = Progress(progress.place.restarted())
        if self._raw is None:
            # A stream that splits itself is another stream on each rank.
            owner = tuple(job) if self._share == Share(None, 1) and job.world_size > 1 else None
            progress = progress.for_owner(owner)
        dealer = Dealer(world_size, self._reading.evaluation, self._drop_last)
        return progress.under(Batching(self._size, dealer)), rank

    def __iter__(self) -> Iterator[Any]:
        if not self._is_resuming:
            self._progress = Progress(self._progress.place.restarted())
        # The rest waits for the first batch, since Lightning makes an iterator before it sets the epoch.
        return self._batches()

    def _batches(self) -> Iterator[Any]:
        if self._has_passed and self._reading.shuffle and not (self._reading.evaluation or self._has_warned):
            self._has_warned = True
            warn("this pass repeats the order and the masks of the last: call loader.set_epoch(epoch) first")
        progress, rank = self._next_start()
        self._progress, self._is_resuming = progress, False
        while self._steps is None or progress.batches_done < self._steps:
            start = progress
            progress = yield from self._epoch(start, rank)
            if self._steps is None or not (progress.rounds or start.place.earlier):
                break
            progress = progress.in_next_epoch()
        self._has_passed = True

    def _epoch(self, progress: Progress, rank: int) -> Generator[Any, None, Progress]:
        """Gives the rest of an epoch, as far as `steps` allows, and returns where it ended."""
        place, done, owner = progress.place, progress.batches_done, progress.owner
        assert place.batching is not None
        draws = self._reading.draws(place).part(owner[0] if owner else 0)
        world_size, assembler = place.batching.dealer.world_size, self._assembler
        # Batches are read ahead of those that the user has had.
        stream_places: deque[StreamPlace | None] = deque()

        def raw_of(read: Read) -> RawBatch:
            stream_places.append(read.stream)
            return read.raw

        self._source.set_epoch(place)
        with closing(self._source.read(progress, rank)) as reads:
            raws = map(raw_of, islice(reads, None if self._steps is None else self._steps - done))
            encode = partial(assembler.encode, device=self._reading.device)
            with closing(self._prefetcher.deliver(raws, encode)) as encoded:
                for step, parts in enumerate(encoded, progress.rounds):
                    batch = assembler.finish(parts, draws, step * world_size + rank)
                    done += 1
                    self._progress = progress = Progress(place, done, stream_places.popleft(), owner)
                    # A look at the first batch is no pass.
                    self._has_passed = self._has_passed or step > 0
                    yield batch
        return progress
