"""The small file that says a corpus is complete, and how it was made."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from gputok.io.shards.counts import Counts
from gputok.io.shards.options import FormatName, ShardOptions
from gputok.io.text import as_path

VERSION = 1
IN_FOLDER = "manifest.json"
BESIDE_FILE = ".manifest.json"


@dataclass(frozen=True)
class Receipt:
    """A finished shard."""

    # A hash of all that the shard was made from. None if it came from a pipe, which cannot be read again.
    key: str | None
    # From each file's name to its size. A shard without rows may have no files.
    files: dict[str, int]
    counts: Counts

    def to_json(self) -> dict[str, Any]:
        return {"key": self.key, "files": self.files, "counts": self.counts.to_json()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Receipt:
        return cls(saved["key"], saved["files"], Counts.from_json(saved["counts"]))


@dataclass(frozen=True)
class TokenizerEntry:
    # What to give `Tokenizer.from_pretrained`, and with which keyword settings.
    name: str
    settings: dict[str, Any]
    fingerprint: str


@dataclass(frozen=True)
class Manifest:
    tokenizer: TokenizerEntry
    options: ShardOptions
    # Each input's path, and its size unless it was a pipe.
    inputs: list[dict[str, Any]]
    shards: list[Receipt]

    @property
    def counts(self) -> Counts:
        return Counts.total(shard.counts for shard in self.shards)

    def to_json(self) -> dict[str, Any]:
        # Shards without files stand apart, by their numbers, so that other readers need not know of them.
        empty = {str(number): shard.to_json() for number, shard in enumerate(self.shards) if not shard.files}
        return {
            "version": VERSION,
            "tokenizer": asdict(self.tokenizer),
            "options": asdict(self.options),
            "counts": self.counts.to_json(),
            "inputs": self.inputs,
            "shards": [shard.to_json() for shard in self.shards if shard.files],
        } | ({"without_rows": empty} if empty else {})

    @classmethod
    def load(cls, path: Path) -> Manifest:
        try:
            saved = json.loads(path.read_bytes())
            version = saved["version"]
            if version == VERSION:
                tokenizer, options = TokenizerEntry(**saved["tokenizer"]), ShardOptions(**saved["options"])
                if options.format not in get_args(FormatName):
                    raise ValueError(f"no format is called {options.format!r}")
                shards = [Receipt.from_json(shard) for shard in saved["shards"]]
                empty = dict(saved.get("without_rows", {}))
                for number in sorted(empty, key=int):
                    shards.insert(int(number), Receipt.from_json(empty[number]))
                return cls(tokenizer, options, saved["inputs"], shards)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path}: this is not a manifest from `gputok encode` ({error!r})") from error
        raise ValueError(f"{path}: this gputok reads manifests of version {VERSION}, not {version!r}")

    def check_tokenizer(self, fingerprint: str, path: Path) -> None:
        made = self.tokenizer
        if fingerprint != made.fingerprint:
            settings = "".join(f", {name}={value!r}" for name, value in made.settings.items())
            raise ValueError(
                f"{path} was made with another tokenizer (fingerprint {made.fingerprint[:12]}, not "
                f"{fingerprint[:12]}): use Tokenizer.from_pretrained({made.name!r}{settings})"
            )


@dataclass(frozen=True)
class Corpus:
    """Finished output, whose files are all there."""

    path: Path
    manifest: Manifest
    # The files of each shard.
    shards: list[list[Path]]


def find_manifest(path: Path) -> Path | None:
    """The manifest of a folder, an output file, a Megatron prefix or one shard of a folder."""
    if path.is_dir():
        candidates = [path / IN_FOLDER]
    elif path.name == IN_FOLDER or path.name.endswith(BESIDE_FILE):
        candidates = [path]
    else:
        prefix = path.name.removesuffix(".idx")
        candidates = [path.with_name(name + BESIDE_FILE) for name in (path.name, prefix + ".bin")]
        candidates += [path.with_name(IN_FOLDER)] if path.name.startswith("shard-") else []
    return next(filter(Path.is_file, candidates), None)


def open_corpus(where: str | os.PathLike[str]) -> Corpus:
    path = as_path(where).absolute()
    if (found := find_manifest(path)) is None:
        path.stat()
        raise ValueError(
            f"{where} has no manifest, so it is unfinished or not from `gputok encode`: "
            "running the same command again finishes it"
        )
    manifest = Manifest.load(found)
    receipts = [shard for shard in manifest.shards if shard.files]
    if found.name == IN_FOLDER and path not in (found, found.parent):
        receipts = [shard for shard in receipts if path.stem in (Path(name).stem for name in shard.files)]
        if not receipts:
            raise ValueError(f"{where} is not one of the shards in {found}")
    for receipt in receipts:
        for name, size in receipt.files.items():
            if (actual := (found.parent / name).stat().st_size) != size:
                raise ValueError(
                    f"{found.parent / name} has {actual:,} bytes, but the manifest says {size:,}"
                )
    return Corpus(path, manifest, [[found.parent / name for name in shard.files] for shard in receipts])
