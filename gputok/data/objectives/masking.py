"""Two ways to choose and hide tokens. Both change flat `ids` in place and return the labels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from gputok.data.objectives.token_classes import TokenClasses
from gputok.io.arrays import Integers
from gputok.kernels.native.backend import pooled_like

IGNORED = -100
# At a lower rate, a gap might not fit in an int64.
_RAREST = 1e-15


@dataclass(frozen=True)
class Recipe:
    probability: float
    mask: float
    random: float
    span: int

    def start_rate(self, share: float = 1.0) -> float:
        """How often spans must start, overlaps allowed for, to cover this share of the chosen tokens."""
        return float(1 - (1 - self.probability * min(share, 1.0)) ** (1 / self.span))


def mask_by_token(
    ids: Tensor, recipe: Recipe, classes: TokenClasses, mask_id: int, generator: Generator | None
) -> Tensor:
    """Draws a number for every token. Every size is known beforehand, so a GPU is never waited for."""
    count = ids.numel()
    draws = torch.rand(count + recipe.span - 1, generator=generator, device=ids.device, dtype=torch.float32)
    if recipe.span > 1:
        # The lowest draw among the spans that could cover a token decides, so a span shares one fate.
        draws = draws.unfold(0, recipe.span, 1).amin(1)
    draws.masked_fill_(~classes.wanted[ids], 1.0)
    labels = ids.masked_fill(draws >= recipe.start_rate(), IGNORED)
    if recipe.random:
        picks = torch.randint(len(classes.wanted_ids), (count,), generator=generator, device=ids.device)
        others = classes.wanted_ids.index_select(0, picks)
        torch.where(draws < recipe.start_rate(recipe.mask + recipe.random), others, ids, out=ids)
    ids.masked_fill_(draws < recipe.start_rate(recipe.mask), mask_id)
    return labels


def mask_by_gap(
    ids: Tensor, recipe: Recipe, classes: TokenClasses, mask_id: int, generator: Generator | None
) -> Tensor:
    """Draws only the gaps between chosen tokens, which on a CPU is several times as fast."""
    # NumPy's generator is several times as fast as torch's, and drawing is the largest cost here.
    rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator, device="cpu")))
    positions, spared, swapped = map(torch.from_numpy, _choose(ids.numel(), recipe, rng))
    picks = torch.from_numpy(rng.integers(len(classes.wanted_ids), size=len(swapped)))
    originals = ids.index_select(0, positions)
    hidden = torch.full_like(originals, mask_id).scatter_(0, spared, originals.index_select(0, spared))
    hidden.scatter_(0, swapped, classes.wanted_ids.index_select(0, picks))
    unwanted = torch.from_numpy(np.flatnonzero(~classes.wanted.index_select(0, originals).numpy()))
    ids.scatter_(0, positions, hidden.scatter_(0, unwanted, originals.index_select(0, unwanted)))
    labels = pooled_like(ids).fill_(IGNORED)
    return labels.scatter_(0, positions, originals.index_fill_(0, unwanted, IGNORED))


def _choose(count: int, recipe: Recipe, rng: np.random.Generator) -> tuple[Integers, Integers, Integers]:
    """The chosen positions; among them, which do not become the mask token; and which become another."""
    ends = _draw_events(count + recipe.span - 1, recipe.start_rate(), rng)
    spared = _draw_events(len(ends), 1 - recipe.mask, rng)
    swap_rate = min(recipe.random / (1 - recipe.mask), 1.0) if recipe.mask < 1 else 0.0
    swapped = spared.take(_draw_events(len(spared), swap_rate, rng))
    if recipe.span == 1:
        return ends, spared, swapped
    # Each position is taken once, and shares the fate of the first span that covers it.
    fates = np.zeros(len(ends), np.uint8)
    fates[spared], fates[swapped] = 1, 2
    positions = ends[:, None] - np.arange(recipe.span)
    kept = (positions > np.append(-1, ends)[:-1, None]) & (positions < count)
    fates = fates.repeat(kept.sum(1))
    return positions[kept], np.flatnonzero(fates), np.flatnonzero(fates == 2)


def _draw_events(count: int, rate: float, rng: np.random.Generator) -> Integers:
    """The positions below `count` at which independent events of this rate happen, in order."""
    if rate < _RAREST or rate == 1:
        return np.arange(count * int(rate))
    # With four standard deviations to spare, one round is nearly always enough.
    size = int(count * rate + 4 * math.sqrt(count * rate))
    rounds, last = [], -1
    while last < count:
        # Two uniform numbers in (0, 1] from each 64 bits, in two thirds of the time that `rng.random` takes.
        values = rng.bit_generator.random_raw(size // 2 + 1).view(np.uint32).astype(np.float32)
        values += 0.5
        values *= 2.0**-32
        # Their logarithms, scaled and rounded up, are geometric.
        np.log(values, out=values)
        values *= 1 / math.log1p(-rate)
        values += 1
        gaps = values.astype(np.int64)
        gaps[0] += last
        rounds.append(gaps.cumsum(out=gaps))
        last = int(gaps[-1])
    positions = rounds[0] if len(rounds) == 1 else np.concatenate(rounds)
    return positions[: positions.searchsorted(count)]
