"""`gputok decode`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gputok.cli.common import given_settings, load_tokenizer, or_standard_input
from gputok.cli.terminal import defused
from gputok.corpus.output.staging import staged
from gputok.corpus.rows.decoding import RowDecoder
from gputok.io.shards import FORMAT_OF_SUFFIX, FORMATS, files_beside
from gputok.io.shards.manifest import TokenizerEntry, find_manifest, open_corpus
from gputok.io.shards.options import ShardOptions
from gputok.io.text import STANDARD_INPUT, as_path, label_of
from gputok.tokenizer import Tokenizer, compiled_of

_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")


class _Source(NamedTuple):
    tok: Tokenizer
    options: ShardOptions
    # The files of each shard.
    shards: list[list[Path]]


def run(arguments: Namespace) -> None:
    # Every input is opened and checked before anything is written.
    sources = [_open(name, arguments) for name in or_standard_input(arguments.inputs)]
    is_watched = arguments.output in (None, "-") and sys.stdout.isatty()
    inputs = [file for source in sources for files in source.shards for file in files]
    with _destination(arguments.output, arguments.force, inputs) as file:
        for text in chain.from_iterable(map(_decode, sources)):
            file.write((defused(text) if is_watched else text).encode(errors="backslashreplace"))


def _open(name: str, arguments: Namespace) -> _Source:
    path = as_path(name)
    if name != STANDARD_INPUT and (path.is_dir() or find_manifest(path)):
        corpus = open_corpus(path)
        tok = _recorded_tokenizer(corpus.manifest.tokenizer, arguments)
        corpus.manifest.check_tokenizer(compiled_of(tok).fingerprint, path)
        return _Source(tok, corpus.manifest.options, corpus.shards)
    if name != STANDARD_INPUT:
        path.stat()
    if arguments.tokenizer is None:
        raise ValueError(f"{label_of(name)} has no manifest, so name its tokenizer with -t")
    tok, _ = load_tokenizer(arguments.tokenizer, given_settings(arguments))
    path = path.with_suffix(".bin") if path.suffix == ".idx" else path
    options = ShardOptions(format=FORMAT_OF_SUFFIX.get(path.suffix.lower(), "jsonl"))
    return _Source(tok, options, [files_beside(path, options.format)])


def _recorded_tokenizer(made: TokenizerEntry, arguments: Namespace) -> Tokenizer:
    given = given_settings(arguments)
    if arguments.tokenizer is None:
        if Path(made.name).is_absolute() and not Path(made.name).exists():
            raise ValueError(f"the manifest's tokenizer, {made.name}, is not there: name a copy with -t")
        return load_tokenizer(made.name, made.settings | given)[0]
    tok, _ = load_tokenizer(arguments.tokenizer, given)
    if compiled_of(tok).fingerprint == made.fingerprint:
        return tok
    # A copy needs the same settings, unless it was saved with them. Its revisions are its own.
    recorded = {key: value for key, value in made.settings.items() if key != "revision"}
    return load_tokenizer(arguments.tokenizer, recorded | given)[0]


def _decode(source: _Source) -> Iterator[str]:
    tok, options, shards = source
    decoder = RowDecoder(tok, *options.row_ends(compiled_of(tok).template_ends))
    number = 1
    for files in shards:
        for rows in FORMATS[options.format].read(files, number):
            yield from decoder.to_fasta(rows, label_of(files[0]))
            number += len(rows.counts)


@contextmanager
def _destination(name: str | None, force: bool, inputs: list[Path]) -> Iterator[BinaryIO]:
    if name is None or name == "-":
        yield sys.stdout.buffer
        return
    from xopen import xopen

    path = as_path(name)
    if path.exists() and not path.is_file():
        raise ValueError(f"{name} is not a plain file: for a pipe or a device, redirect standard output")
    if path.resolve() in map(Path.resolve, inputs):
        raise ValueError(f"{name} is both an input and the output")
    if path.exists() and not force:
        raise FileExistsError(f"{name} exists: pass --force to replace it")
    path.parent.mkdir(parents=True, exist_ok=True)
    compression = path.suffix[1:] if path.suffix in _COMPRESSIONS else None
    with (
        staged(path.parent, [path]) as (temporary,),
        xopen(temporary, "wb", format=compression, threads=0) as file,
    ):
        yield file
