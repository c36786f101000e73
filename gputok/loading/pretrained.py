"""Finding what a name stands for: a file, a folder, a preset or a Hub repository, in that order."""

from __future__ import annotations

import os
import re
from pathlib import Path

from gputok.loading.files import load_file
from gputok.loading.folders import ALL_FILES, MAIN_FILES, holds_tokenizer, load_folder
from gputok.loading.presets import PRESETS
from gputok.loading.settings import suggestion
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
    return load_folder(_download(name, revision), name)


def _download(repository: str, revision: str | None) -> Path:
    """The folder, in the cache of huggingface_hub, that holds the repository's tokenizer files."""
    from huggingface_hub import errors, snapshot_download

    not_local = f"{repository!r} is not a file, a folder or a preset ({', '.join(PRESETS)})"
    nearest = suggestion(repository.lower(), PRESETS)
    try:
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=list(ALL_FILES)))
    except errors.RevisionNotFoundError as error:
        raise FileNotFoundError(f"the Hub repository {repository!r} has no revision {revision!r}") from error
    except errors.GatedRepoError as error:
        raise PermissionError(
            f"the Hub repository {repository!r} is gated: ask for access, then run `hf auth login`"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise FileNotFoundError(
            f"{not_local}, and the Hub has no such repository, or it is private (`hf auth login`).{nearest}"
        ) from error
    except OSError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OSError(
            f"{not_local}, is not in the Hub cache, and could not be fetched from the Hub ({cause}).{nearest}"
        ) from error
    if not holds_tokenizer(folder):
        raise FileNotFoundError(
            f"found no tokenizer file for the Hub repository {repository!r}: none of {', '.join(MAIN_FILES)}"
        )
    return folder
