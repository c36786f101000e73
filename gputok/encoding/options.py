"""The options of a call, checked and resolved against the tokenizer's defaults."""

from __future__ import annotations

import difflib
import operator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypedDict, get_args

import numpy as np
import torch
from numpy.typing import DTypeLike

from gputok.definition.types import Definition, Template
from gputok.encoding.batch import PLACED_NAMES, Batch
from gputok.encoding.sizes import MANY_CELLS
from gputok.kernels.contract import CONSTANT, IDS, UNLIMITED, Channel, Objective, Outputs
from gputok.kernels.device import CPU, is_gpu
from gputok.kernels.native._native import Placer
from gputok.kernels.native.backend import NUMPY_TYPES, Rule, placer_of
from gputok.loading.source import Side, Source

Strategy = Literal["longest_first", "only_first", "only_second"]
Shape = Literal["longest", "max_length", "ragged", "packed"]
_TORCH_TYPES = {numpy_type: torch_type for torch_type, numpy_type in NUMPY_TYPES.items()}
_LONGEST_ROW = 2**40
_TRUNCATIONS: dict[Any, Strategy | None] = {name: name for name in get_args(Strategy)}
_TRUNCATIONS |= {True: "longest_first", False: None, "do_not_truncate": None}
_PADDINGS = {
    True: "longest",
    "longest": "longest",
    "max_length": "max_length",
    False: "ragged",
    "do_not_pad": "ragged",
}


class RowOptions(TypedDict, total=False):
    """The options of a call but `device`, which a `Loader` takes as its own argument."""

    add_special_tokens: bool
    padding: bool | Literal["longest", "max_length", "do_not_pad"]
    padding_side: Side | None
    pad_to_multiple_of: int | None
    truncation: bool | Strategy | Literal["do_not_truncate"] | None
    truncation_side: Side | None
    max_length: int | None
    stride: int
    return_tensors: Literal["pt", "np"] | None
    return_attention_mask: bool | None
    return_token_type_ids: bool | None
    return_special_tokens_mask: bool
    return_length: bool
    return_offsets_mapping: bool
    return_overflowing_tokens: bool
    verbose: bool
    dtype: torch.dtype | DTypeLike
    packed: bool


class Options(RowOptions, total=False):
    device: torch.device | str | int | None


@dataclass(frozen=True)
class Request:
    is_pair: bool
    template: Template
    fixed: int  # how many tokens the template adds
    shape: Shape
    width: int  # under "max_length"
    multiple: int
    pad_left: bool
    can_pad: bool
    strategy: Strategy | None
    budget: int  # how many tokens of the texts a row keeps
    keep_tail: bool
    favors_first: bool
    overflow: bool
    stride: int
    ids: Channel
    mask: bool
    extras: tuple[tuple[str, Channel], ...]
    offsets: bool
    lengths: bool
    numpy: bool
    device: torch.device | None
    longest_expected: int  # a longer row is worth a warning
    # No option of a call sets these. A loader does, and gives each sample a key for its draws.
    objective: Objective | None = None
    cuts_at_random: bool = False

    @cached_property
    def outputs(self) -> Outputs:
        """What the main pass writes. Type ids, the special tokens' mask and offsets take a pass each."""
        return Outputs(self.ids, self.mask, positions=self.shape == "packed", objective=self.objective)

    @cached_property
    def template_sizes(self) -> tuple[int, int, int]:
        return len(self.template.before), len(self.template.between), len(self.template.after)

    @cached_property
    def without_padding(self) -> Request:
        """The same, but rows that would need padding are an error."""
        return replace(self, can_pad=False)

    @cached_property
    def needs_offsets(self) -> bool:
        return self.offsets or (self.objective is not None and self.objective.needs_offsets)

    @cached_property
    def is_plain_and_fixed(self) -> bool:
        """Whether it asks for tensors of ids and mask, and nothing more, at a width that is known."""
        has_more = self.extras or self.offsets or self.lengths or self.objective or self.numpy
        return self.mask and not (has_more or self.needs_counts) and self.width <= self.longest_expected

    @cached_property
    def placer(self) -> Placer[Batch] | None:
        """For the native back end, unless some output needs Python while the rows are written."""
        draws_rates = self.objective and self.objective.masking and self.objective.masking.draw_rates
        if self.offsets or self.overflow or draws_rates or self.shape == "ragged":
            return None
        return placer_of(self.outputs, PLACED_NAMES, Batch, self.extras, self._rule(), self.numpy)

    @cached_property
    def has_rule(self) -> bool:
        """Whether there is a `placer` that can lay out most batches itself."""
        return bool(self.placer and self._rule())

    def _rule(self) -> Rule | None:
        if self.is_pair or self.cuts_at_random:
            return None
        (before, _, after), packed = self.template_sizes, self.shape == "packed"
        longest = min(self.longest_expected, UNLIMITED) - self.fixed
        return Rule(
            self.width if self.shape == "max_length" else -1,
            self.multiple,
            self.budget,
            min(longest, self.budget) if self.strategy == "only_second" else longest,
            MANY_CELLS,
            before,
            after,
            self.keep_tail,
            self.pad_left and not packed,
            self.can_pad,
            packed,
            self.lengths,
        )

    @cached_property
    def needs_plan(self) -> bool:
        return self.is_pair or self.overflow or self.cuts_at_random or self.shape in ("ragged", "packed")

    @cached_property
    def needs_counts(self) -> bool:
        """Whether the output's shape, or an error, depends on how many tokens the texts give."""
        always_fits = self.shape == "max_length" and self.strategy in ("longest_first", "only_first")
        return not always_fits or self.overflow or self.cuts_at_random or self.is_pair or not self.can_pad


def _choice(options: dict[str, Any], name: str, meanings: dict[Any, Any], default: Any) -> Any:
    value = options.get(name)
    if value is None:
        return default
    # transformers spells its strategies as enums too.
    value = getattr(value, "value", value)
    if not isinstance(value, str | int | np.bool_) or value not in meanings:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, meanings))}, not {value!r:.60}")
    return meanings[value]


def _flag(options: dict[str, Any], name: str, default: bool = False) -> bool:
    return bool(_choice(options, name, {True: True, False: False}, default))


def _count(options: dict[str, Any], name: str, least: int) -> int | None:
    value = options.get(name)
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r:.60}")
    if not least <= operator.index(value) <= _LONGEST_ROW:
        raise ValueError(f"{name} must be from {least} to 2**40, not {value}")
    return operator.index(value)


def _dtype(value: Any, largest: int) -> torch.dtype:
    dtype = torch.int64 if value is None else value
    if not isinstance(dtype, torch.dtype):
        dtype = _TORCH_TYPES.get(np.dtype(value))
    if not isinstance(dtype, torch.dtype) or dtype not in NUMPY_TYPES:
        raise TypeError(f"dtype must be an integer type such as torch.int32, not {value}")
    if largest > torch.iinfo(dtype).max:
        enough = next(name for name in NUMPY_TYPES if largest <= torch.iinfo(name).max)
        raise ValueError(f"dtype {dtype} is too narrow for ids up to {largest}; pass dtype={enough} or wider")
    return dtype


def resolve_device(value: torch.device | str | int) -> torch.device:
    is_cuda = isinstance(value, int) or str(value).startswith("cuda")
    if is_cuda and not torch.cuda.is_available():
        raise ValueError(
            f"device={value!r} needs a GPU, and this torch sees no CUDA device; pass device='cpu'"
        )
    try:
        device = torch.device(value)
    except RuntimeError as error:
        raise ValueError(f"device={value!r} is not a device; pass one such as 'cpu' or 'cuda'") from error
    if is_cuda and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={value!r} does not exist; this machine has {torch.cuda.device_count()} GPUs"
        )
    return CPU if device.type == "cpu" else device


def indexed_device(device: torch.device) -> torch.device:
    """Gives "cuda" the current GPU's index, as torch would, so that it means one device in every thread."""
    if device.index is not None or device == CPU:
        return device
    if is_gpu(device):
        return torch.device("cuda", torch.cuda.current_device())
    return torch.empty(0, device=device).device


def _require_known(options: dict[str, Any]) -> None:
    for name in options.keys() - Options.__annotations__.keys():
        close = difflib.get_close_matches(name, Options.__annotations__, 1)
        hint = (
            f"did you mean {close[0]!r}?"
            if close
            else f"the options are {', '.join(Options.__annotations__)}"
        )
        raise TypeError(f"unknown option {name!r}; {hint}")


def _shape(options: dict[str, Any]) -> Shape:
    shape: Shape | None = _choice(options, "padding", _PADDINGS, None)
    if not _flag(options, "packed"):
        return shape or "longest"
    if shape not in (None, "ragged"):
        raise ValueError("packed=True pads no row; leave out padding, or round up with pad_to_multiple_of")
    if options.get("return_attention_mask"):
        raise ValueError("packed=True gives no attention_mask: with one, models attend across sequences")
    return "packed"


def _strategy(options: dict[str, Any], shape: Shape) -> Strategy | None:
    # As in transformers, max_length alone truncates unless padding was asked for.
    asked_to_pad = options.get("padding") is not None and shape in ("longest", "max_length")
    implied = "longest_first" if options.get("max_length") is not None and not asked_to_pad else None
    strategy: Strategy | None = _choice(options, "truncation", _TRUNCATIONS, implied)
    return strategy


def _template(definition: Definition, is_pair: bool, special: bool) -> Template:
    template = definition.post_processor.pair if is_pair else definition.post_processor.single
    if template is None:
        raise ValueError("this tokenizer has no template for pairs; pass single texts")
    return template if special else Template((), (), (), template.text_types, template.second_text_leads)


def _extras(
    options: dict[str, Any], template: Template, pad_type: int, dtype: torch.dtype
) -> tuple[tuple[str, Channel], ...]:
    extras = []
    if _flag(options, "return_token_type_ids"):
        types = (*(type_id for _, type_id in template.fixed), *template.text_types, pad_type)
        extras.append(("token_type_ids", Channel(CONSTANT, types, _dtype(dtype, max(types)))))
    if _flag(options, "return_special_tokens_mask"):
        extras.append(
            ("special_tokens_mask", Channel(CONSTANT, (*[1] * len(template.fixed), 0, 0, 1), dtype))
        )
    return tuple(extras)


def resolve(options: dict[str, Any], is_pair: bool, source: Source, definition: Definition) -> Request:
    _require_known(options)
    template = _template(definition, is_pair, _flag(options, "add_special_tokens", True))
    fixed = len(template.fixed)
    shape = _shape(options)
    strategy = _strategy(options, shape)
    max_length = _count(options, "max_length", 0)
    multiple = _count(options, "pad_to_multiple_of", 1) or 1
    width, budget = 0, UNLIMITED
    if strategy or shape == "max_length":
        if max_length is None and source.model_max_length is not None:
            max_length = min(source.model_max_length, _LONGEST_ROW)
        if max_length is None:
            needs = "truncation" if strategy else "padding='max_length'"
            raise ValueError(
                f"{needs} needs a length, and this tokenizer has no model_max_length; pass max_length"
            )
        if max_length < fixed:
            raise ValueError(
                f"max_length={max_length} is below the {fixed} tokens that the template adds; "
                "pass a larger one, or add_special_tokens=False"
            )
        if strategy and shape in ("longest", "max_length") and max_length % multiple:
            raise ValueError(f"max_length={max_length} must be a multiple of pad_to_multiple_of={multiple}")
        width, budget = -(-max_length // multiple) * multiple, max_length - fixed if strategy else UNLIMITED

    stride, overflow = _count(options, "stride", 0) or 0, _flag(options, "return_overflowing_tokens")
    if overflow and is_pair:
        raise ValueError("return_overflowing_tokens does not take pairs; pass single texts, or leave it out")
    if overflow and template.text_types[0] and _flag(options, "return_token_type_ids"):
        raise ValueError(
            "this template gives a single text a type id, which Hugging Face drops from all windows but the "
            "first; leave out return_token_type_ids or return_overflowing_tokens"
        )

    numpy = _choice(options, "return_tensors", {"pt": False, "np": True}, False)
    device = None if options.get("device") is None else resolve_device(options["device"])
    if numpy and device and device.type != "cpu":
        raise ValueError(f"return_tensors='np' gives host arrays; leave out device={str(device)!r}")
    template_ids = tuple(id for id, _ in template.fixed)
    dtype = _dtype(options.get("dtype"), max((definition.largest_id, *template_ids)))
    pad_id = definition.vocab[source.roles["pad_token"]] if "pad_token" in source.roles else None
    # As in transformers, whoever gives a max_length has thought about the length.
    warns = _flag(options, "verbose", True) and max_length is None
    sides = {"left": True, "right": False}
    return Request(
        is_pair=is_pair,
        template=template,
        fixed=fixed,
        shape=shape,
        width=width,
        multiple=multiple,
        pad_left=_choice(options, "padding_side", sides, sides[source.padding_side]),
        can_pad=pad_id is not None,
        strategy=strategy,
        budget=budget,
        keep_tail=_choice(options, "truncation_side", sides, sides[source.truncation_side]),
        favors_first=source.ties_favor_first,
        overflow=overflow,
        stride=stride,
        ids=Channel(IDS, (*template_ids, 0, 0, pad_id or 0), dtype),
        mask=_flag(options, "return_attention_mask", shape != "packed"),
        extras=_extras(options, template, definition.pad_type_id, dtype),
        offsets=_flag(options, "return_offsets_mapping"),
        lengths=_flag(options, "return_length"),
        numpy=numpy,
        device=device,
        longest_expected=(warns and source.model_max_length) or UNLIMITED,
    )
