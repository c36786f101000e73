"""The place that a run writes to: what it may keep, what it may replace, and in which order files appear.

Shards are made in a hidden work folder and moved out when they are whole, and the manifest comes last.
Output that --force replaces stays untouched until all of the new output is ready.
"""

from __future__ import annotations

import errno
import fcntl
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gputok.corpus.output.plan import Shard
from gputok.corpus.output.staging import RECEIPT_SUFFIX, receipt_path, write_json
from gputok.io.shards import FORMAT_OF_SUFFIX, files_beside
from gputok.io.shards.manifest import BESIDE_FILE, IN_FOLDER, Manifest, Receipt
from gputok.io.shards.options import FormatName
from gputok.io.text import as_path

_SHARD_NAME = re.compile(r"shard-\d{5,}\.(bin|idx|parquet|jsonl)")
# Whoever names one of these expects a file of that kind, not a folder.
_OTHER_FILE = re.compile(r".*\.(gz|bz2|xz|zst|idx|np[yz]|pt|txt|[ct]sv|h5|arrow|pq|fa|fasta)", re.IGNORECASE)
_LOCK = "lock"


class Output:
    def __init__(self, name: str, chosen: FormatName | None, force: bool) -> None:
        path = as_path(name).absolute()
        is_folder = name.endswith("/") or path.is_dir()
        implied = None if is_folder else FORMAT_OF_SUFFIX.get(path.suffix.lower())
        if implied and chosen and implied != chosen:
            raise ValueError(f"{name} names {implied} output, but --format says {chosen}")
        if not implied and not is_folder and (path.exists() or _OTHER_FILE.fullmatch(path.name)):
            raise ValueError(f"{name}: the output must be a folder, or end in .bin, .parquet or .jsonl")

        self.name = name
        self.format: FormatName = implied or chosen or "megatron"
        # The names of the files, if the output is one shard with a name of its own.
        self.single = tuple(file.name for file in files_beside(path, implied)) if implied else None
        self.folder = path.parent if implied else path
        self.work = self.folder / (f".{path.name}.unfinished" if implied else ".unfinished")
        self._manifest = self.folder / (path.name + BESIDE_FILE if implied else IN_FOLDER)
        self._force = force
        self._is_replacing = False

    def check_apart_from(self, inputs: Sequence[str]) -> None:
        targets = {(self.folder / name).resolve() for name in self.single or ()}
        for path in inputs if targets else ():
            if Path(path).resolve() in targets:
                raise ValueError(f"{path} is both an input and the output")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other runs out. Unless a shard was finished, a failed run leaves nothing behind."""
        is_new = not self.folder.exists()
        self.work.mkdir(parents=True, exist_ok=True)
        with (self.work / _LOCK).open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ValueError(f"another `gputok encode` is writing to {self.name}") from None
            except OSError as error:
                # Cluster file systems are often mounted without locks.
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
            try:
                yield
            finally:
                if not any(self.work.glob("*" + RECEIPT_SUFFIX)):
                    # On NFS the open lock keeps the folder alive, and the next run clears it.
                    shutil.rmtree(self.work, ignore_errors=True)
                    if is_new and not any(self.folder.iterdir()):
                        self.folder.rmdir()

    def resume(self, final: Sequence[Shard], interim: Sequence[Shard]) -> dict[Shard, Receipt]:
        """The shards that earlier runs finished. Raises if this run would overwrite other output."""
        receipts = {shard: found for shard in (*final, *interim) if (found := self._find_receipt(shard))}
        listed: dict[Shard, Receipt] = {}
        if self._manifest.exists() and not self._force:
            listed = self._listed_receipts(final)
            if not receipts and all(self._is_whole(receipt, self.folder) for receipt in listed.values()):
                raise FileExistsError(f"{self.name} is already complete: pass --force to write it again")
        own = {name for shard in final if shard in receipts or shard in listed for name in shard.files}
        others = sorted(self._visible_names() - own)
        if others and not self._force:
            raise FileExistsError(f"{self.folder / others[0]} exists: pass --force to replace it")

        self._clear_work(keep=list(receipts))
        for shard, receipt in listed.items():
            if receipts.setdefault(shard, receipt) is receipt:
                write_json(self.work, receipt_path(self.work, shard), receipt.to_json())
        if listed:
            self._manifest.unlink()
        self._is_replacing = bool(others) or self._manifest.exists()

        places = dict.fromkeys(final, (self.work, self.folder))
        return {
            shard: found
            for shard, found in receipts.items()
            if self._is_whole(found, *places.get(shard, [self.work]))
        }

    def publish(self, receipt: Receipt) -> None:
        if self._is_replacing:
            return
        ready = [name for name in receipt.files if (self.work / name).exists()]
        # A new .bin must never stand beside an old .idx.
        for name in ready:
            (self.folder / name).unlink(missing_ok=True)
        for name in ready:
            (self.work / name).replace(self.folder / name)

    def finish(self, manifest: Manifest) -> None:
        self._manifest.unlink(missing_ok=True)
        for name in self._visible_names() - {name for shard in manifest.shards for name in shard.files}:
            (self.folder / name).unlink()
        self._is_replacing = False
        for receipt in manifest.shards:
            self.publish(receipt)
        write_json(self.work, self._manifest, manifest.to_json())
        self._clear_work(keep=[])

    def _visible_names(self) -> set[str]:
        if self.single:
            return {name for name in self.single if (self.folder / name).exists()}
        return {file.name for file in self.folder.iterdir() if _SHARD_NAME.fullmatch(file.name)}

    def _find_receipt(self, shard: Shard) -> Receipt | None:
        path = receipt_path(self.work, shard)
        if shard.key is None or not path.exists():
            return None
        receipt = Receipt.from_json(json.loads(path.read_bytes()))
        return receipt if receipt.key == shard.key else None

    def _listed_receipts(self, final: Sequence[Shard]) -> dict[Shard, Receipt]:
        """What the manifest vouches for, if it comes from this very command."""
        refusal = FileExistsError(f"{self.name} holds other output: pass --force to replace it")
        try:
            receipts = Manifest.load(self._manifest).shards
        except ValueError:
            raise refusal from None
        keys = [shard.key for shard in final]
        if None in keys or keys != [receipt.key for receipt in receipts]:
            raise refusal
        return dict(zip(final, receipts, strict=True))

    def _is_whole(self, receipt: Receipt, *places: Path) -> bool:
        """Whether each file has its size, in the first of the places that has the file."""
        for name, size in receipt.files.items():
            path = next((place / name for place in places if (place / name).exists()), None)
            if path is None or path.stat().st_size != size:
                return False
        return True

    def _clear_work(self, keep: Sequence[Shard]) -> None:
        kept = {_LOCK} | {name for shard in keep for name in (*shard.files, shard.files[0] + RECEIPT_SUFFIX)}
        # Receipts go first, so that none outlives the files that it vouches for.
        for path in sorted(self.work.iterdir(), key=lambda path: path.suffix != RECEIPT_SUFFIX):
            if path.name not in kept:
                path.unlink(missing_ok=True)
