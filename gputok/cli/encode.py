"""`gputok encode`."""

from __future__ import annotations

import os
import sys
import time
from argparse import Namespace

from gputok.cli.common import given_settings, input_files, load_tokenizer, or_standard_input, progress
from gputok.cli.terminal import plural, rate, say
from gputok.corpus.cluster import LOCAL
from gputok.corpus.output.destination import Output
from gputok.corpus.rows.encoder import RecordEncoder
from gputok.corpus.rows.losses import describe_loss, report_losses
from gputok.corpus.run import Outcome, Workers, encode_corpus
from gputok.encoding.compiled_tokenizer import CompiledTokenizer
from gputok.io.shards.counts import Counts
from gputok.io.shards.jsonl import write_stream
from gputok.io.shards.options import TYPE_BITS, FormatName, ShardOptions, narrowest_type
from gputok.io.tables.parts import whole_part
from gputok.tokenizer import compiled_of

_LOSSES_SHOWN = 5


def run(arguments: Namespace) -> None:
    _check_combinations(arguments)
    to_stdout = arguments.output in (None, "-")
    files = input_files(or_standard_input(arguments.inputs), arguments.column)
    tok, entry = load_tokenizer(arguments.tokenizer, given_settings(arguments))
    compiled = compiled_of(tok)
    if arguments.ray is None:
        # Fails now if the device is not there. Ray's workers may have one that this machine lacks.
        tok([], device=arguments.device)
    output = None if to_stdout else Output(arguments.output, arguments.format, arguments.force)
    format_name = output.format if output else "jsonl"
    options = ShardOptions(
        format=format_name,
        window=arguments.window,
        stride=arguments.stride or arguments.window,
        drop_short=arguments.drop_short,
        add_special_tokens=not arguments.no_special_tokens,
        eod_id=_eod_id(compiled, arguments),
        strict=arguments.strict or compiled.source.strict,
        dtype=_stored_type(compiled, arguments.dtype, format_name),
    )

    with progress(files, hidden=arguments.quiet or (to_stdout and sys.stdout.isatty())) as advance:
        started = time.perf_counter()
        if output is None:
            encoder = RecordEncoder(tok, options, arguments.device)
            parts = (whole_part(path, arguments.column) for path in files)
            write_stream(sys.stdout.buffer, encoder.encode_parts(parts, advance))
            sys.stdout.flush()
            outcome = Outcome(encoder.counts, kept=Counts())
        else:
            output.check_apart_from(files)
            address = arguments.ray if arguments.ray != "" else os.environ.get("RAY_ADDRESS") or LOCAL
            workers = Workers(arguments.jobs, address, arguments.device)
            outcome = encode_corpus(
                tok, entry, files, output, options, arguments.shard_size, workers, advance, arguments.column
            )
    if not arguments.quiet:
        _summarize(compiled.unmasked, outcome, options, time.perf_counter() - started)


def _check_combinations(arguments: Namespace) -> None:
    if arguments.window is None and (arguments.stride or arguments.drop_short):
        raise ValueError("--stride and --drop-short need --window")
    if (arguments.stride or 0) > (arguments.window or 0):
        raise ValueError(f"--stride {arguments.stride} would skip characters: it can be at most --window")
    if arguments.ray and os.path.lexists(arguments.ray) and arguments.ray not in ("auto", LOCAL):
        raise ValueError(f"--ray took the input {arguments.ray} for an address: put --ray after the inputs")
    if arguments.ray is not None and arguments.device not in ("cpu", "cuda"):
        raise ValueError(f"Ray hands out the GPUs, so --device is cpu or cuda, not {arguments.device!r}")
    if arguments.output in (None, "-"):
        if arguments.format not in (None, "jsonl"):
            raise ValueError(f"--format {arguments.format} needs -o: standard output takes only JSON lines")
        if (arguments.jobs or 1) > 1 or arguments.ray is not None:
            raise ValueError("--jobs and --ray write shards, so they need -o")


def _stored_type(compiled: CompiledTokenizer, chosen: str | None, format_name: FormatName) -> str:
    narrowest = narrowest_type(compiled.largest_id)
    if TYPE_BITS[chosen or narrowest] < TYPE_BITS[narrowest]:
        raise ValueError(f"--dtype {chosen} cannot hold this tokenizer's ids: they need {narrowest}")
    # Where Megatron skips the index's header, it takes ids of up to 16 bits for uint16.
    return chosen or ("uint16" if (format_name, narrowest) == ("megatron", "uint8") else narrowest)


def _eod_id(compiled: CompiledTokenizer, arguments: Namespace) -> int | None:
    token: str | None = arguments.eod_token
    if token is None and arguments.append_eod:
        token = compiled.source.roles.get("eos_token") or compiled.source.roles.get("sep_token")
        if token is None:
            raise ValueError("the tokenizer has neither an eos nor a sep token: name one with --eod-token")
    if token is not None and token not in compiled.definition.vocab:
        raise ValueError(f"--eod-token {token!r} is not in the vocabulary, which `gputok inspect` shows")
    return None if token is None else compiled.definition.vocab[token]


def _summarize(compiled: CompiledTokenizer, outcome: Outcome, options: ShardOptions, seconds: float) -> None:
    counts, kept = outcome.counts, outcome.kept
    windows = f" in {plural(counts.rows, 'window')}" if options.window else ""
    say(
        f"{plural(counts.records, 'record')}{windows}, {plural(counts.tokens, 'token')}, "
        f"{counts.unknown.total():,} unknown and {counts.dropped.total():,} dropped characters, "
        f"{seconds:.2f} s, {rate(counts.characters - kept.characters, seconds)}"
    )
    if kept.records:
        say(f"  kept {plural(kept.records, 'record')} from an earlier run")
    losses = report_losses(compiled, counts)
    for loss in losses[:_LOSSES_SHOWN]:
        say(f"  {describe_loss(loss)}")
    if len(losses) > _LOSSES_SHOWN:
        say(f"  and {len(losses) - _LOSSES_SHOWN} more, which `gputok inspect` lists")
