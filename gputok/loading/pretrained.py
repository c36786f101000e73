"""Finding what a name stands for: a file, a folder, a preset or a Hub repository, in that order."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from gputok.loading.classes.base import TokenizerClass
from gputok.loading.classes.choosing import class_named, class_of
from gputok.loading.documents.building import Json
from gputok.loading.files.config import with_options
from gputok.loading.files.folder import MAIN_FILES, Folder, holds_tokenizer, read_folder
from gputok.loading.files.reading import load_file
from gputok.loading.files.saving import own_section, with_own_section
from gputok.loading.presets import PRESETS
from gputok.loading.source import Source

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.json)(?<!\.txt)")


def load_pretrained(
    name_or_path: str | os.PathLike[str],
    revision: str | None = None,
    subfolder: str | None = None,
    tokenizer_class: str | None = None,
) -> Source:
    found = find_pretrained(name_or_path, subfolder, {"revision": revision}, {})
    return load_found(found, tokenizer_class)


def find_pretrained(
    name_or_path: str | os.PathLike[str], subfolder: str | None, hub_options: Json, overrides: Json
) -> Source | Folder:
    """A file or a preset is whole as it is. A folder, whose config takes `overrides`, still needs a class."""
    if not isinstance(name_or_path, str | os.PathLike):
        kind = type(name_or_path).__name__
        raise TypeError(f"expected a path, a preset or a Hub id, not {kind}. from_hf takes live tokenizers")
    name, subfolder = os.fspath(name_or_path), os.fspath(subfolder or "")
    if not name:
        raise ValueError(f"the name is empty: pass a path, a Hub id or a preset ({', '.join(PRESETS)})")
    if Path(subfolder).is_absolute():
        raise ValueError(f"subfolder={subfolder!r} must be a path within {name}")
    root = Path(name).expanduser()
    path = root / subfolder
    if path.exists() and not path.is_dir():
        return load_file(path)
    if holds_tokenizer(path):
        return read_folder(path, path.resolve().name, overrides)
    if name in PRESETS and not subfolder:
        return PRESETS[name]()
    if path.is_dir():
        raise FileNotFoundError(f"the folder {path} has no tokenizer file: none of {', '.join(MAIN_FILES)}")
    if root.exists() or name in PRESETS or not (isinstance(name_or_path, str) and _HUB_ID.fullmatch(name)):
        raise FileNotFoundError(f"there is no tokenizer file or folder {path}: check the path")
    from gputok.loading.files.hub import download

    return read_folder(download(name, subfolder, PRESETS, hub_options), name, overrides)


def load_found(found: Source | Folder, tokenizer_class: str | None) -> Source:
    if isinstance(found, Folder):
        return _load_folder(
            found, class_of(found) if tokenizer_class is None else class_named(tokenizer_class)
        )
    if tokenizer_class is not None:
        raise ValueError(f"tokenizer_class is for folders, and {found.name} is a preset or a single file")
    return found


def _load_folder(folder: Folder, known: TokenizerClass) -> Source:
    source = with_options(known.from_folder(folder), folder.config.options)
    if (own := own_section(folder.config.options, folder.path)) is not None:
        return with_own_section(source, own)
    if (padding := source.document.get("padding")) and padding.get("pad_type_id"):
        # transformers pads type ids with 0, whatever the file says.
        return replace(source, document=source.document | {"padding": padding | {"pad_type_id": 0}})
    return source
