"""A call on one text, worked out once. transformers' own layers take longer than tokenizing a short one."""

from __future__ import annotations

from typing import Any, NamedTuple

from transformers.utils.generic import PaddingStrategy

from gputok.encoding.encoder import Encoder
from gputok.encoding.options import Request
from gputok.hf.calls import gputok_options, may_outgrow_width
from gputok.loading.documents.building import Json
from gputok.tokenizer import Tokenizer, compiled_of

# A call with any other option takes the long way.
SHORT_OPTIONS = frozenset(
    ("add_special_tokens", "max_length", "padding", "padding_side", "pad_to_multiple_of", "truncation")
).union(f"return_{name}" for name in ("attention_mask", "special_tokens_mask", "tensors", "token_type_ids"))


class ShortCall(NamedTuple):
    encoder: Encoder
    request: Request
    # As `_encode_plus` takes them.
    options: Json
    as_lists: bool
    # The outputs that have one value throughout. Python makes such a list faster than a kernel is called.
    constants: dict[str, int]

    def run(self, text: str, is_batch: bool) -> tuple[Json, int]:
        """The outputs, and the number of ids."""
        tensors = self.encoder.encode((text,), self.request)
        if not self.as_lists:
            return dict(tensors), tensors["input_ids"].shape[1]
        rows = {key: tensor.tolist()[0] for key, tensor in tensors.items()}
        length = len(rows["input_ids"])
        for key, value in self.constants.items():
            rows[key] = [value] * length
        return {key: [row] for key, row in rows.items()} if is_batch else rows, length


def plan_short_call(defaults: Any, tokenizer: Tokenizer, given: Json, only_ids: bool) -> ShortCall | None:
    """`defaults` is the transformers tokenizer. None if the call has to take the long way after all."""
    if given.get("return_tensors") not in (None, "pt", "np") or defaults.split_special_tokens:
        return None
    padding, truncation, max_length, _ = defaults._get_padding_truncation_strategies(**given)  # noqa: SLF001
    options = {name: value for name, value in given.items() if name not in ("padding", "truncation")}
    options |= {"padding_strategy": padding, "truncation_strategy": truncation, "max_length": max_length}
    if may_outgrow_width(options):
        return None
    compiled, as_lists = compiled_of(tokenizer), given.get("return_tensors") is None
    own, constants = gputok_options(defaults, options, is_one_row=True, device=None), {}
    if only_ids:
        own |= {"return_attention_mask": False, "return_token_type_ids": False}
    elif as_lists and padding == PaddingStrategy.DO_NOT_PAD:
        template = compiled.definition.post_processor.single
        type_ids = {template.text_types[0], *(type_id for _, type_id in template.fixed)}
        values = {"attention_mask": 1} | ({"token_type_ids": type_ids.pop()} if len(type_ids) == 1 else {})
        constants = {key: value for key, value in values.items() if own[f"return_{key}"]}
        own |= {f"return_{key}": False for key in constants}
    return ShortCall(compiled.encoder, compiled.encoder.request(own, False), options, as_lists, constants)
