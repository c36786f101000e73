"""`Tokenizer.to_hf()`: a transformers tokenizer whose encoding runs on gputok."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

try:
    import tokenizers
    from transformers import BatchEncoding, TokenizersBackend
    from transformers.tokenization_utils_base import TruncationStrategy
    from transformers.utils.generic import PaddingStrategy, TensorType
except ImportError as error:
    raise ImportError("to_hf needs transformers 5: pip install 'gputok[transformers]'") from error

from gputok.loading import Source, save_source
from gputok.loading.documents import Json, steps_of, word_level_model
from gputok.loading.live import serialized, with_live_options, with_live_roles
from gputok.loading.portable import to_portable
from gputok.loading.saving import transformers_arguments
from gputok.tokenizer import Tokenizer, compiled_of

_FORWARDED_OPTIONS = (
    "add_special_tokens",
    "return_special_tokens_mask",
    "return_length",
    "return_offsets_mapping",
    "return_overflowing_tokens",
    "device",
)
_TOKENIZERS_OPTIONS = ("is_split_into_words", "split_special_tokens", "sanitize_control_tokens")


def to_hf(tokenizer: Tokenizer) -> GputokTokenizer:
    return GputokTokenizer(tokenizer)


class LazyBatchEncoding(BatchEncoding):
    """`word_ids()` and its kin need the objects of `tokenizers`, which are made only when asked for."""

    make_encodings: Callable[[], Any]

    def __init__(self, data: Json | None = None, **options: Any) -> None:
        super().__init__(data, **options)
        self.make_encodings = type(None)
        del self._encodings

    @cached_property
    def _encodings(self) -> Any:  # type: ignore[override]
        return self.make_encodings()

    @property
    def is_fast(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        # A batch that leaves a DataLoader worker must not be encoded a second time.
        return BatchEncoding, (self.data, vars(self).get("_encodings"))


class GputokTokenizer(TokenizersBackend):
    """Its `backend_tokenizer` holds the vocabulary and takes changes, and gputok follows it."""

    _tokenizer: Any

    def __init__(self, tokenizer: Tokenizer) -> None:
        source = compiled_of(tokenizer).source
        portable = to_portable(source.document)
        self._own_step = _step_of_gputok_alone(portable)
        document = _unable_to_encode(portable) if self._own_step else portable
        backend = tokenizers.Tokenizer.from_str(json.dumps(document | {"padding": None, "truncation": None}))
        arguments = transformers_arguments(source) | {"name_or_path": source.name}
        super().__init__(tokenizer_object=backend, **arguments)  # type: ignore[no-untyped-call]
        # Assigning a role, unlike passing it, does not add the token.
        for role, token in source.roles.items():
            setattr(self, role, token)
        self._source = source
        self._gputok_backend = compiled_of(tokenizer).backend
        self._first_rules = self._rules()
        # `datasets` leaves an attribute of this name out of the fingerprint.
        self.cache = {"state": (self._first_rules, self.pad_token), "tokenizer": tokenizer}
        self._tokens_were_added = False

    @classmethod
    def from_pretrained(cls, name_or_path: str | os.PathLike[str], **settings: Any) -> GputokTokenizer:  # type: ignore[override]
        return cls(Tokenizer.from_pretrained(name_or_path, **settings))

    def current_source(self) -> Source:
        """The source, with whatever has been changed through transformers since."""
        source = self._source
        if self._tokens_were_added or self._rules() != self._first_rules:
            source = replace(source, document=self._current_document(), esm_files=None)
        current = with_live_options(with_live_roles(source, self), self)
        return current if current.roles == source.roles else replace(current, esm_files=None)

    def _current_document(self) -> Json:
        live = serialized(self._tokenizer)
        if not self._own_step:
            return live | {"padding": None, "truncation": None}
        if self._rules()[:2] != self._first_rules[:2]:
            raise self._needs_tokenizers("Changing the normalizer or the pre-tokenizer")
        return self._source.document | {
            key: live[key] for key in ("added_tokens", "post_processor", "decoder")
        }

    def _rules(self) -> tuple[Any, ...]:
        """Enough of `backend_tokenizer` to notice on every call that somebody has changed it."""
        backend = self._tokenizer
        parts = (backend.normalizer, backend.pre_tokenizer, backend.post_processor, backend.decoder)
        states = [None if part is None else part.__getstate__() for part in parts]
        return (*states, backend.get_vocab_size())

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        # A token that was in the vocabulary already leaves its size as it was.
        self._tokens_were_added = True
        self.cache = {}
        return super()._add_tokens(new_tokens, special_tokens)

    def _gputok(self) -> Tokenizer:
        state = (self._rules(), self.pad_token)
        cache: Json = self.cache
        if cache.get("state") != state:
            tokenizer = Tokenizer(self.current_source(), self._gputok_backend)
            cache = self.cache = {"state": state, "tokenizer": tokenizer}
        current: Tokenizer = cache["tokenizer"]
        return current

    def _encode_plus(self, text: Any, text_pair: Any = None, **options: Any) -> Any:  # type: ignore[override]
        options.setdefault("split_special_tokens", self.split_special_tokens)
        texts, pairs = _as_lists(text, text_pair)
        beyond = [name for name in _TOKENIZERS_OPTIONS if options.get(name)]
        if not {list, tuple}.isdisjoint(map(type, texts)):
            beyond.append("A batch that mixes pairs and single texts")
        if pairs is not None and options.get("return_overflowing_tokens"):
            beyond.append("return_overflowing_tokens for pairs")
        if beyond:
            return self._encode_with_tokenizers(beyond[0], text, text_pair, options)
        tensor_type = options.get("return_tensors")
        data = self._encode_rows(texts, pairs, options)
        if tensor_type is None:
            data = _as_python_lists(data)
            if isinstance(text, str) and not options.get("return_overflowing_tokens"):
                data = {key: rows if key == "length" else rows[0] for key, rows in data.items()}
        batch = LazyBatchEncoding(data, tensor_type=tensor_type, n_sequences=1 if pairs is None else 2)
        side = self.truncation_side

        def make_encodings() -> Any:
            twin = copy.copy(self)
            twin.truncation_side = side
            what = "word_ids() and the like"
            return twin._encode_with_tokenizers(
                what, texts, pairs, options | {"return_tensors": None}
            ).encodings

        batch.make_encodings = make_encodings
        return batch.to(options["device"]) if options.get("device") is not None else batch

    def _encode_rows(self, texts: list[Any], pairs: list[Any] | None, options: Json) -> Json:
        own = {name: options[name] for name in _FORWARDED_OPTIONS if options.get(name) is not None}
        padding = options.get("padding_strategy", PaddingStrategy.DO_NOT_PAD)
        truncation = options.get("truncation_strategy", TruncationStrategy.DO_NOT_TRUNCATE)
        pads, cuts = padding != PaddingStrategy.DO_NOT_PAD, truncation != TruncationStrategy.DO_NOT_TRUNCATE
        as_torch = options.get("return_tensors") == TensorType.PYTORCH
        if "device" in own and not as_torch:
            raise ValueError("device= needs return_tensors='pt'")
        # A lone row needs no padding to be a matrix, which is made much faster than a list of rows.
        is_matrix = pads or (len(texts) == 1 and not options.get("return_overflowing_tokens"))
        if not is_matrix:
            # Rows are stacked on the host, if they are equally long.
            own.pop("device", None)
        if pads:
            own["padding_side"] = options.get("padding_side") or self.padding_side
            own["pad_to_multiple_of"] = options.get("pad_to_multiple_of")
        if cuts:
            own["truncation_side"] = self.truncation_side
        if cuts and options.get("return_overflowing_tokens"):
            own["stride"] = options.get("stride", 0)
        if cuts or padding == PaddingStrategy.MAX_LENGTH:
            own["max_length"] = options["max_length"]
        for key in ("token_type_ids", "attention_mask"):
            asked = options.get(f"return_{key}")
            own[f"return_{key}"] = key in self.model_input_names if asked is None else asked
        batch = self._gputok()(
            texts,
            pairs,
            padding=padding.value if pads else is_matrix,
            truncation=truncation.value if cuts else False,
            return_tensors="pt" if as_torch and is_matrix else "np",
            **own,
        )
        rows = batch["input_ids"]
        longest = rows.shape[1] if is_matrix else max(map(len, rows), default=0)
        self._eventual_warn_about_too_long_sequence(
            range(longest),  # type: ignore[arg-type]
            options.get("max_length"),
            options.get("verbose", True),
        )
        return dict(batch)

    def _encode_with_tokenizers(self, what: str, text: Any, text_pair: Any, options: Json) -> Any:
        if self._own_step:
            raise self._needs_tokenizers(what)
        if text_pair and self._gputok()._definition.post_processor.pair is None:
            # `tokenizers` would return no ids at all.
            raise ValueError("this tokenizer has no template for pairs; pass single texts")
        try:
            batch = super()._encode_plus(text, text_pair, **options)
        finally:
            self._tokenizer.encode_special_tokens = False
        return batch if options.get("device") is None else batch.to(options["device"])

    def _needs_tokenizers(self, what: str) -> ValueError:
        return ValueError(
            f"{what} needs the `tokenizers` library, which cannot run this tokenizer's {self._own_step}"
        )

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **options: Any
    ) -> list[str]:
        if not self._own_step:
            return super().tokenize(text, pair, add_special_tokens, **options)
        return list(self.convert_ids_to_tokens(self.encode(text, pair, add_special_tokens, **options)))

    def train_new_from_iterator(self, *arguments: Any, **options: Any) -> Any:
        """The result is a plain transformers tokenizer."""
        if self._own_step:
            raise self._needs_tokenizers("Training")
        roles = transformers_arguments(self.current_source())
        plain: Any = TokenizersBackend(tokenizer_object=self._tokenizer, **roles)  # type: ignore[no-untyped-call]
        return plain.train_new_from_iterator(*arguments, **options)

    def _save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        file_names: tuple[str, ...],
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
    ) -> tuple[str, ...]:
        return tuple(dict.fromkeys(file_names + save_source(self.current_source(), save_directory)))

    def save_pretrained(self, save_directory: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("filename_prefix") or any(arguments[1:2]):
            raise ValueError("filename_prefix is not supported: save each tokenizer in its own folder")
        # transformers writes its config first, so whatever can refuse has to do so before that.
        self.current_source()
        return super().save_pretrained(save_directory, *arguments, **options)


def _step_of_gputok_alone(document: Json) -> str | None:
    steps = [*steps_of(document, "normalizer"), *steps_of(document, "pre_tokenizer")]
    return next((step["type"] for step in steps if step.get("type", "").startswith("gputok.")), None)


def _unable_to_encode(document: Json) -> Json:
    """The vocabulary, template and decoder, behind a pipeline that raises instead of giving other ids."""
    marks_every_word = {"type": "Metaspace", "replacement": "\U0010fffd", "prepend_scheme": "always"}
    model = word_level_model(document["model"]["vocab"], "only gputok can encode with this tokenizer")
    return document | {"normalizer": None, "pre_tokenizer": marks_every_word, "model": model}


def _as_lists(text: Any, text_pair: Any) -> tuple[list[Any], list[Any] | None]:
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


def _as_python_lists(data: Json) -> Json:
    lists = {
        key: [row.tolist() for row in rows] if isinstance(rows, list) else rows.tolist()
        for key, rows in data.items()
    }
    if "offset_mapping" in lists:
        lists["offset_mapping"] = [list(map(tuple, row)) for row in lists["offset_mapping"]]
    return lists
