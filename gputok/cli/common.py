"""What the commands share: loading the tokenizer, finding the input, and showing progress."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gputok.cli.terminal import plural, say
from gputok.corpus.output.plan import stored_size
from gputok.io.paths import find_inputs
from gputok.io.shards.manifest import TokenizerEntry
from gputok.io.text import STANDARD_INPUT, as_path
from gputok.loading.files.folder import holds_tokenizer
from gputok.tokenizer import Tokenizer, compiled_of


def given_settings(arguments: Namespace) -> dict[str, Any]:
    names = ("revision", "case", "translate", "split_every", "split_stride")
    settings = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if "translate" in settings:
        settings["translate"] = dict(arguments.translate)
        if len(settings["translate"]) < len(set(arguments.translate)):
            raise ValueError("--translate gives one character two readings")
    return settings


def load_tokenizer(name: str, settings: dict[str, Any]) -> tuple[Tokenizer, TokenizerEntry]:
    tok = Tokenizer.from_pretrained(name, **settings)
    # A folder that holds no tokenizer, and happens to be called `dna`, does not hide the preset.
    path = as_path(name)
    is_local = path.is_file() or holds_tokenizer(path)
    return tok, TokenizerEntry(
        str(path.absolute()) if is_local else name, settings, compiled_of(tok).fingerprint
    )


def or_standard_input(inputs: Sequence[str]) -> Sequence[str]:
    if not inputs and sys.stdin.isatty():
        raise ValueError("there is no input: name a file, or pipe one in")
    if list(inputs).count(STANDARD_INPUT) > 1:
        raise ValueError("standard input can be read only once")
    return inputs or [STANDARD_INPUT]


def input_files(inputs: Sequence[str], column: str | int | None = None) -> list[str]:
    files, skipped = find_inputs(inputs, column)
    if skipped:
        names = ", ".join(Path(path).name for path in skipped[:5]) + (", ..." if len(skipped) > 5 else "")
        say(f"skipped {plural(len(skipped), 'file')} not meant for sequences: {names}")
    return files


@contextmanager
def progress(files: Sequence[str], hidden: bool = False) -> Iterator[Callable[[int], object]]:
    """A bar of the input's stored bytes, if standard error is a terminal."""
    from tqdm import tqdm

    sizes = [stored_size(path) for path in files]
    total = None if None in sizes else sum(filter(None, sizes))
    with tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=hidden or None) as bar:
        yield bar.update
