"""`gputok decode`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gputok.cli.common import given_settings, load_tokenizer, or_standard_input
from gputok.corpus.decoding import Decoder
from gputok.corpus.formats import FORMAT_OF_SUFFIX, FORMATS, files_beside
from gputok.corpus.manifest import find_manifest, open_corpus
from gputok.corpus.options import Options, template_ends
from gputok.corpus.staging import staged
from gputok.files.text import STANDARD_INPUT, label_of

_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")


def run(arguments: Namespace) -> None:
    # Every input is opened and checked before anything is written.
    sources = [_open(name, arguments) for name in or_standard_input(arguments.inputs)]
    with _destination(arguments.output, arguments.force) as file:
        for source in sources:
            for text in source:
                file.write(text.encode(errors="backslashreplace"))


def _open(name: str, arguments: Namespace) -> Iterator[str]:
    path = Path(name)
    settings = given_settings(arguments)
    if name != STANDARD_INPUT and (path.is_dir() or find_manifest(path)):
        corpus = open_corpus(path)
        made, options, shards = corpus.manifest.tokenizer, corpus.manifest.options, corpus.shards
        # Another name for the tokenizer needs the same settings, but has its own revisions.
        recorded = {key: value for key, value in made.settings.items() if key != "revision"}
        recorded = recorded if arguments.tokenizer else made.settings
        tok, _ = load_tokenizer(arguments.tokenizer or made.name, recorded | settings)
        if arguments.tokenizer and tok._fingerprint != made.fingerprint:
            # It may have been saved with those settings already in it.
            tok, _ = load_tokenizer(arguments.tokenizer, settings)
        corpus.manifest.check_tokenizer(tok, path)
    else:
        if name != STANDARD_INPUT:
            path.stat()
        if arguments.tokenizer is None:
            raise ValueError(f"{label_of(name)} has no manifest, so name its tokenizer with -t")
        tok, _ = load_tokenizer(arguments.tokenizer, settings)
        path = path.with_suffix(".bin") if path.suffix == ".idx" else path
        options = Options(format=FORMAT_OF_SUFFIX.get(path.suffix.lower(), "jsonl"))
        shards = [files_beside(path, options.format)]
    return _decode(Decoder(tok, *template_ends(tok, options)), options, shards)


def _decode(decoder: Decoder, options: Options, shards: list[list[Path]]) -> Iterator[str]:
    number = 1
    for files in shards:
        for rows in FORMATS[options.format].read(files, number):
            yield from decoder.to_fasta(rows, label_of(files[0]))
            number += len(rows.counts)


@contextmanager
def _destination(name: str | None, force: bool) -> Iterator[BinaryIO]:
    if name is None or name == "-":
        yield sys.stdout.buffer
        return
    from xopen import xopen

    path = Path(name)
    if path.exists() and not path.is_file():
        raise ValueError(f"{name} is not a plain file: for a pipe or a device, redirect standard output")
    if path.exists() and not force:
        raise FileExistsError(f"{name} exists: pass --force to replace it")
    path.parent.mkdir(parents=True, exist_ok=True)
    compression = path.suffix[1:] if path.suffix in _COMPRESSIONS else None
    with staged(path.parent, [path]) as (temporary,), xopen(temporary, "wb", format=compression) as file:
        yield file
