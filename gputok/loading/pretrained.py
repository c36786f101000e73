"""Finding what a name stands for: a file, a folder, a preset or a Hub repository, in that order."""

from __future__ import annotations

import os
import re
from pathlib import Path

from gputok.loading.files import load_file
from gputok.loading.folders import MAIN_FILES, holds_tokenizer, load_folder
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
        return load_folder(path, path.resolve().name)
    if name in PRESETS:
        return PRESETS[name]()
    if path.is_dir():
        raise FileNotFoundError(f"the folder {path} has no tokenizer file: none of {', '.join(MAIN_FILES)}")
    if not isinstance(name_or_path, str) or not _HUB_ID.fullmatch(name):
        raise FileNotFoundError(f"there is no tokenizer file or folder {path}: check the path")
    from gputok.loading.hub import download

    return load_folder(download(name, revision), name)
