"""Fetching a repository's tokenizer files from the Hugging Face Hub."""

from __future__ import annotations

import glob
from collections.abc import Collection, Mapping
from json import JSONDecodeError
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
from huggingface_hub import constants, snapshot_download
from huggingface_hub import utils as errors
from huggingface_hub.utils.tqdm import tqdm

from gputok.loading.files.folder import ALL_FILES, MAIN_FILES, holds_tokenizer
from gputok.loading.settings import suggestion

# The client passes on a proxy's error from its HTTP library, and its failure to parse a sign-in page.
# Before 1.0 that library was requests, whose errors are OSErrors.
_HTTP_ERROR = getattr(getattr(huggingface_hub, "errors", None), "HTTPError", OSError)
FETCH_ERRORS = (OSError, _HTTP_ERROR, JSONDecodeError)


class _NoBar(tqdm):
    """The files are small, and the client would draw a bar on every load, even from its cache."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]


def download(repository: str, subfolder: str, presets: Collection[str], options: Mapping[str, Any]) -> Path:
    """The folder, in the cache of huggingface_hub, that holds the repository's tokenizer files.

    `options` are arguments of `snapshot_download`, and `presets` the names to suggest for a misspelt one.
    """
    not_local = f"{repository!r} is not a file, a folder or a preset ({', '.join(presets)})"
    nearest = suggestion(repository.lower(), presets)
    revision = options.get("revision")
    # Old clients look in the cache only when told to.
    is_offline = bool(options.get("local_files_only") or constants.HF_HUB_OFFLINE)
    try:
        snapshot = snapshot_download(
            repository,
            **{**options, "local_files_only": is_offline},
            allow_patterns=[str(PurePosixPath(glob.escape(subfolder), name)) for name in ALL_FILES],
            tqdm_class=_NoBar,
        )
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
    except FETCH_ERRORS as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        cause = "offline mode is on" if is_offline else cause
        raise OSError(
            f"{not_local}, is not in the Hub cache, and could not be fetched from the Hub ({cause}).{nearest}"
        ) from error
    folder, where = Path(snapshot, subfolder), f" in {subfolder!r}" if subfolder else ""
    if not holds_tokenizer(folder):
        raise FileNotFoundError(
            f"the Hub repository {repository!r} has none of {', '.join(MAIN_FILES)}{where}, or they are not "
            "in the cache and the Hub cannot be reached"
        )
    return folder
