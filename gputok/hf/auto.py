"""From the arguments of transformers' `AutoTokenizer.from_pretrained` to a tokenizer on gputok."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import transformers

from gputok import loading
from gputok.definition.schema import TOKEN_FLAGS
from gputok.errors import UnsupportedTokenizerError
from gputok.hf.python_classes import to_hf
from gputok.hf.tokenizer import GputokTokenizer
from gputok.hf.versions import IS_TRANSFORMERS_4
from gputok.loading.classes.bert import BERT, DISTILBERT
from gputok.loading.classes.choosing import CLASS_BY_NAME, class_name_of, class_of
from gputok.loading.classes.fast import PLAIN
from gputok.loading.classes.gpt2 import GPT2, ROBERTA
from gputok.loading.documents.building import Json
from gputok.loading.files.config import CONFIG_FILE, read_optional
from gputok.loading.files.folder import Folder
from gputok.loading.files.saving import OWN_KEY
from gputok.loading.pretrained import find_pretrained, load_found
from gputok.loading.settings import SETTINGS
from gputok.loading.source import ROLES, Source
from gputok.tokenizer import Tokenizer

_HUB_OPTIONS = ("revision", "cache_dir", "token", "local_files_only", "force_download")
# The settings that transformers does not have. It gives the others, such as pad_token, to the class.
_OWN_SETTINGS = ("case", "translate", "split_every", "split_stride", "strict")
_WITHOUT_EFFECT = ("trust_remote_code", "code_revision", "use_fast", "resume_download")
# Without a tokenizer.json, transformers 4 builds these in its own way: its <mask> takes the space before it.
_FROM_TEXT_FILES = (BERT, DISTILBERT, GPT2, ROBERTA)
_REFUSED = {
    "gguf_file": "pass a folder with tokenizer files",
    "proxies": "set HTTPS_PROXY",
    "tokenizer_type": 'name the class, as in tokenizer_class="BertTokenizer"',
}


def load_like_transformers(name: str | os.PathLike[str], given: Json) -> GputokTokenizer:
    options = {key: value for key, value in given.items() if key not in _WITHOUT_EFFECT}
    for key, advice in _REFUSED.items():
        if options.pop(key, None) is not None:
            raise UnsupportedTokenizerError(f"gputok.AutoTokenizer does not take {key}: {advice}")
    if "use_auth_token" in options:
        options.setdefault("token", options.pop("use_auth_token"))
    hub_options, settings = (
        {key: options.pop(key) for key in keys if key in options} for keys in (_HUB_OPTIONS, _OWN_SETTINGS)
    )
    backend, subfolder = options.pop("backend", "auto"), options.pop("subfolder", None)
    class_name, model_config = options.pop("tokenizer_class", None), options.pop("config", None)

    found = find_pretrained(name, subfolder, hub_options, _as_in_a_config_file(options))
    if isinstance(found, Source):
        if for_a_class := sorted(options.keys() - set(SETTINGS)):
            raise TypeError(
                f"{found.name} is a preset or a single file, so it has no class that would take "
                f"{', '.join(for_a_class)}. It takes the settings {', '.join(SETTINGS)}"
            )
        source = loading.apply_settings(load_found(found, class_name), **settings, **options)
        return to_hf(Tokenizer(source, backend), like_original=True)
    if model_config is not None:
        found = replace(found, model_config=model_config.to_dict())
    original = None if class_name else _read_by_transformers(found, options)
    source = load_found(found, class_name) if original is None else loading.load_live(original)
    if source.roles and not source.is_python_class:
        # Scripts test for a missing role, and then choose a token for it themselves.
        source = replace(source, roles_are_final=True)
    source = loading.apply_settings(replace(source, name=os.fspath(name)), **settings)
    tokenizer = to_hf(Tokenizer(source, backend), like_original=True)
    if original is not None:
        _copy_attributes(original, tokenizer)
    return tokenizer


def _as_in_a_config_file(value: Any) -> Any:
    if isinstance(value, transformers.AddedToken):
        return {"__type": "AddedToken"} | {key: getattr(value, key) for key in ("content", *TOKEN_FLAGS)}
    if isinstance(value, dict):
        return {key: _as_in_a_config_file(item) for key, item in value.items()}
    return list(map(_as_in_a_config_file, value)) if isinstance(value, list | tuple) else value


def _read_by_transformers(folder: Folder, options: Json) -> Any:
    """The original, if it is one of transformers' own classes on `tokenizers`. Else None.

    What such a class makes of the files and of its arguments differs between versions, and gputok's own
    reader follows only the newest.
    """
    is_bare = not (folder.config.options or folder.model_config)
    if is_bare or folder.class_in_own_code or OWN_KEY in folder.config.options:
        return None
    if folder.document is None and not (IS_TRANSFORMERS_4 and class_of(folder) in _FROM_TEXT_FILES):
        return None
    extra = read_optional(folder.path / CONFIG_FILE).get("extra_special_tokens")
    if IS_TRANSFORMERS_4 and isinstance(extra, list):
        # transformers 5 wrote the folder, and 4 fails on it.
        return None
    chosen = class_name_of(folder, as_installed=True)
    known = CLASS_BY_NAME.get(chosen.name) if chosen else None
    if chosen is None or (known and not known.is_in_transformers_on_tokenizers):
        return None
    name = "PreTrainedTokenizerFast" if known is PLAIN else chosen.name + "Fast" * IS_TRANSFORMERS_4
    kind = getattr(transformers, name, None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedTokenizerFast)):
        return None
    return kind.from_pretrained(folder.path, trust_remote_code=False, **options)


def _copy_attributes(original: Any, tokenizer: GputokTokenizer) -> None:
    """What scripts may read, and what has no effect on ids."""
    named = [key for key in original.special_tokens_map if key.endswith("_token") and key not in ROLES]
    for key in ("chat_template", *named, *(f"{key}_id" for key in named)):
        setattr(tokenizer, key, getattr(original, key, None))
