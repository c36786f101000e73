"""From the shares that users give to the thresholds that the kernels compare their draws with."""

from __future__ import annotations

from dataclasses import dataclass

from gputok.kernels.contract import DRAW_BITS, Masking
from gputok.kernels.device import Mirrored


@dataclass(frozen=True)
class Recipe:
    probability: float
    mask: float
    random: float
    span: int

    def masking(self, mask_id: int, replacements: Mirrored) -> Masking:
        masked, replaced, chosen = map(self._threshold, (self.mask, self.mask + self.random, 1))
        return Masking(self.span, masked, replaced, chosen, mask_id, replacements)

    def _threshold(self, share: float) -> int:
        """How often spans must start, overlaps allowed for, to cover this share of the chosen tokens."""
        rate: float = 1 - (1 - self.probability * min(share, 1.0)) ** (1 / self.span)
        return round(rate * (1 << DRAW_BITS))
