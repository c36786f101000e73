"""`gputok inspect`."""

from __future__ import annotations

import json
import textwrap
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from gputok.cli.common import given_settings, input_files, load_tokenizer, or_standard_input, progress
from gputok.cli.terminal import plural, show, spell_token
from gputok.corpus.rows.encoder import RecordEncoder
from gputok.corpus.rows.losses import describe_loss, report_losses
from gputok.definition.types import Template
from gputok.encoding.compiled_tokenizer import CompiledTokenizer
from gputok.io.shards.options import ShardOptions, narrowest_type
from gputok.io.tables import ColumnName
from gputok.io.tables.parts import read_part, whole_part
from gputok.io.text import label_of
from gputok.tokenizer import Tokenizer, compiled_of

_TOKENS_SHOWN = 64
_BAR_WIDTH = 40
_INDENT = 12


def run(arguments: Namespace) -> None:
    are_tables = arguments.column is not None
    if are_tables and not arguments.inputs:
        raise ValueError("--column needs a table: name a file, or - for standard input")
    files = input_files(or_standard_input(arguments.inputs), arguments.column) if arguments.inputs else []
    tok, _ = load_tokenizer(arguments.tokenizer, given_settings(arguments))
    report = {"tokenizer": _describe_tokenizer(compiled_of(tok))}
    if files:
        report["input"] = _describe_input(tok, files, arguments.column)
    if arguments.json:
        print(json.dumps(report, indent=1))
        return
    show(*_show_tokenizer(report["tokenizer"]))
    if files:
        show("", *_show_input(report["input"]))


def _describe_tokenizer(compiled: CompiledTokenizer) -> dict[str, Any]:
    definition = compiled.definition
    vocab = dict(sorted(definition.vocab.items(), key=lambda entry: entry[1]))
    names = {number: token for token, number in vocab.items()}
    processor = definition.post_processor
    devices = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    return {
        "name": compiled.source.name,
        "fingerprint": compiled.fingerprint,
        "model": definition.model.kind,
        "per_character": compiled.is_per_character,
        "path": {device: compiled.describe_backend(torch.device(device)) for device in devices},
        "template": {
            "single": _spell_template(processor.single, names, ["$A"]),
            "pair": processor.pair and _spell_template(processor.pair, names, ["$A", "$B"]),
        },
        "roles": {
            role: {"token": token, "id": vocab[token]} for role, token in compiled.source.roles.items()
        },
        "model_max_length": compiled.source.model_max_length,
        "dtype": narrowest_type(compiled.largest_id),
        "vocab_size": len(vocab),
        "vocabulary": vocab,
    }


def _spell_template(template: Template, names: dict[int, str], texts: list[str]) -> list[str]:
    before, between, after = (
        [names.get(number, str(number)) for number, _ in fixed]
        for fixed in (template.before, template.between, template.after)
    )
    first, *second = texts[::-1] if template.second_text_leads else texts
    return [*before, first, *between, *second, *after]


def _describe_input(tok: Tokenizer, files: list[str], column: ColumnName | None) -> dict[str, Any]:
    encoder = RecordEncoder(tok, ShardOptions(dtype=narrowest_type(compiled_of(tok).largest_id)), stops=False)
    # Lengths are binned by how many bits they need.
    bins: Counter[int] = Counter()
    extremes: list[int] = []
    with progress(files) as advance:
        for path in files:
            for block in read_part(whole_part(path, column), advance):
                deque(encoder.encode_block(block, label_of(path)), maxlen=0)
                bins.update(dict(enumerate(np.bincount(np.frexp(block.lengths)[1]).tolist())))
                extremes += [int(block.lengths.min()), int(block.lengths.max())]
                extremes = [min(extremes), max(extremes)]
                del block  # A chromosome must go before the next is read.
    counts, losses = encoder.counts, report_losses(compiled_of(tok).unmasked, encoder.counts)
    used = range(extremes[0].bit_length(), extremes[1].bit_length() + 1) if extremes else range(0)
    return {
        "files": files,
        "records": counts.records,
        "characters": counts.characters,
        "tokens": counts.tokens,
        "shortest": min(extremes, default=None),
        "longest": max(extremes, default=None),
        "histogram": [
            {"from": (1 << bits) >> 1, "to": (1 << bits) - 1, "records": bins[bits]} for bits in used
        ],
        "unknown": [loss for loss in losses if loss["fate"] == "unknown"],
        "dropped": [loss for loss in losses if loss["fate"] == "dropped"],
        "refused": encoder.refusal and str(encoder.refusal),
    }


def _show_tokenizer(facts: dict[str, Any]) -> Iterator[str]:
    yield _field("tokenizer", f"{facts['name']} (fingerprint {facts['fingerprint'][:12]})")
    yield _field("model", facts["model"] + (", one token a character" if facts["per_character"] else ""))
    yield _field("path", ", ".join(f"{device}: {route}" for device, route in facts["path"].items()))
    yield _field("template", " ".join(facts["template"]["single"]))
    yield _field("pairs", " ".join(facts["template"]["pair"] or ["none"]))
    roles = (f"{role.removesuffix('_token')}={entry['token']!r}" for role, entry in facts["roles"].items())
    yield _field("roles", " ".join(roles) or "none")
    if facts["model_max_length"]:
        yield _field("max length", plural(facts["model_max_length"], "token"))
    yield _field("vocabulary", f"{plural(facts['vocab_size'], 'token')}, which fit {facts['dtype']}")
    entries = list(facts["vocabulary"].items())
    yield _field("", " ".join(f"{number}={spell_token(token)}" for token, number in entries[:_TOKENS_SHOWN]))
    if len(entries) > _TOKENS_SHOWN:
        yield _field("", f"and {len(entries) - _TOKENS_SHOWN:,} more, which --json lists")


def _show_input(facts: dict[str, Any]) -> Iterator[str]:
    sizes = [plural(facts[noun + "s"], noun) for noun in ("record", "character", "token")]
    yield _field("input", ", ".join([plural(len(facts["files"]), "file"), *sizes]))
    if facts["records"]:
        mean = facts["characters"] / facts["records"]
        yield _field("lengths", f"{facts['shortest']:,} to {facts['longest']:,}, mean {mean:,.1f}")
        tallest, width = max(row["records"] for row in facts["histogram"]), len(f"{2 * facts['longest']:,}")
        for row in facts["histogram"]:
            bar = "#" * -(-_BAR_WIDTH * row["records"] // tallest)
            yield f"{'':{_INDENT}}{row['from']:{width},} - {row['to']:{width},} |{bar} {row['records']:,}"
    losses = [describe_loss(loss) for loss in facts["unknown"] + facts["dropped"]]
    for index, line in enumerate(losses or ["no character is unknown or dropped"]):
        yield f"{'' if index else 'lost':{_INDENT}}{line}"
    if facts["refused"]:
        yield f"{'refused':{_INDENT}}{facts['refused']}"


def _field(name: str, text: str) -> str:
    indent = " " * _INDENT
    return textwrap.fill(
        text, 100, initial_indent=name.ljust(_INDENT), subsequent_indent=indent, break_on_hyphens=False
    )
