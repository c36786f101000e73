"""Two ways to choose and hide tokens. Both change flat `ids` in place and return the labels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from gputok.data.token_classes import TokenClasses

IGNORED = -100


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
        others = _replacements(count, classes, generator)
        torch.where(draws < recipe.start_rate(recipe.mask + recipe.random), others, ids, out=ids)
    ids.masked_fill_(draws < recipe.start_rate(recipe.mask), mask_id)
    return labels


def mask_by_gap(
    ids: Tensor, recipe: Recipe, classes: TokenClasses, mask_id: int, generator: Generator | None
) -> Tensor:
    """Draws only the gaps between chosen tokens, which on a CPU is several times as fast."""
    positions = _draw_events(ids.numel() + recipe.span - 1, recipe.start_rate(), generator)
    # Most of the chosen become the mask token, so the others are drawn by their gaps too.
    spared = _draw_events(len(positions), 1 - recipe.mask, generator)
    draws = torch.rand(len(spared), generator=generator, device=ids.device, dtype=torch.float32)
    is_swapped = draws * (1 - recipe.mask) < recipe.random
    if recipe.span > 1:
        fates = torch.zeros_like(positions).scatter_(0, spared, 1 + is_swapped)
        positions, fates = _widen(positions, fates, recipe.span, ids.numel())
        spared = fates.nonzero()[:, 0]
        is_swapped = fates[spared] == 2
    originals = ids.index_select(0, positions)
    hidden = torch.full_like(originals, mask_id)
    others = _replacements(len(spared), classes, generator)
    hidden.scatter_(0, spared, torch.where(is_swapped, others, originals.index_select(0, spared)))
    unwanted = classes.wanted.index_select(0, originals).logical_not_().nonzero()[:, 0]
    ids.scatter_(0, positions, hidden.scatter_(0, unwanted, originals.index_select(0, unwanted)))
    return torch.full_like(ids, IGNORED).scatter_(0, positions, originals.index_fill_(0, unwanted, IGNORED))


def _replacements(count: int, classes: TokenClasses, generator: Generator | None) -> Tensor:
    choices = classes.wanted_ids
    return choices[torch.randint(len(choices), (count,), generator=generator, device=choices.device)]


def _draw_events(count: int, rate: float, generator: Generator | None) -> Tensor:
    """The positions below `count` at which independent events of this rate happen, in order."""
    if rate in (0, 1):
        return torch.arange(count * int(rate), device="cpu")
    # With four standard deviations to spare, one round is nearly always enough.
    size = int(count * rate + 4 * math.sqrt(count * rate)) + 1
    rounds, last = [], -1
    while last < count:
        uniform = torch.rand(size, generator=generator, device="cpu", dtype=torch.float32)
        gaps = uniform.log_().div_(math.log1p(-rate)).clamp_(max=2.0 * count + 1).long().add_(1)
        gaps[0] += last
        rounds.append(gaps.cumsum_(0))
        last = int(gaps[-1])
    positions = rounds[0] if len(rounds) == 1 else torch.cat(rounds)
    return positions[: int(torch.searchsorted(positions, count))]


def _widen(ends: Tensor, fates: Tensor, span: int, count: int) -> tuple[Tensor, Tensor]:
    """The positions of the spans that end at `ends`, each of them once, with its span's fate."""
    positions = ends[:, None] - torch.arange(span, device=ends.device)
    previous_ends = torch.cat([ends.new_tensor([-1]), ends])[:-1]
    kept = (positions > previous_ends[:, None]) & (positions < count)
    return positions[kept], fates[:, None].expand(-1, span)[kept]
