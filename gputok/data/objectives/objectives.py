"""Masked and causal language modelling: from a batch of ids to inputs and labels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Generator, Tensor

from gputok.data.arguments import fraction, whole_number
from gputok.data.objectives.masking import Recipe
from gputok.data.objectives.token_classes import TokenClasses, classify
from gputok.encoding.batch import Batch
from gputok.kernels import contract as c
from gputok.kernels.torch_objective import causal_labels, look_up, loss_weights, mask_tokens
from gputok.tokenizer import Tokenizer, compiled_of


class Objective(ABC):
    """In a loader, the kernels apply it as they write the rows. Called by hand, it works on placed ids."""

    _classified: tuple[Tokenizer, TokenClasses] | None = None

    def __init__(self, letters: str | None, softmask_weight: float | None) -> None:
        if letters is not None and not (isinstance(letters, str) and letters):
            raise ValueError(f'letters must be a str such as "ACGT", not {letters!r}')
        if softmask_weight is not None and not 0 <= softmask_weight < math.inf:
            raise ValueError(f"softmask_weight must be 0 or more, not {softmask_weight!r}")
        self._letters = letters
        self._softmask_weight = softmask_weight

    def __getstate__(self) -> dict[str, Any]:
        # The tables may be on a GPU, which a worker must not touch.
        return self.__dict__ | {"_classified": None}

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
        objective, wide = self.for_kernels(tok, has_text=False), ids.long()
        hidden, labels = self._label(wide, batch, tok, objective, generator)
        labelled = Batch(batch, input_ids=hidden.to(ids.dtype), labels=labels)
        if objective.weights and objective.weights.shares:
            shares = look_up(objective.weights.shares, wide)
            labelled["loss_weights"] = loss_weights(labels, shares, objective)
        return labelled

    def for_kernels(self, tok: Tokenizer, has_text: bool) -> c.Objective:
        """Raises if the objective cannot work with this tokenizer, on its texts or on ids alone."""
        if self._classified is None or self._classified[0] is not tok:
            self._classified = tok, classify(tok, self._letters)
        classes = self._classified[1]
        if self._letters is not None and not len(classes.wanted_ids.array):
            raise ValueError(f"no token of the vocabulary is made of letters={self._letters!r}")
        objective = self._unweighted(tok, classes)
        if self._softmask_weight is None:
            return objective
        if not has_text and classes.lower_case is None:
            raise ValueError(
                "softmask_weight needs to know which bases were in lower case, and this tokenizer's ids "
                "do not say. Give the objective to a Loader over the sequences themselves"
            )
        shares = None if has_text else classes.lower_case
        return objective._replace(weights=c.Weights(self._softmask_weight, shares))

    @abstractmethod
    def _unweighted(self, tok: Tokenizer, classes: TokenClasses) -> c.Objective: ...

    @abstractmethod
    def _label(
        self,
        ids: Tensor,
        batch: Mapping[str, Any],
        tok: Tokenizer,
        objective: c.Objective,
        generator: Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """New inputs and labels, from int64 ids."""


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

    def _unweighted(self, tok: Tokenizer, classes: TokenClasses) -> c.Objective:
        if tok.mask_token_id is None:
            raise ValueError(
                "MaskedLM needs a mask token, and the tokenizer has none. "
                "Name a token of its vocabulary when you load it: mask_token=..."
            )
        if not len(classes.wanted_ids.array):
            raise ValueError(
                "MaskedLM has nothing to choose: the vocabulary has only special and added tokens"
            )
        return c.Objective(classes.wanted, self._recipe.masking(tok.mask_token_id, classes.wanted_ids))

    def _label(
        self,
        ids: Tensor,
        batch: Mapping[str, Any],
        tok: Tokenizer,
        objective: c.Objective,
        generator: Generator | None,
    ) -> tuple[Tensor, Tensor]:
        if generator is not None and generator.device.type != ids.device.type:
            raise ValueError(f"the batch is on {ids.device}: pass torch.Generator({str(ids.device)!r})")
        assert objective.wanted and objective.masking
        if not ids.numel():
            return ids.clone(), ids.clone()
        rows = ids.reshape(-1, ids.shape[-1])
        keys = torch.randint(-(2**63), 2**63 - 1, (len(rows), 1), generator=generator, device=ids.device)
        if ids.is_cpu:
            hidden, labels = _mask_natively(rows, keys, tok, objective)
        else:
            wanted, positions = (
                look_up(objective.wanted, rows) != 0,
                torch.arange(rows.shape[1], device=ids.device),
            )
            hidden, labels = mask_tokens(rows, wanted, positions, keys, objective.masking)
        return hidden.view(ids.shape), labels.view(ids.shape)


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

    def _unweighted(self, tok: Tokenizer, classes: TokenClasses) -> c.Objective:
        return c.Objective(None if self._letters is None else classes.wanted, shift=bool(self._shift))

    def _label(
        self,
        ids: Tensor,
        batch: Mapping[str, Any],
        tok: Tokenizer,
        objective: c.Objective,
        generator: Generator | None,
    ) -> tuple[Tensor, Tensor]:
        is_packed = "position_ids" in batch
        if "attention_mask" in batch:
            attended = batch["attention_mask"] != 0
        elif tok.pad_token_id is not None and not is_packed:
            attended = ids != tok.pad_token_id
        else:
            attended = torch.ones_like(ids, dtype=torch.bool)
        wanted = attended if objective.wanted is None else look_up(objective.wanted, ids) != 0
        if is_packed:
            wanted = wanted & (batch["position_ids"] != 0)
        return ids.clone(), causal_labels(ids, wanted, attended, objective.shift)


def _mask_natively(
    rows: Tensor, keys: Tensor, tok: Tokenizer, objective: c.Objective
) -> tuple[Tensor, Tensor]:
    """What `mask_tokens` gives, many times faster: the rows are placed again, as stored ids are."""
    count, width = rows.shape
    spans = c.Spans(rows.contiguous().view(-1), None, keys.new_full((count,), width), width, count * width)
    layout = c.Layout(count, width, c.UNLIMITED, False, False, 0, 0, 0)
    ids = c.Channel(c.IDS, (0, 0, 0), torch.int64)
    outputs = c.Outputs(ids, objective=objective._replace(weights=None), keys=keys.numpy())
    placed = compiled_of(tok).encoder.host.adopt(spans).place(layout, outputs)
    assert placed.labels is not None
    return placed.values, placed.labels
