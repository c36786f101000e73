"""Finding what a name stands for: a file, a folder, a preset or a Hub repository, in that order."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from gputok.loading.classes.choosing import class_of
from gputok.loading.files.config import with_options
from gputok.loading.files.folder import MAIN_FILES, Folder, holds_tokenizer, read_folder
from gputok.loading.files.reading import load_file
from gputok.loading.files.saving import own_section, with_own_section
from gputok.loading.presets import PRESETS
from gputok.loading.source import Source

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.json)(?<!\.txt)")


def load_pretrained(name_or_path: str | os.PathLike[str], revision: str | None = None) -> Source:
    if not isinstance(name_or_path, str | os.PathLike):
        kind = type(name_or_path).__name__
        raise TypeError(f"expected a path, a preset or a Hub id, not {kind}. from_hf takes live tokenizers")
    name = os.fspath(name_or_path)
    if not name:
        raise ValueError(f"the name is empty: pass a path, a Hub id or a preset ({', '.join(PRESETS)})")
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return load_file(path)
    if holds_tokenizer(path):
        return load_folder(read_folder(path, path.resolve().name))
    if name in PRESETS:
        return PRESETS[name]()
    if path.is_dir():
        raise FileNotFoundError(f"the folder {path} has no tokenizer file: none of {', '.join(MAIN_FILES)}")
    if not isinstance(name_or_path, str) or not _HUB_ID.fullmatch(name):
        raise FileNotFoundError(f"there is no tokenizer file or folder {path}: check the path")
    from gputok.loading.files.hub import download

    return load_folder(read_folder(download(name, revision, PRESETS), name))


def load_folder(folder: Folder) -> Source:
    source = with_options(class_of(folder).from_folder(folder), folder.config.options)
    if (own := own_section(folder.config.options, folder.path)) is not None:
        return with_own_section(source, own)
    if (padding := source.document.get("padding")) and padding.get("pad_type_id"):
        # transformers pads type ids with 0, whatever the file says.
        return replace(source, document=source.document | {"padding": padding | {"pad_type_id": 0}})
    return source
