"""From the arguments of a transformers call to gputok's, and back to the lists that it returns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from transformers import PreTrainedTokenizerBase
from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils.generic import PaddingStrategy, TensorType

from gputok.encoding.inputs import immutable_texts, is_one_text, text_tuple
from gputok.loading.documents.building import Json
from gputok.tokenizer import Tokenizer

_FORWARDED_OPTIONS = (
    "add_special_tokens",
    "return_special_tokens_mask",
    "return_length",
    "return_offsets_mapping",
    "return_overflowing_tokens",
)
_TOKENIZERS_OPTIONS = ("is_split_into_words", "split_special_tokens", "sanitize_control_tokens")


def as_strings(text: Any) -> Any:
    """transformers checks for str, and would read a Biopython Seq as a batch of its letters."""
    if text is None or isinstance(text, str):
        return text
    if is_one_text(text):
        (plain,) = immutable_texts((text,))
        return plain if isinstance(plain, str) else plain.decode()
    if isinstance(text, list | tuple):
        return text if {str}.issuperset(map(type, text)) else [as_strings(item) for item in text]
    # A column of pandas or Arrow is read by position, and a whole table is refused.
    return (
        as_strings(text_tuple(text, "text"))
        if hasattr(text, "to_numpy") or hasattr(text, "columns")
        else text
    )


def is_batch(text: Any, options: Json) -> bool:
    if options.get("is_split_into_words"):
        return isinstance(text, list | tuple) and bool(text) and isinstance(text[0], list | tuple)
    return not isinstance(text, str)


def as_lists(text: Any, text_pair: Any) -> tuple[list[Any], list[Any] | None]:
    if isinstance(text, str):
        # transformers drops an empty second text here, and keeps it in a batch.
        return [text], [text_pair] if text_pair else None
    if isinstance(text, bytes) or not isinstance(text, Iterable) or isinstance(text_pair, str | bytes):
        raise TypeError("pass a str or a list of texts, and the same kind for text_pair")
    texts = list(text)
    if text_pair is not None:
        return texts, list(text_pair)
    if texts and all(isinstance(item, list | tuple) and len(item) == 2 for item in texts):
        return [first for first, _ in texts], [second for _, second in texts]
    return texts, None


def option_beyond_gputok(texts: list[Any], pairs: list[Any] | None, options: Json) -> str | None:
    """What in the call only `tokenizers` can do, if anything."""
    for name in _TOKENIZERS_OPTIONS:
        if options.get(name):
            return name
    if not {list, tuple}.isdisjoint(map(type, texts)):
        return "A batch that mixes pairs and single texts"
    if pairs is not None and options.get("return_overflowing_tokens"):
        return "return_overflowing_tokens for pairs"
    return None


def gputok_options(defaults: PreTrainedTokenizerBase, options: Json, is_one_row: bool, device: Any) -> Json:
    """For a call that gives tensors or arrays. `defaults` has the sides and keys that are left open."""
    own = {name: options[name] for name in _FORWARDED_OPTIONS if options.get(name) is not None}
    padding = options.get("padding_strategy", PaddingStrategy.DO_NOT_PAD)
    truncation = options.get("truncation_strategy", TruncationStrategy.DO_NOT_TRUNCATE)
    pads, cuts = padding != PaddingStrategy.DO_NOT_PAD, truncation != TruncationStrategy.DO_NOT_TRUNCATE
    as_torch = options.get("return_tensors") == TensorType.PYTORCH
    if device is not None and not as_torch:
        raise ValueError("device= needs return_tensors='pt'")
    # A lone row needs no padding to be a matrix, which is made much faster than a list of rows.
    is_matrix = pads or (is_one_row and not options.get("return_overflowing_tokens"))
    # Other rows are stacked on the host, if they are equally long.
    if is_matrix and device is not None:
        own["device"] = device
    if pads:
        own["padding_side"] = options.get("padding_side") or defaults.padding_side
        own["pad_to_multiple_of"] = options.get("pad_to_multiple_of")
    if cuts:
        own["truncation_side"] = defaults.truncation_side
    if cuts and options.get("return_overflowing_tokens"):
        own["stride"] = options.get("stride", 0)
    if cuts or padding == PaddingStrategy.MAX_LENGTH:
        own["max_length"] = options["max_length"]
    for key in ("token_type_ids", "attention_mask"):
        asked = options.get(f"return_{key}")
        own[f"return_{key}"] = key in defaults.model_input_names if asked is None else asked
    # Lists are made from tensors, which is what the kernels give.
    as_arrays = not is_matrix or options.get("return_tensors") not in (None, TensorType.PYTORCH)
    return own | {
        "padding": padding.value if pads else is_matrix,
        "truncation": truncation.value if cuts else False,
        "return_tensors": "np" if as_arrays else "pt",
        # transformers has its own warning of a long row.
        "verbose": False,
    }


def may_outgrow_width(options: Json) -> bool:
    is_cut = options.get("truncation_strategy") not in (None, TruncationStrategy.DO_NOT_TRUNCATE)
    return options.get("padding_strategy") == PaddingStrategy.MAX_LENGTH and not is_cut


def pad_rows_that_fit(tokenizer: Tokenizer, texts: list[Any], pairs: list[Any] | None, own: Json) -> Json:
    """transformers leaves a row that is longer than the fixed width as it is, where gputok would raise."""
    padded: Json = own | {"return_tensors": "np", "device": None}
    unpadded: Json = padded | {"padding": True, "pad_to_multiple_of": None}
    multiple = own["pad_to_multiple_of"] or 1
    width = -(-own["max_length"] // multiple) * multiple
    rows = []
    for at, text in enumerate(texts):
        pair = None if pairs is None else [pairs[at]]
        row = tokenizer([text], pair, **unpadded)
        rows.append(row if row["input_ids"].shape[1] > width else tokenizer([text], pair, **padded))
    return {key: [row[key][0] for row in rows] for key in rows[0]}


def as_python_lists(data: Json) -> Json:
    lists = {
        key: [row.tolist() for row in rows] if isinstance(rows, list) else rows.tolist()
        for key, rows in data.items()
    }
    if "offset_mapping" in lists:
        lists["offset_mapping"] = [list(map(tuple, row)) for row in lists["offset_mapping"]]
    return lists


def longest_row(rows: Any) -> int:
    return max(map(len, rows), default=0) if isinstance(rows, list) else int(rows.shape[1])
