"""Where a loader stands, its saved form, and the check that a saved one belongs to the loader."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from gputok.data.arguments import whole_number
from gputok.data.loader.budget import Budget
from gputok.data.loader.ranks import Dealer

# Raise this whenever the same settings would give another order or other draws.
FORMAT = 2
_FIRST_KEYS = ("epoch", "batches_done", "samples", "fingerprint", "settings")
_KEYS = {1: _FIRST_KEYS, 2: (*_FIRST_KEYS, "place")}
_AFRESH = "or start at an epoch's beginning with set_epoch"


@dataclass(frozen=True)
class Batching:
    """The settings that cut an epoch into batches and deal them. A resumed run may change them."""

    size: int | Budget
    dealer: Dealer

    def saved(self) -> dict[str, Any]:
        size = asdict(self.size) if isinstance(self.size, Budget) else {"batch_size": self.size}
        dealer = self.dealer
        dealing = {
            "world_size": dealer.world_size,
            "evaluation": dealer.keep_all,
            "drop_last": dealer.drop_last,
        }
        return dealing | {"batch_size": None, "max_tokens": None} | size

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> Batching:
        size = saved["batch_size"] or Budget(**{field.name: saved[field.name] for field in fields(Budget)})
        return cls(size, Dealer(saved["world_size"], saved["evaluation"], saved.get("drop_last", False)))


@dataclass(frozen=True)
class Anchor:
    """The start of one pool of a stream, from where it can be read again."""

    # The samples before it, and the pools.
    samples: int = 0
    pools: int = 0
    # What the stream's own `state_dict` gave there, if it has one.
    state: Any = None
    is_end: bool = False


@dataclass(frozen=True)
class StreamPlace:
    """Bit i of a mask stands for the stream's sample number `anchor.samples + i`."""

    anchor: Anchor = Anchor()
    # The samples that all ranks have had; and those of them that came before the batching last changed.
    done: int = 0
    done_before: int = 0


@dataclass(frozen=True)
class Place:
    """Where a pass stands. A pass is one epoch or, with `steps`, runs through several."""

    # What `set_epoch` was given, the epoch in which the pass starts, and the one that it has reached.
    number: int = 0
    first_epoch: int = 0
    epoch: int = 0
    # The batches of the pass that came before `batching` took over in this epoch.
    batches_before: int = 0
    # Each batching that this epoch had before, with its rounds.
    earlier: tuple[tuple[Batching, int], ...] = ()
    # None until the pass starts.
    batching: Batching | None = None
    # Whether the epoch began under a state of format 1, whose plan and draws it keeps.
    is_format_1: bool = False

    def restarted(self) -> Place:
        return Place(self.number, self.first_epoch, self.first_epoch)


@dataclass(frozen=True)
class Progress:
    place: Place = Place()
    batches_done: int = 0
    # None for a map-style dataset, and for a stream whose place only `rounds` tell.
    stream: StreamPlace | None = None
    # The job's rank and size, if each rank reads a stream of its own.
    owner: tuple[int, ...] | None = None

    @property
    def rounds(self) -> int:
        """Of the current batching, in the current epoch."""
        return self.batches_done - self.place.batches_before

    def in_next_epoch(self) -> Progress:
        place = self.place
        following = Place(
            place.number, place.first_epoch, place.epoch + 1, self.batches_done, (), place.batching
        )
        return Progress(following, self.batches_done, None, self.owner)

    def for_owner(self, owner: tuple[int, ...] | None) -> Progress:
        """Another rank's place in its own stream means nothing here, but its count of batches does."""
        if owner == self.owner:
            return self
        sizes = [found[1] if found else 1 for found in (self.owner, owner)]
        if self.batches_done and not self.place.is_format_1 and sizes[0] != sizes[1]:
            raise ValueError(
                f"the state is of a stream that {sizes[0]} ranks split among themselves, so {sizes[1]} "
                f"cannot tell what is left. Resume on as many, {_AFRESH}"
            )
        return replace(self, stream=None, owner=owner)

    def under(self, batching: Batching) -> Progress:
        """The same samples done, with the rest of the epoch to be cut by `batching`."""
        place, stream = self.place, self.stream
        if place.batching == batching:
            return self
        if place.batching is None or not self.rounds:
            return replace(self, place=replace(place, batching=batching))
        earlier = (*place.earlier, (place.batching, self.rounds))
        place = replace(place, batches_before=self.batches_done, earlier=earlier, batching=batching)
        return replace(self, place=place, stream=stream and replace(stream, done_before=stream.done))


@dataclass(frozen=True)
class Identity:
    """What a state and a loader must share."""

    samples: int | None
    fingerprint: str | None
    seed: int
    shuffle: bool


def save(progress: Progress, identity: Identity) -> dict[str, Any]:
    place, stream = progress.place, progress.stream
    assert place.batching is not None
    return {
        "format": FORMAT,
        "epoch": place.number,
        "batches_done": progress.batches_done,
        "samples": identity.samples,
        "fingerprint": identity.fingerprint,
        "settings": {"seed": identity.seed, "shuffle": identity.shuffle} | place.batching.saved(),
        "place": {
            "first_epoch": place.first_epoch,
            "epoch": place.epoch,
            "batches_before": place.batches_before,
            "earlier": [
                {"settings": batching.saved(), "rounds": rounds} for batching, rounds in place.earlier
            ],
            "is_format_1": place.is_format_1,
            "owner": progress.owner and list(progress.owner),
            # As text, since few readers of JSON keep a number of 10,000 bits.
            "stream": stream
            and {
                "anchor": asdict(stream.anchor),
                "done": hex(stream.done),
                "before": hex(stream.done_before),
            },
        },
    }


def load(saved: Mapping[str, Any], own: Identity, dataset: Any) -> Progress:
    _check(saved, own, dataset)
    number = whole_number("epoch", saved["epoch"], 0)
    batches_done = whole_number("batches_done", saved["batches_done"], 0)
    batching = Batching.of(saved["settings"])
    if saved["format"] == 1:
        return Progress(Place(number, number, number, batching=batching, is_format_1=True), batches_done)
    found, stream = saved["place"], saved["place"]["stream"]
    earlier = tuple((Batching.of(leg["settings"]), leg["rounds"]) for leg in found["earlier"])
    epochs = found["first_epoch"], found["epoch"]
    return Progress(
        Place(number, *epochs, found["batches_before"], earlier, batching, found["is_format_1"]),
        batches_done,
        stream
        and StreamPlace(Anchor(**stream["anchor"]), int(stream["done"], 16), int(stream["before"], 16)),
        found["owner"] and tuple(found["owner"]),
    )


def _check(saved: Mapping[str, Any], own: Identity, dataset: Any) -> None:
    if not isinstance(saved, Mapping) or "format" not in saved:
        raise ValueError("this is not the state of a Loader: pass what Loader.state_dict() returned")
    if saved["format"] not in _KEYS:
        raise ValueError(
            f"the state has format {saved['format']}, and this gputok reads formats up to {FORMAT}. "
            f"Use the version that saved it, {_AFRESH}"
        )
    if missing := [key for key in _KEYS[saved["format"]] if key not in saved]:
        raise ValueError(f"the state lacks {', '.join(missing)}: pass all that Loader.state_dict() returned")
    prints = {saved["fingerprint"], own.fingerprint} - {None}
    if saved["samples"] != own.samples or len(prints) > 1:
        difference = (
            f"it had {saved['samples']} samples, and this one has {own.samples}"
            if saved["samples"] != own.samples
            else "its sequences or settings differ"
        )
        name = repr(dataset) if type(dataset).__module__.startswith("gputok") else type(dataset).__name__
        raise ValueError(
            f"the state was saved from another dataset than {name}: {difference}. "
            f"Use the same files and settings, {_AFRESH}"
        )
    for setting, value in (("seed", own.seed), ("shuffle", own.shuffle)):
        if saved["settings"].get(setting) != value:
            raise ValueError(
                f"the state was saved with {setting}={saved['settings'].get(setting)}, and this loader has "
                f"{setting}={value}. Use the same, {_AFRESH}"
            )
