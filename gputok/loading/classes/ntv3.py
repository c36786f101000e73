"""The `NTv3Tokenizer` of Nucleotide Transformer v3: a base in either case, and nothing around the text."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gputok.loading.classes.base import TokenizerClass, unknown_class
from gputok.loading.classes.python import config_of, python_source, require_published_ids, whole_tokens
from gputok.loading.documents.building import bpe_model, new_document, numbered, template_of
from gputok.loading.documents.rewriting import with_substitution
from gputok.loading.files.config import Config, read_optional
from gputok.loading.files.folder import Folder
from gputok.loading.source import Source

_NAME = "NTv3Tokenizer"
_ROLES = {f"{word}_token": f"<{word}>" for word in ("unk", "pad", "mask", "cls", "eos", "bos")}
_BASES = "ATCGN"
_VOCAB = numbered([*_ROLES.values(), *_BASES])


def _tokenizer(name: str, config: Config) -> Source:
    config = config.with_defaults(**_ROLES)
    vocab, added = whole_tokens(_VOCAB, config, _NAME)
    document = new_document(
        bpe_model(vocab, config.required("unk_token")),
        added,
        post_processor=template_of(vocab, [("$A", 0)], [("$A", 0), ("$B", 0)]),
        decoder={"type": "Fuse"},
    )
    document = with_substitution(document, {base.lower(): base for base in _BASES})
    return replace(python_source(name, document, config, len(_VOCAB)), model_input_names=("input_ids",))


def _from_folder(folder: Folder) -> Source:
    if read_optional(folder.path / "vocab.json") != _VOCAB:
        raise unknown_class(folder, f"an {_NAME} whose vocab.json is not the published one")
    return _tokenizer(folder.name, folder.config)


def _from_object(name: str, tokenizer: Any) -> Source:
    source = _tokenizer(name, config_of(tokenizer))
    require_published_ids(tokenizer, source, "ATCGNa U<mask>", [*"ATCGNA", "<unk>", "<unk>", "<mask>"])
    return source


NTV3 = TokenizerClass((_NAME,), _from_folder, from_object=_from_object, is_model_code=True)
