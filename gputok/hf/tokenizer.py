"""The class that `to_hf` returns."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from typing import Any

import tokenizers
from transformers import PreTrainedTokenizerFast

from gputok.hf.batch import LazyBatchEncoding
from gputok.hf.calls import (
    as_lists,
    as_python_lists,
    encode_rows,
    is_batch,
    longest_row,
    option_beyond_gputok,
)
from gputok.hf.versions import transformers_version
from gputok.loading import Source, save_source
from gputok.loading.documents.building import Json, model_vocabulary, steps_of, word_level_model
from gputok.loading.documents.portable import to_portable
from gputok.loading.files.saving import transformers_arguments
from gputok.loading.live import serialized, with_live_options, with_live_roles
from gputok.tokenizer import Tokenizer, compiled_of

_HAS_BATCH_METHOD = transformers_version() < (5,)


def to_hf(tokenizer: Tokenizer) -> GputokTokenizer:
    return GputokTokenizer(tokenizer)


class GputokTokenizer(PreTrainedTokenizerFast):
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
        device = options.pop("device", None)
        texts, pairs = as_lists(text, text_pair)
        if what := option_beyond_gputok(texts, pairs, options):
            batch = self._encode_with_tokenizers(what, text, text_pair, options, self.truncation_side)
        else:
            data = encode_rows(self._gputok(), self, texts, pairs, options, device)
            self._warn_if_too_long(longest_row(data["input_ids"]), options)
            if options.get("return_tensors") is None:
                data = as_python_lists(data)
                if isinstance(text, str) and not options.get("return_overflowing_tokens"):
                    data = {key: rows if key == "length" else rows[0] for key, rows in data.items()}
            batch = self._lazy_batch(data, texts, pairs, options)
        return batch if device is None else batch.to(device)

    def _batch_encode_plus(self, batch_text_or_text_pairs: Any, **options: Any) -> Any:
        """transformers 4 sends batches here, and 5 to `_encode_plus`."""
        return self._encode_plus(batch_text_or_text_pairs, **options)

    def _warn_if_too_long(self, length: int, options: Json) -> None:
        self._eventual_warn_about_too_long_sequence(
            range(length),  # type: ignore[arg-type]
            options.get("max_length"),
            options.get("verbose", True),
        )

    def _lazy_batch(self, data: Json, texts: list[Any], pairs: list[Any] | None, options: Json) -> Any:
        batch = LazyBatchEncoding(
            data, tensor_type=options.get("return_tensors"), n_sequences=1 if pairs is None else 2
        )
        side = self.truncation_side
        batch.make_encodings = lambda: (
            self._encode_with_tokenizers(
                "word_ids() and the like", texts, pairs, options | {"return_tensors": None}, side
            ).encodings
        )
        return batch

    def _encode_with_tokenizers(self, what: str, text: Any, text_pair: Any, options: Json, side: str) -> Any:
        """`what` names the need, for the error. `side` is the truncation side at the time of the call."""
        if self._own_step:
            raise self._needs_tokenizers(what)
        if text_pair and compiled_of(self._gputok()).definition.post_processor.pair is None:
            # `tokenizers` would return no ids at all.
            raise ValueError("this tokenizer has no template for pairs; pass single texts")
        # The same state under transformers' own class, whose methods then cannot come back to this one's.
        plain: Any = object.__new__(PreTrainedTokenizerFast)
        vars(plain).update(vars(self), truncation_side=side)
        try:
            if _HAS_BATCH_METHOD and is_batch(text, options):
                rows = text if text_pair is None else list(zip(text, text_pair, strict=True))
                batch = plain._batch_encode_plus(rows, **options)  # noqa: SLF001
            else:
                batch = plain._encode_plus(text, text_pair, **options)  # noqa: SLF001
        finally:
            # The call's options would stay in the backend, and change the fingerprint of `datasets`.
            self._tokenizer.encode_special_tokens = False
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
        return batch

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
        plain: Any = PreTrainedTokenizerFast(tokenizer_object=self._tokenizer, **roles)  # type: ignore[no-untyped-call]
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
    model = word_level_model(model_vocabulary(document), "only gputok can encode with this tokenizer")
    return document | {"normalizer": None, "pre_tokenizer": marks_every_word, "model": model}
