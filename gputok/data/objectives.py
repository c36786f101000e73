"""Masked and causal language modelling: from a batch of ids to inputs and labels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Generator, Tensor

from gputok.data.arguments import fraction, whole_number
from gputok.data.masking import IGNORED, Recipe, mask_by_gap, mask_by_token
from gputok.data.token_classes import TokenClasses, classify
from gputok.encoding.batch import Batch
from gputok.kernels.native.backend import pooled_like

if TYPE_CHECKING:
    from gputok.tokenizer import Tokenizer


class Objective(ABC):
    def __init__(self, letters: str | None, softmask_weight: float | None) -> None:
        if letters is not None and not (isinstance(letters, str) and letters):
            raise ValueError(f'letters must be a str such as "ACGT", not {letters!r}')
        if softmask_weight is not None and not 0 <= softmask_weight < math.inf:
            raise ValueError(f"softmask_weight must be 0 or more, not {softmask_weight!r}")
        self._letters = letters
        self._softmask_weight = softmask_weight
        self._tokenizer: Tokenizer | None = None
        self._tables: dict[torch.device, TokenClasses] = {}

    def __getstate__(self) -> dict[str, Any]:
        # The tables may be on a GPU, which a worker must not touch.
        return self.__dict__ | {"_tokenizer": None, "_tables": {}}

    def __call__(self, batch: Mapping[str, Any], tok: Tokenizer, generator: Generator | None = None) -> Batch:
        """A new batch with `labels`, on the device of `input_ids`. `batch` itself is left as it is."""
        ids = batch["input_ids"]
        if not isinstance(ids, Tensor):
            raise TypeError(
                "an objective needs input_ids as one tensor: encode with padding or packed=True, "
                "and without return_tensors='np'"
            )
        self._check(tok, has_text=False)
        labelled = Batch(batch)
        labelled["input_ids"] = ids.clone(memory_format=torch.contiguous_format)
        self._apply(labelled, tok, generator, lower_case=None)
        return labelled

    def _check(self, tok: Tokenizer, has_text: bool) -> None:
        """Raises if the objective cannot work with this tokenizer."""
        classes = self._classes(tok, torch.device("cpu"))
        if self._letters is not None and not len(classes.wanted_ids):
            raise ValueError(f"no token of the vocabulary is made of letters={self._letters!r}")
        if self._softmask_weight is not None and not has_text and classes.lower_case is None:
            raise ValueError(
                "softmask_weight needs to know which bases were in lower case, and this tokenizer's ids "
                "do not say. Give the objective to a Loader over the sequences themselves"
            )

    def _apply(
        self, batch: Batch, tok: Tokenizer, generator: Generator | None, lower_case: Tensor | None
    ) -> None:
        """Changes `batch` and its ids in place. `lower_case` is each token's share of lower-case bytes."""
        ids = batch["input_ids"].long()
        classes = self._classes(tok, ids.device)
        if self._softmask_weight is not None and lower_case is None and classes.lower_case is not None:
            lower_case = classes.lower_case[ids]
        batch["labels"] = labels = self._label(ids, batch, tok, classes, generator)
        if self._softmask_weight is not None and lower_case is not None:
            weights = (1 - lower_case) + lower_case * self._softmask_weight
            batch["loss_weights"] = self._align(weights, 0) * (labels != IGNORED)

    def _classes(self, tok: Tokenizer, device: torch.device) -> TokenClasses:
        if tok is not self._tokenizer:
            self._tokenizer, self._tables = tok, {}
        if device not in self._tables:
            self._tables[device] = classify(tok, self._letters, device)
        return self._tables[device]

    @abstractmethod
    def _label(
        self, ids: Tensor, batch: Batch, tok: Tokenizer, classes: TokenClasses, generator: Generator | None
    ) -> Tensor: ...

    def _align(self, values: Tensor, fill: int) -> Tensor:
        """Moves a value for each token to where that token's label stands."""
        return values


class MaskedLM(Objective):
    """Chooses `probability` of the sequence tokens, in runs of `span`. `labels` is -100 at all the others.

    Of the chosen, the share `mask` becomes the mask token, `random` another sequence token; the rest stay.
    `letters` narrows the chosen and the replacements to tokens made of those letters, in either case.
    `softmask_weight` adds `loss_weights`: that weight for lower case, 1 for upper case, 0 outside the loss.
    """

    def __init__(
        self,
        probability: float = 0.15,
        *,
        mask: float = 0.8,
        random: float = 0.1,
        span: int = 1,
        letters: str | None = None,
        softmask_weight: float | None = None,
    ) -> None:
        super().__init__(letters, softmask_weight)
        self._recipe = Recipe(
            fraction("probability", probability),
            fraction("mask", mask),
            fraction("random", random),
            whole_number("span", span, 1),
        )
        if mask + random > 1 and not math.isclose(mask + random, 1):
            raise ValueError(
                f"{mask=} and {random=} are shares of the chosen tokens, but add up to more than 1"
            )

    def _check(self, tok: Tokenizer, has_text: bool) -> None:
        if tok.mask_token_id is None:
            raise ValueError(
                "MaskedLM needs a mask token, and the tokenizer has none. "
                "Name a token of its vocabulary when you load it: mask_token=..."
            )
        super()._check(tok, has_text)
        if not len(self._classes(tok, torch.device("cpu")).wanted_ids):
            raise ValueError(
                "MaskedLM has nothing to choose: the vocabulary has only special and added tokens"
            )

    def _label(
        self, ids: Tensor, batch: Batch, tok: Tokenizer, classes: TokenClasses, generator: Generator | None
    ) -> Tensor:
        if generator is not None and generator.device.type != ids.device.type:
            raise ValueError(f"the batch is on {ids.device}: pass torch.Generator({str(ids.device)!r})")
        mask_id = tok.mask_token_id
        assert mask_id is not None
        if not ids.numel():
            return ids.clone()
        hide = mask_by_gap if ids.is_cpu else mask_by_token
        labels = hide(ids.view(-1), self._recipe, classes, mask_id, generator)
        batch["input_ids"] = ids.to(batch["input_ids"].dtype)
        return labels.view_as(ids)


class CausalLM(Objective):
    """Labels for predicting each next token, with -100 at padding and across packed sequences.

    By default they line up with `input_ids`, since a `transformers` model shifts them itself. With `shift`,
    each position holds the token after it. `letters` and `softmask_weight` are as in `MaskedLM`.
    """

    def __init__(
        self, *, shift: bool = False, letters: str | None = None, softmask_weight: float | None = None
    ) -> None:
        super().__init__(letters, softmask_weight)
        self._shift = shift

    def _label(
        self, ids: Tensor, batch: Batch, tok: Tokenizer, classes: TokenClasses, generator: Generator | None
    ) -> Tensor:
        labels = pooled_like(ids).copy_(ids) if ids.is_cpu else ids.clone()
        if self._letters is not None:
            labels.masked_fill_(~classes.wanted[ids], IGNORED)
        is_packed = "position_ids" in batch
        if is_packed:
            labels.masked_fill_(batch["position_ids"] == 0, IGNORED)
        if "attention_mask" in batch:
            padding = batch["attention_mask"] == 0
        elif tok.pad_token_id is not None and not is_packed:
            padding = ids == tok.pad_token_id
        else:
            return self._align(labels, IGNORED)
        # Shifting would otherwise ask padding on the left to predict the first token.
        return self._align(labels.masked_fill_(padding, IGNORED), IGNORED).masked_fill_(padding, IGNORED)

    def _align(self, values: Tensor, fill: int) -> Tensor:
        if not self._shift:
            return values
        return torch.cat([values[..., 1:], torch.full_like(values[..., :1], fill)], dim=-1)
