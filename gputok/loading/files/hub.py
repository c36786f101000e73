"""Fetching a repository's tokenizer files from the Hugging Face Hub."""

from __future__ import annotations

from collections.abc import Collection
from json import JSONDecodeError
from pathlib import Path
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


def download(repository: str, revision: str | None, presets: Collection[str]) -> Path:
    """The folder, in the cache of huggingface_hub, that holds the repository's tokenizer files."""
    not_local = f"{repository!r} is not a file, a folder or a preset ({', '.join(presets)})"
    nearest = suggestion(repository.lower(), presets)
    try:
        folder = Path(
            snapshot_download(
                repository,
                revision=revision,
                allow_patterns=[*ALL_FILES],
                # Old clients look in the cache only when told to.
                local_files_only=constants.HF_HUB_OFFLINE,
                tqdm_class=_NoBar,
            )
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
        cause = "offline mode is on" if constants.HF_HUB_OFFLINE else cause
        raise OSError(
            f"{not_local}, is not in the Hub cache, and could not be fetched from the Hub ({cause}).{nearest}"
        ) from error
    if not holds_tokenizer(folder):
        raise FileNotFoundError(
            f"the Hub repository {repository!r} has none of {', '.join(MAIN_FILES)}, or they are not in the "
            "cache and the Hub cannot be reached"
        )
    return folder
