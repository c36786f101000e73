"""The public face of gputok."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack, cast, overload

import numpy as np
import torch
from torch import Tensor

from gputok import loading
from gputok.compiler.compile import compile_definition
from gputok.definition.parse import parse_definition
from gputok.encoding.audit import FAULTS, Audit
from gputok.encoding.batch import Batch
from gputok.encoding.decoding import Detokenizer, clean_up, id_array, is_nested
from gputok.encoding.encoder import Encoder
from gputok.encoding.inputs import Text, Texts, checked_spans, gather_texts, text_tuple
from gputok.encoding.options import Options, resolve_device
from gputok.kernels import tables as t
from gputok.loading import Source

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_JOINS = {t.NO_JOIN: "characters", t.GREEDY: "longest match", t.WORDS: "words", t.MERGES: "BPE merges"}
_RULES_FOR_IDS = ("added_tokens", "normalizer", "pre_tokenizer", "model", "post_processor")


def _role(name: str) -> property:
    return property(lambda self: self._source.roles.get(name), doc=f"The {name}, or None.")


def _role_id(name: str) -> property:
    return property(lambda self: self._role_ids.get(name), doc=f"The id of the {name}, or None.")


class Tokenizer:
    """Turns batches of text or bytes into model-ready tensors, with exactly Hugging Face's ids.

    Make one with `from_pretrained`, `from_file`, `from_hf` or `from_alphabet`. Each takes the same settings:
    roles (`pad_token`, `mask_token`, ...), `padding_side`, `truncation_side`, `model_max_length`, `case`,
    `translate`, `split_every`, `split_stride`, `strict` and `backend`. A tokenizer is immutable, picklable,
    and safe across threads, fork and spawn.
    """

    bos_token, bos_token_id = _role("bos_token"), _role_id("bos_token")
    cls_token, cls_token_id = _role("cls_token"), _role_id("cls_token")
    eos_token, eos_token_id = _role("eos_token"), _role_id("eos_token")
    mask_token, mask_token_id = _role("mask_token"), _role_id("mask_token")
    pad_token, pad_token_id = _role("pad_token"), _role_id("pad_token")
    sep_token, sep_token_id = _role("sep_token"), _role_id("sep_token")
    unk_token, unk_token_id = _role("unk_token"), _role_id("unk_token")

    def __init__(self, source: Source, backend: str = "auto") -> None:
        if not isinstance(source, Source):
            raise TypeError(
                "make a Tokenizer with Tokenizer.from_pretrained, from_file, from_hf or from_alphabet"
            )
        self._source, self._backend = source, backend
        self._definition = parse_definition(source.document)
        self._compiled = compile_definition(self._definition)
        self._encoder = Encoder(source, self._definition, self._compiled, backend)
        self._role_ids = {role: self._definition.vocab[token] for role, token in source.roles.items()}

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, backend: str = "auto", **settings: Any) -> Self:
        """From a `tokenizer.json`."""
        return cls(loading.apply_settings(loading.load_file(path), **settings), backend)

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        revision: str | None = None,
        backend: str = "auto",
        **settings: Any,
    ) -> Self:
        """From a file or a folder; else a preset such as "dna"; else a Hub id."""
        return cls(loading.apply_settings(loading.load_pretrained(name, revision), **settings), backend)

    @classmethod
    def from_hf(cls, tokenizer: object, *, backend: str = "auto", **settings: Any) -> Self:
        """From a live `tokenizers` or `transformers` tokenizer."""
        return cls(loading.apply_settings(loading.load_live(tokenizer), **settings), backend)

    @classmethod
    def from_alphabet(
        cls, alphabet: str, k: int = 1, stride: int | None = None, *, backend: str = "auto", **settings: Any
    ) -> Self:
        """A vocabulary of all k-mers, read every `stride` letters (by default every k)."""
        return cls(loading.apply_settings(loading.load_alphabet(alphabet, k, stride), **settings), backend)

    def __call__(self, text: Texts, text_pair: Texts | None = None, **options: Unpack[Options]) -> Batch:
        """Encodes one text or many, str or bytes. The options are those of a `transformers` call, and
        `device`, `dtype` and `packed`. By default: int64 `input_ids` and `attention_mask`, [texts, longest].
        """
        texts, is_pair = gather_texts(text, text_pair)
        return self._encoder.encode(texts, self._encoder.request(cast("dict[str, Any]", options), is_pair))

    def encode_bytes(
        self, data: Tensor, lengths: Tensor, starts: Tensor | None = None, **options: Unpack[Options]
    ) -> Batch:
        """Encodes UTF-8 where it lies: uint8 [B, L] with `lengths` [B], or spans of uint8 [N] from `starts`.

        With `padding="max_length"` and `truncation=True` it never waits for the GPU, so it can be captured in
        a CUDA graph and traced by `torch.compile`.
        """
        if torch.compiler.is_compiling():
            from gputok.encoding.compiled_op import trace

            return trace(self._encoder.number, data, lengths, starts, dict(options))
        return self._encoder.encode(
            checked_spans(data, lengths, starts), self._encoder.request(dict(options), False)
        )

    def tokenize(
        self, text: Text, text_pair: Text | None = None, *, add_special_tokens: bool = False
    ) -> list[str]:
        """The tokens of one text."""
        texts, is_pair = gather_texts(text, text_pair)
        if len(texts) != 1 + is_pair:
            raise TypeError("tokenize takes one text; call the tokenizer itself for a batch")
        request = self._encoder.request({"add_special_tokens": add_special_tokens}, is_pair)
        return [self._detokenizer.tokens.get(id, "") for id in self._encoder.encode_on_host(texts, request)]

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        *,
        clean_up_tokenization_spaces: bool | None = None,
        plain: bool = False,
    ) -> Any:
        """The text of one row of ids, or a list for several rows, as in transformers.

        `plain=True` joins the tokens with nothing between them.
        """
        has_rows = is_nested(token_ids)
        texts = self.batch_decode(
            token_ids if has_rows else [token_ids],
            skip_special_tokens,
            clean_up_tokenization_spaces=clean_up_tokenization_spaces,
            plain=plain,
        )
        return texts if has_rows else texts[0]

    def batch_decode(
        self,
        sequences: Any,
        skip_special_tokens: bool = False,
        *,
        clean_up_tokenization_spaces: bool | None = None,
        plain: bool = False,
    ) -> list[str]:
        """The text of each row: of a tensor, an array, a list of rows, or a batch's `input_ids`."""
        rows = sequences["input_ids"] if isinstance(sequences, Mapping) else sequences
        texts = self._detokenizer.decode(rows, bool(skip_special_tokens), bool(plain))
        if clean_up_tokenization_spaces is None:
            clean_up_tokenization_spaces = self._source.clean_up_tokenization_spaces
        # transformers leaves BPE's text alone, even when asked.
        cleans = clean_up_tokenization_spaces and not plain and self._definition.model.kind != "BPE"
        return [clean_up(text) for text in texts] if cleans else texts

    @overload
    def convert_tokens_to_ids(self, tokens: str) -> int | None: ...  # type: ignore[overload-overlap]
    @overload
    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int | None]: ...
    def convert_tokens_to_ids(self, tokens: str | Iterable[str]) -> int | list[int | None] | None:
        """A token outside the vocabulary gives the unknown token's id, or None if there is none."""
        if isinstance(tokens, str):
            return self._definition.vocab.get(tokens, self.unk_token_id)
        return [self.convert_tokens_to_ids(token) for token in tokens]

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        """A token for an id, or a list for a row of them. An id that no token has gives None."""
        array, detokenizer = id_array(ids), self._detokenizer
        if array.ndim > 1:
            raise ValueError(f"ids must be one row, but their shape is {list(array.shape)}")
        if not array.ndim:
            return detokenizer.tokens.get(int(array))
        tokens = map(detokenizer.tokens.get, array.tolist())
        return [token for token in tokens if not (skip_special_tokens and token in detokenizer.special)]

    def get_vocab(self) -> dict[str, int]:
        """Every token's id, added tokens included."""
        return dict(self._definition.vocab)

    def __len__(self) -> int:
        return len(self._definition.vocab)

    @property
    def padding_side(self) -> str:
        return self._source.padding_side

    @property
    def truncation_side(self) -> str:
        return self._source.truncation_side

    @property
    def model_max_length(self) -> int | None:
        return self._source.model_max_length

    def audit(self, texts: Texts) -> Audit:
        """Counts the characters that would be `.unknown` or `.dropped`, whitespace aside."""
        items = text_tuple(texts, "texts")
        tokens = self._encoder.host.tokenize(items, FAULTS, False)
        return self._encoder.auditor.audit(tokens, np.array([isinstance(item, str) for item in items], bool))

    def save_pretrained(self, directory: str | os.PathLike[str]) -> tuple[str, ...]:
        """Writes files from which `AutoTokenizer` gives the same ids or, where it cannot, fails to load."""
        return loading.save_source(self._source, directory)

    def to_hf(self) -> PreTrainedTokenizerBase:
        """A real `transformers` tokenizer whose batch encoding runs on gputok."""
        from gputok.hf import to_hf

        return to_hf(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source, self._backend)

    def __repr__(self) -> str:
        rules = self._compiled.host_rules
        on_host = f", texts go to the host if they need: {'; '.join(rules)}" if rules else ""
        kind = "k-mers" if self._compiled.tables.frame_size else _JOINS[self._compiled.tables.join]
        facts = f"{self._source.name!r}, {len(self):,} tokens, {kind}, backend={self._backend!r}"
        return f"Tokenizer({facts}{on_host})"

    @cached_property
    def _detokenizer(self) -> Detokenizer:
        return Detokenizer(self._definition)

    @cached_property
    def _fingerprint(self) -> str:
        """A hash of the rules that decide ids."""
        rules = [self._source.document.get(name) for name in _RULES_FOR_IDS]
        return hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest()

    @property
    def _is_per_character(self) -> bool:
        """Whether a character's ids depend on no neighbour, added tokens aside."""
        tables = self._compiled.tables
        return (
            tables.join == t.NO_JOIN
            and not tables.shortest_run
            and not (tables.byte_entries[:128] & t.HOST_RULE).any()
        )

    def _route(self, device: torch.device | str = "cpu") -> str:
        name = self._encoder.backend_for(resolve_device(device))
        return f"native ({self._encoder.host.backend.isa})" if name == "native" else name

    def _advice(self, character: str) -> str:
        return self._encoder.auditor.advice(character)

    def _audit_bytes(self, data: Tensor, lengths: Tensor, starts: Tensor | None = None) -> Audit:
        tokens = self._encoder.host.tokenize(checked_spans(data.cpu(), lengths, starts), FAULTS, False)
        return self._encoder.auditor.audit(tokens, np.zeros(len(lengths), bool))

    def _encode_flat(
        self, data: Tensor, lengths: Tensor, starts: Tensor | None = None, **options: Unpack[Options]
    ) -> tuple[Tensor, Tensor]:
        """All rows' ids end to end, where the data is, and the rows' lengths on the host."""
        request = self._encoder.request({**options, "packed": True}, False)
        return self._encoder.encode_flat(checked_spans(data, lengths, starts), request)
