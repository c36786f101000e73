"""Masked and causal language modelling: from a batch of ids to inputs and labels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Generator, Tensor

from gputok.data.arguments import fraction, whole_number
from gputok.data.objectives.masking import IGNORED, Recipe, mask_by_gap, mask_by_token
from gputok.data.objectives.token_classes import TokenClasses, classify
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
        """Applies the objective by hand. A `Loader` does it for its own batches.

        Args:
            batch: Has `input_ids` as one tensor, padded [B, L] or packed [1, T]. It is left as it is.
            tok: The tokenizer that made the ids.
            generator: The source of random choices, on the batch's device. By default, torch's own.

        Returns:
            A new batch that also has int64 `labels`, with the shape and the device of `input_ids`.

        Raises:
            TypeError: `input_ids` is a list of rows, or a NumPy array.
            ValueError: The tokenizer lacks what the objective needs, such as a mask token.
        """
        ids = batch["input_ids"]
        if not isinstance(ids, Tensor):
            raise TypeError(
                "an objective needs input_ids as one tensor: encode with padding or packed=True, "
                "and without return_tensors='np'"
            )
        self.check(tok, has_text=False)
        labelled = Batch(batch)
        labelled["input_ids"] = ids.clone(memory_format=torch.contiguous_format)
        self.apply(labelled, tok, generator, lower_case=None)
        return labelled

    @property
    def needs_case(self) -> bool:
        """Whether `apply` has use for each token's share of lower case."""
        return self._softmask_weight is not None

    def check(self, tok: Tokenizer, has_text: bool) -> None:
        """Raises if the objective cannot work with this tokenizer."""
        classes = self._classes(tok, torch.device("cpu"))
        if self._letters is not None and not len(classes.wanted_ids):
            raise ValueError(f"no token of the vocabulary is made of letters={self._letters!r}")
        if self._softmask_weight is not None and not has_text and classes.lower_case is None:
            raise ValueError(
                "softmask_weight needs to know which bases were in lower case, and this tokenizer's ids "
                "do not say. Give the objective to a Loader over the sequences themselves"
            )

    def apply(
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
    """Masked language modelling. It adds `labels`: the chosen tokens' ids, and -100 at all the others.

    Padding, unknown, template and added tokens are never chosen, nor drawn as replacements.

    Args:
        probability: The share of the sequence tokens that is chosen.
        mask: The share of the chosen that becomes the mask token.
        random: The share of the chosen that becomes a random sequence token. The rest stay as they are.
        span: Tokens are chosen in runs of this length, which may overlap.
        letters: Only tokens made of these letters, in either case, are chosen or drawn as replacements.
        softmask_weight: Adds float32 `loss_weights`: this for lower-case bases, 1 for upper case, and 0
            outside the loss.

    Raises:
        ValueError: A share is outside 0 to 1, or `mask` and `random` add up to more than 1.

    >>> from gputok import Tokenizer
    >>> tok = Tokenizer.from_pretrained("dna")
    >>> batch = MaskedLM(1.0, mask=1.0, random=0.0, letters="ACGT")(tok("ACN"), tok)
    >>> tok.decode(batch.input_ids[0], plain=True), batch.labels.tolist()
    ('[CLS][MASK][MASK]N[SEP]', [[-100, 5, 6, -100, -100]])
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

    def check(self, tok: Tokenizer, has_text: bool) -> None:
        if tok.mask_token_id is None:
            raise ValueError(
                "MaskedLM needs a mask token, and the tokenizer has none. "
                "Name a token of its vocabulary when you load it: mask_token=..."
            )
        super().check(tok, has_text)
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
    """Next-token prediction. It adds `labels`, with -100 at padding and across packed sequences.

    Args:
        shift: Each position holds the token after it. By default the labels line up with `input_ids`,
            since a `transformers` model shifts them itself.
        letters: Only tokens made of these letters, in either case, are in the loss.
        softmask_weight: Adds `loss_weights`, as in `MaskedLM`.

    >>> from gputok import Tokenizer
    >>> tok = Tokenizer.from_pretrained("dna")
    >>> CausalLM(shift=True)(tok(["AC", "G"]), tok).labels.tolist()
    [[5, 6, 3, -100], [7, 3, -100, -100]]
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
