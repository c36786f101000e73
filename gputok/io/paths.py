"""Expands folders into the sequence files that they hold."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gputok.io.text import STANDARD_INPUT, AnyPath, LineReader, as_path, open_decompressed

# Sequence files have any extension, so it is their usual companions that are known by name.
_COMPANION = re.compile(
    r"(readme|licen[cs]e|md5sums?|md5checksums?|sha\d+sums?|checksums?)(\..*)?"
    r"|.*\.(fai|gzi|fxi|dict|sizes|amb|ann|bwt|pac|sa|bt2|mmi|bed|gff3?|gtf|tbi|csi"
    r"|md5|sha\d+|md|log|json|bin|idx)(\.gz)?|_success",
    re.IGNORECASE,
)
_TABLE = re.compile(r".*\.(jsonl|csv|tsv|parquet)(\.gz)?", re.IGNORECASE)


def find_inputs(paths: Iterable[AnyPath], column: str | int | None = None) -> tuple[list[str], list[str]]:
    """The files to read, each folder's in sorted order, and the companion files that were passed over.

    Tables count as companions, unless their `column` of sequences is given.
    """
    tables = column is not None
    files: list[str] = []
    skipped: list[str] = []
    for path in [os.fspath(path) for path in paths]:
        if not path:
            raise ValueError("an input's path is empty")
        path = str(as_path(path)) if path.startswith("~") else path
        if path == STANDARD_INPUT:
            files.append(path)
        elif Path(path).is_dir():
            before = len(files)
            for file in _walk(Path(path), frozenset()):
                is_skipped = _COMPANION.fullmatch(file.name) or (not tables and _TABLE.fullmatch(file.name))
                is_read = not is_skipped or (tables and _has_json_rows(file, str(column)))
                (files if is_read else skipped).append(str(file))
            if len(files) == before:
                raise ValueError(f"{path}: the folder holds no {'tables' if tables else 'sequence files'}")
        else:
            Path(path).stat()  # A missing file should stop a run before it starts.
            files.append(path)
    return files, skipped


def _has_json_rows(file: Path, column: str) -> bool:
    """Whether it is a `.json` whose first line, or list of objects, has that key. Others hold settings."""
    if not (file.name.lower().endswith((".json", ".json.gz")) and file.exists()):
        return False
    key = b"|".join(re.escape(json.dumps(column, ensure_ascii=escapes).encode()) for escapes in (True, False))
    with open_decompressed(file) as (content, _):
        reader = LineReader(content, file)
        start = reader.read_lines() + reader.read_lines()
    return bool(re.match(rb"\s*(\{[^\n]*?|\[\s*\{[^}]*?)(%s)\s*:\s*[^\s{]" % key, start))


def saved_files(folder: Path) -> list[Path]:
    """What `save_to_disk` of `datasets` wrote, without the caches of `map` and the shards of older saves."""
    state = folder / "state.json"
    try:
        return [folder / entry["filename"] for entry in json.loads(state.read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{state} does not list the files of a saved dataset ({error!r})") from error


def _walk(folder: Path, parents: frozenset[Path]) -> Iterator[Path]:
    # A link back to a parent would repeat its files.
    if folder.resolve() in parents:
        return
    if (folder / "state.json").exists() and (folder / "dataset_info.json").exists():
        yield from saved_files(folder)
        return
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith("."):
            yield from _walk(entry, parents | {folder.resolve()}) if entry.is_dir() else [entry]
